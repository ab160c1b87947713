"""One old-style service, aliased and on the installed BentoML."""

import email
import io
from concurrent.futures import ThreadPoolExecutor

import pandas as pd
import pytest
import requests
from PIL import Image

ROWS = [{"name": "Zoë", "size": 1.5}, {"name": "a, b", "size": 2.0}]


@pytest.fixture(scope="module", params=["alias", "installed"])
def server(request, module_serve):
    return module_serve(request.param, "descriptors:svc")


def send(server, path, body, content_type):
    return server.post(path, data=body, headers={"Content-Type": content_type})


def test_json(server):
    answer = server.post("/echo", json={"é": [1, None]})
    assert answer.content == '{"é":[1,null]}'.encode()
    assert answer.headers["X-BentoML-Request-ID"].isdecimal()
    assert server.post("/echo", data='{"a": 1}\r\n'.encode("utf-8-sig")).json() == {"a": 1}
    assert server.post("/v2/flower", json={"petals": "2"}).json() == {
        "flower": {"petals": 2},
        "array": [0, 1],
    }


@pytest.mark.parametrize(
    ("path", "body", "content_type", "words"),
    [
        ("/echo", b"{", "application/json", "Invalid JSON input received"),
        ("/echo", b"[" * 100_000, "application/json", "nested too deeply"),
        ("/v2/flower", b'{"petals": "many"}', "application/json", "petals"),
        ("/greet", b"\xe9", "text/plain", "not utf-8 text"),
        ("/sums", b"[[1, 2, 3]]", "application/json", 'Expecting ndarray of shape "(-1, 2)", but "(1, 3)"'),
        ("/sums", b"[[1, 256]]", "application/json", "outside the range of uint8"),
        ("/sums", b"[[1, 2], [3]]", "application/json", "Expecting ndarray"),
        ("/table", b"a,b\n1,2,3\n", "text/csv", "line 2 has 3 fields"),
        ("/table", b"a,b\n1,2\n", "application/json", "Invalid JSON input received"),
        ("/table", b"PAR1", "application/vnd.apache.parquet", "Invalid Parquet"),
        ("/invert", b"text", "text/plain", "mime type text/plain is not allowed"),
        ("/invert", b"text", "image/png", "Failed to parse uploaded image file"),
        ("/head", b"text", "text/plain", "application/pdf"),
        ("/parts", b"{}", "application/json", "multipart/form-data"),
        ("/parts", b"text=a&data=1", "application/x-www-form-urlencoded", "no part named 'file'"),
    ],
    ids=lambda value: str(value)[:16],
)
def test_a_bad_body_is_a_400_with_the_cause(server, path, body, content_type, words):
    answer = send(server, path, body, content_type)
    assert answer.status_code == 400
    assert answer.json().startswith("BentoService error handling API request: ") and words in answer.json()


def test_text_context_and_hooks(server):
    answer = server.post("/greet", data="é".encode(), headers={"x-from": "afar"})
    assert (answer.status_code, answer.text, answer.headers["x-from"]) == (202, "hello é", "afar")
    assert answer.cookies["seen"] == "yes"
    assert list(server.post("/spell", data="abc", stream=True).iter_content(None)) == [b"a", b"b", b"c"]


def test_plain_callbacks_run_at_the_same_time(server):
    with ThreadPoolExecutor() as pool:
        answers = pool.map(lambda text: requests.post(server.url + "/meet", data=text, timeout=60).text, "ab")
    assert list(answers) == ["a", "b"]


def test_exceptions(server):
    assert server.post("/fail", data="missing").status_code == 404
    answer = server.post("/fail", data="other")
    assert answer.status_code == 500 and answer.json().startswith(
        "An error has occurred in BentoML user code"
    )
    server.wait_for_log("ValueError: secret detail")


def test_arrays_and_series(server):
    assert server.post("/sums", json=[[1, 2], [200, 200]]).text == "[3, 400]"
    assert server.post("/halve", json=[1, 3]).json() == [0.5, 1.5]


@pytest.mark.parametrize(
    ("body", "content_type"),
    [
        (pd.DataFrame(ROWS).to_json(orient="records").encode("utf-8-sig"), "application/json"),
        (pd.DataFrame(ROWS).to_parquet(), "application/vnd.apache.parquet"),
        ('name,size\nZoë,1.5\n"a, b",2\n'.encode(), "text/csv"),
        ("name;size\r\nZoë;1,5\r\na, b;2\r\n;\r\n".encode("utf-8-sig"), "Text/CSV; charset=utf-8"),
        ("name\tsize\r\nZoë\t1.5\r\na, b\t2".encode("cp1252"), "text/csv; charset=windows-1252"),
    ],
    ids=["json", "parquet", "csv", "spreadsheet", "tabs"],
)
def test_every_form_of_a_table_gives_the_same_frame(server, body, content_type):
    assert send(server, "/table", body, content_type).json() == ROWS


def test_images_and_files(server, png):
    for answer in (
        send(server, "/invert", png, "image/png"),
        server.post("/invert", files={"a": ("a", png, "image/png")}),
    ):
        assert Image.open(io.BytesIO(answer.content)).getpixel((0, 0)) == (0, 255, 255)
        assert answer.headers["Content-Disposition"] == 'attachment; filename="output.png"'
    assert send(server, "/head", b"%PDF-1.7", "application/pdf").content == b"%PDF"


def test_multipart_both_ways(server):
    answer = server.post("/parts", data={"data": "[1]", "text": "from "}, files={"file": ("é.bin", b"x")})
    message = email.message_from_bytes(
        f"Content-Type: {answer.headers['Content-Type']}\r\n\r\n".encode() + answer.content
    )
    parts = {
        part.get_param("name", header="Content-Disposition"): part.get_payload(decode=True)
        for part in message.get_payload()
    }
    assert parts == {"a": "from é.bin".encode(), "b": b'{"data":[1],"method":"POST"}'}


def test_a_users_own_descriptor(server):
    answer = server.post("/words", data="a,b", headers={"x-split": ","})
    assert (answer.text, answer.headers["Content-Type"]) == ("b+a", "text/x-words; charset=utf-8")


def test_documents_and_metrics(server):
    assert "petals" in str(server.get("/docs.json").json()["paths"]["/v2/flower"])
    server.post("/echo", json=1)
    series = 'bentoml_api_server_request_total{endpoint="/echo",http_response_code="200"'
    assert series in server.get("/metrics").text


def test_apis_answer_predict(server):
    def predict(name, instances):
        return server.post("/v1/models/svc:predict", json={"signature_name": name, "instances": instances})

    assert predict("sums", [[1, 2], [3, 4]]).json() == {"predictions": [3, 7]}
    assert predict("flower", [{"petals": 1}]).json() == {
        "predictions": ['{"flower": {"petals": 1}, "array": [0]}']
    }
    assert predict("sums", [[1, 2, 3]]).status_code == 400
