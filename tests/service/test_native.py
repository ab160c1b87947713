"""A service beside another model, under `infermux serve`."""

import http.server
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import pytest
import tritonclient.grpc

from harness import wait_until
from harness.loopback import LoopbackServer

GRAPH = """
<ir_version: 8, opset_import: ["": 17]>
add_one (float[N, M] x) => (float[N, M] y) { one = Constant<value = float {1}>() y = Add(x, one) }
"""


@pytest.fixture(scope="module")
def file_host():
    """Serves five bytes at any path, but sends `/away` to a name that is not allowed."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(302 if self.path == "/away" else 200)
            self.send_header("Location", f"http://localhost:{self.server.server_port}/file")
            self.end_headers()
            self.wfile.write(b"12345")

    with LoopbackServer(Handler) as host:
        yield host.address


@pytest.fixture(scope="module")
def server(module_start, tmp_path_factory):
    model = tmp_path_factory.mktemp("models") / "add_one.onnx"
    onnx.save(onnx.parser.parse_model(GRAPH), model)
    return module_start("serve", "native:Native", model, cwd=Path(__file__).with_name("services"))


def test_its_own_routes(server):
    assert server.post("/add", json={"values": [1, 2]}).json() == [2, 3]
    assert server.post("/through_self", json={"values": [1]}).json() == [[3], [-1]]
    assert server.get("/readyz").status_code == server.get("/").status_code == 200


def test_the_metrics_port_keeps_the_servers_own_page(server):
    assert "nv_inference_request_success" in server.session.get(server.metrics_url).text


def test_it_calls_another_model(server):
    assert server.post("/relay", json={"values": [1, 2]}).json() == [[2, 3]]
    assert server.post("/relay", json={"values": [1], "model": "absent"}).status_code == 404
    assert "would wait for itself" in server.post("/relay", json={"values": [1], "model": "Native"}).text


def test_kserve_takes_numbers_of_any_type(server):
    metadata = server.get("/v2/models/Native").json()
    assert [(each["name"], each["datatype"]) for each in metadata["inputs"]] == [
        ("values", "FP64"),
        ("amount", "FP64"),
    ]
    values = tritonclient.grpc.InferInput("values", [2, 2], "FP32")
    values.set_data_from_numpy(np.array([[1, 2], [3, 4]], np.float32))
    assert server.grpc_client().infer("Native", [values]).as_numpy("output").tolist() == [[2, 3], [4, 5]]


def test_predict_in_rows_and_columns(server):
    def predict(**body):
        return server.post("/v1/models/Native:predict", json=body).json()

    rows = [{"values": [1, 2], "amount": 10}, {"values": [3, 4], "amount": 20}]
    assert predict(instances=rows) == {"predictions": [[11, 12], [23, 24]]}
    assert predict(inputs={"values": [1, 2], "amount": 0.5}) == {"outputs": [1.5, 2.5]}
    assert predict(signature_name="describe", instances=['{"b": 1, "a": 2}']) == {
        "predictions": ['{"keys": ["a", "b"]}']
    }
    assert (
        "input 'record' cannot be read as JSON"
        in predict(signature_name="describe", instances=["{"])["error"]
    )
    assert "'amount' has 2 values" in predict(inputs={"values": [1, 2], "amount": [1, 2]})["error"]
    with ThreadPoolExecutor(8) as pool:
        answers = pool.map(lambda number: predict(signature_name="negate", instances=[[number]]), range(8))
    assert list(answers) == [{"predictions": [[-number]]} for number in range(8)]


def test_a_worker_that_dies_or_hangs_is_replaced(server):
    first = server.post("/pid").json()
    died = server.post("/pid", json={"die": True})
    assert died.status_code >= 500
    second = wait_until(lambda: server.post("/pid")).json()
    assert server.post("/pid", json={"seconds": 600}).status_code == 504
    assert server.get("/livez").status_code == 200
    assert len({first, second, wait_until(lambda: server.post("/pid")).json()}) == 3


def test_a_url_is_fetched_only_from_a_listed_host(serve, file_host):
    server = serve("auto", "native:Native", f"--fetch-hosts={file_host}")

    def size(url):
        return server.post("/size", data={"file": url})

    assert size(f"http://{file_host}/file").json() == 5
    for url in (
        f"http://{file_host}/away",
        f"http://{file_host}@{server.address}/readyz",
        server.url + "/readyz",
    ):
        assert size(url).status_code == 400 and "does not fetch" in size(url).text
