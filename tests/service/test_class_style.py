"""One class-style service, aliased and on the installed BentoML.

The slow run also puts BentoML's own server through `TestAsBentoML`, to show that it is BentoML's behaviour.
"""

import io
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import bentoml
import numpy as np
import pytest
import requests
from PIL import Image
from prometheus_client.parser import text_string_to_metric_families

from harness import wait_until

UNEXPECTED = {"error": "An unexpected error has occurred, please check the server log."}
JSON = {"Content-Type": "application/json"}
OURS = ["alias", "installed"]


@pytest.fixture(scope="module")
def servers(module_serve):
    started = {}
    return lambda mode: started.get(mode) or started.setdefault(mode, module_serve(mode, "kitchen:Kitchen"))


def together(server, path, bodies):
    with ThreadPoolExecutor(len(bodies)) as pool:
        return list(pool.map(lambda body: requests.post(server.url + path, json=body, timeout=60), bodies))


def finished_task(server, **body):
    query = {"task_id": server.post("/bake/submit", json=body).json()["task_id"]}
    wait_until(lambda: server.get("/bake/status", params=query).json()["status"] in ("completed", "failed"))
    return query


class TestAsBentoML:
    @pytest.fixture(params=[*OURS, pytest.param("real", marks=pytest.mark.slow)])
    def server(self, request, servers):
        return servers(request.param)

    def test_parameters_are_converted_and_defaulted(self, server):
        answer = server.post("/math/add", json={"a": "1", "unknown": 0})
        assert answer.content == b'{"sum": 1, "parts": [1, 0]}'
        assert answer.headers["Content-Type"] == "application/json"
        assert answer.headers["Server"].endswith("BentoML Service/Kitchen")
        assert re.fullmatch("[0-9a-f]{16}", answer.headers["X-BentoML-Request-ID"])

    def test_text_models_and_root_inputs(self, server):
        answer = server.post("/greet", data='{"name": "é"}'.encode())
        assert (answer.text, answer.headers["Content-Type"]) == ("hello é", "text/plain; charset=utf-8")
        assert (
            server.post("/order", json={"item": "tea", "count": 2}).content == b'{"line":"tea","total":5.0}'
        )
        assert server.post("/nested", json={"order": {"item": "a", "count": 2}}).json() == ["a", "a"]
        answer = server.post("/root_text", data="title")
        assert (answer.text, answer.headers["Content-Type"]) == ("# title", "text/markdown; charset=utf-8")

    @pytest.mark.parametrize(
        ("path", "body", "kind", "place"),
        [
            ("/math/add", "", "missing", ["a"]),
            ("/math/add", '{"a": 1, "b": 101}', "less_than_equal", ["b"]),
            ("/math/add", '{"a": ', "json_invalid", []),
            ("/math/add", "[" * 100_000, "json_invalid", []),
            ("/nested", '{"order": {"item": "a", "count": 0}}', "greater_than", ["order", "count"]),
            ("/scale", '{"matrix": [[1, 2], [3]]}', "value_error", ["matrix"]),
            ("/scale", '{"matrix": [1, 2, 3]}', "value_error", ["matrix"]),
        ],
        ids=lambda value: str(value)[:20],
    )
    def test_a_bad_body_is_a_400_naming_the_field(self, server, path, body, kind, place):
        answer = server.post(path, data=body, headers=JSON)
        assert (answer.status_code, answer.json()["error"]) == (400, "1 validation error for Input")
        assert [(each["type"], each["loc"]) for each in answer.json()["detail"]] == [(kind, place)]

    def test_arrays_and_tables(self, server):
        assert (
            server.post("/scale", json={"matrix": [1, 2, 3, 4], "by": 0.5}).text == "[[0.5, 1.0], [1.5, 2.0]]"
        )
        assert server.post("/totals", json={"table": [{"a": 1, "b": 2}]}).json() == [
            {"a": 1, "b": 2, "total": 3}
        ]

    def test_files_and_images(self, server, png):
        files = [("files", ("a.bin", b"12")), ("files", ("../../b.txt", b"\r\n--\r\n"))]
        answer = server.post("/sizes", files=files, data={"label": "two"}).json()
        assert (answer["label"], answer["sizes"], answer["last"][-5:]) == ("two", [2, 6], "b.txt")
        wait_until(lambda: not Path(answer["last"]).exists())

        text = b"abc" * 1_000_000
        answer = server.post("/reverse", files={"file": ("a.txt", text, "text/plain")})
        assert answer.content == text[::-1]
        assert answer.headers["Content-Disposition"] == 'attachment; filename="reversed.txt"'
        answer = server.post("/reverse", files={"file": ("a.png", png, "image/png")})
        assert answer.status_code == 400 and "expected text/*" in answer.text

        answer = server.post("/rotate", files={"image": ("a.png", png, "image/png")})
        assert (answer.headers["Content-Type"], Image.open(io.BytesIO(answer.content)).size) == (
            "image/png",
            (2, 4),
        )

    def test_the_context(self, server):
        headers = {"X-Who": "me", "Cookie": "a=1; b=2"}
        answer = requests.post(
            server.url + "/context?q=x%20y", json={"value": "v"}, headers=headers, timeout=60
        )
        assert (answer.status_code, answer.headers["X-Value"]) == (201, "v")
        assert answer.headers["Set-Cookie"] == "flavour=oat; HttpOnly; Max-Age=60; Path=/; SameSite=lax"
        assert answer.json() == {"who": "me", "cookies": {"a": "1", "b": "2"}, "q": "x y"}
        wait_until(lambda: "background v" in server.events())

    @pytest.mark.parametrize(
        ("kind", "status", "body"),
        [
            ("InvalidArgument", 400, [{"error": "secret detail"}]),
            ("NotFound", 404, [{"error": "secret detail"}]),
            ("Forbidden", 403, {"error": "Authorization error"}),
            ("ServiceUnavailable", 503, UNEXPECTED),
            ("ValueError", 500, UNEXPECTED),
        ],
    )
    def test_exceptions_choose_the_status(self, server, kind, status, body):
        answer = server.post("/fail", json={"kind": kind})
        assert (answer.status_code, answer.json()) == (status, body)
        if status == 500:
            server.wait_for_log("ValueError: secret detail")

    def test_refusals(self, server):
        assert (server.get("/greet").status_code, server.get("/greet").text) == (405, "Method Not Allowed")
        assert server.post("/nowhere").status_code == 404
        pickled = server.post(
            "/greet", data=b"\x80\x04N.", headers={"Content-Type": "application/vnd.bentoml+pickle"}
        )
        assert pickled.status_code == 415

    def test_starlette_responses_go_as_they_are(self, server):
        answer = server.post("/raw")
        assert (answer.status_code, answer.text, answer.headers["x-raw"]) == (202, "as it is", "1")
        assert server.post("/raw", json={"streamed": True}).text == "ab"

    def test_a_generator_sends_one_chunk_for_each_item(self, server):
        answer = server.post("/count", json={"to": 2}, stream=True)
        assert answer.headers["Content-Type"] == "text/event-stream; charset=utf-8"
        assert list(answer.iter_content(None)) == [b'{"a": 0}', b'{"a": 1}']
        assert server.post("/count", json={"to": 3, "fail_at": 0}).status_code == 400
        assert server.post("/count", json={"to": 0}).content == b""

    def test_a_large_request_is_split_over_batches(self, server):
        texts = ["x" * length for length in range(9)]
        rows = server.post("/lengths", json={"texts": texts}).json()
        assert [length for length, _ in rows] == list(range(9))
        assert max(batch for _, batch in rows) <= 4

    def test_dependencies(self, server):
        assert server.post("/chain", json={"text": "ab"}).json() == ["ABAB", 4]
        assert [row["value"] for row in server.post("/fan_out", json={"numbers": [1, 2, 3]}).json()] == [
            2,
            4,
            6,
        ]

    def test_a_slow_response_times_out(self, server):
        answer = server.post("/sleep", json={"seconds": 60})
        assert answer.status_code == 504
        assert re.fullmatch(r"Not able to process the request in 2(\.0)? seconds", answer.json()["error"])

    def test_tasks(self, server):
        query = finished_task(server, seconds=0, item="pie")
        assert list(server.get("/bake/status", params=query).json())[:4] == [
            "task_id",
            "status",
            "created_at",
            "executed_at",
        ]
        assert server.get("/bake/get", params=query).json() == {"baked": "pie"}
        assert server.post("/bake/retry", params=query).json()["task_id"] != query["task_id"]
        wait_until(lambda: server.events().count("baked pie") == 2)

        query = finished_task(server, seconds="soon")
        assert server.get("/bake/status", params=query).json()["status"] == "failed"
        assert server.get("/bake/get", params=query).status_code == 400
        assert server.get("/bake/get").json() == {"error": "task_id is required"}
        assert server.get("/bake/status", params={"task_id": "x"}).status_code == 404

    def test_hooks_run_in_order(self, server):
        assert server.events()[:4] == ["deployment", "init", "startup", "lifespan"]

    def test_health_asks_the_service(self, server):
        assert [server.get(path).text for path in ("/healthz", "/livez", "/readyz")] == ["\n"] * 3
        server.post("/set_ready", json={"ready": False})
        statuses = server.get("/readyz").status_code, server.get("/livez").status_code
        server.post("/set_ready", json={"ready": True})
        assert (*statuses, server.get("/readyz").status_code) == (503, 200, 200)

    def test_a_mounted_application(self, server):
        assert server.get("/app/echo/a%20b").json() == {
            "word": "a b",
            "path": "/app/echo/a b",
            "client": "127.0.0.1",
        }
        assert server.get("/app/colour").json() == "green"
        assert server.get("/app/nowhere").status_code == 404

    def test_cors(self, server, request):
        def ask(origin):
            headers = {"Origin": origin, "Access-Control-Request-Method": "POST"}
            answer = server.session.options(server.url + "/greet", headers=headers)
            return answer.status_code, answer.headers.get("Access-Control-Allow-Origin")

        assert ask("https://good.example") == (200, "https://good.example")
        is_real = request.node.callspec.params["server"] == "real"
        assert ask("https://bad.example") == (400 if is_real else 403, None)
        answer = server.post("/greet", json={"name": ""}, headers={"Origin": "https://good.example"})
        assert answer.headers["Access-Control-Allow-Origin"] == "https://good.example"

    def test_metrics(self, server):
        def values():
            families = text_string_to_metric_families(server.get("/metrics").text)
            return {
                (each.name, *sorted(each.labels.items())): each.value
                for it in families
                for each in it.samples
            }

        labels = {"runner_name": "Kitchen", "service_name": "Kitchen", "service_version": "not available"}
        greeted = sorted({**labels, "endpoint": "/greet", "http_response_code": "200"}.items())
        counted = [("bentoml_service_request_total", *greeted), ("kitchen_greetings_total",)]
        counted.append(("bentoml_service_request_duration_seconds_count", *greeted))
        before = values()
        server.post("/greet", json={"name": ""})
        server.post("/lengths", json={"texts": [""]})
        wait_until(lambda: [values().get(key, 0) - before.get(key, 0) for key in counted] == [1, 1, 1])
        assert {key[0] for key in values()} >= {
            "bentoml_service_adaptive_batch_size_bucket",
            "bentoml_service_last_request_timestamp_seconds",
            "bentoml_service_request_in_progress",
            "kitchen_rewritten",
        }

    def test_the_documents(self, server):
        schema, openapi = server.get("/schema.json").json(), server.get("/docs.json").json()
        assert (schema["name"], schema["description"]) == ("Kitchen", "Does a bit of everything.")
        routes = {route["name"]: route for route in schema["routes"]}
        assert list(routes) == sorted(routes)
        assert routes["scale"]["input"]["properties"]["matrix"] == {
            "type": "tensor",
            "format": "numpy-array",
            "dtype": "int8",
            "shape": [-1, 2],
            "dim": -2,
            "title": "Matrix",
        }
        assert routes["words"]["output"] == {
            "type": "string",
            "is_stream": True,
            "media_type": "text/event-stream",
        }
        assert openapi["openapi"] == "3.0.2"
        assert {"/math/add", "/bake/submit", "/app/colour", "/readyz"} <= openapi["paths"].keys()

    def test_bentomls_client(self, server, tmp_path, png):
        (tmp_path / "a.txt").write_text("abc")
        with bentoml.SyncHTTPClient(server.url) as client:
            assert client.greet("you", 2) == "hello youhello you"
            assert client.order(item="tea") == {"line": "tea", "total": 2.5}
            assert client.either() == {"a": 1}
            assert client.root_text("a") == "# a"
            assert client.scale(np.array([[1, 2]]), by=2).tolist() == [[2, 4]]
            assert client.reverse(tmp_path / "a.txt").read_text() == "cba"
            assert client.sizes([tmp_path / "a.txt"], label="12")["label"] == "12"
            assert client.rotate(Image.open(io.BytesIO(png))).size == (2, 4)
            assert list(client.count(to=50)) == [{"a": number} for number in range(50)]
            client._opened_files = []  # BentoML 1.4.40 reads it in `submit`, and never sets it.
            task = client.bake.submit(seconds=0)
            wait_until(lambda: task.get_status().value == "completed")
            assert task.get() == {"baked": "bread"}
            with pytest.raises(bentoml.exceptions.NotFound):
                client.fail("NotFound")


class TestBeyondBentoML:
    @pytest.fixture(params=OURS)
    def server(self, request, servers):
        return servers(request.param)

    def test_requests_are_batched_and_each_gets_its_own_rows(self, server):
        bodies = [{"texts": ["x" * length]} for length in range(12)] + [{"texts": [7]}]
        *answers, refused = together(server, "/lengths", bodies)
        assert [answer.json()[0][0] for answer in answers] == list(range(12))
        assert 1 < max(answer.json()[0][1] for answer in answers) <= 4
        assert refused.status_code == 400
        assert (
            max(row["batch"] for row in server.post("/fan_out", json={"numbers": [*range(20)]}).json()) == 8
        )

    def test_arrays_of_other_shapes_do_not_spoil_a_batch(self, server):
        matrices = [np.ones((2 + index % 3, 1 + index % 2)) for index in range(8)]
        answers = together(
            server, "/columns", [{"matrix": each.tolist()} for each in matrices] + [{"matrix": [1]}]
        )
        assert answers.pop().status_code == 400
        assert [each.json() for each in answers] == [
            each.sum(axis=0, keepdims=True).tolist() for each in matrices
        ]

    def test_the_services_mistakes_are_named_and_its_data_is_not(self, server):
        short = server.post("/lengths", json={"texts": ["a", "drop"]})
        assert short.status_code == 500 and "'lengths' returned 1 rows for a batch of 2" in short.text
        assert server.post("/lengths", json={"texts": ["explode"]}).json() == UNEXPECTED
        wrong = server.post("/fail", json={"kind": "wrong"})
        assert (
            wrong.status_code == 500
            and "does not fit its annotation" in wrong.text
            and "secret" not in wrong.text
        )

    @pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
    def test_bodies_as_people_save_them(self, server, encoding):
        assert (
            server.post("/greet", data='{\r\n"name": "é"}\r\n'.encode(encoding), headers=JSON).text
            == "hello é"
        )
        table = server.post(
            "/totals", data="a;b\r\n1;2,5\r\n".encode(encoding), headers={"Content-Type": "text/csv"}
        )
        assert table.json() == [{"a": 1, "b": 2.5, "total": 3.5}]

    def test_curls_default_content_type_and_forms(self, server):
        form = {"Content-Type": "application/x-www-form-urlencoded"}
        assert server.post("/greet", data='{"name": "a=b"}', headers=form).text == "hello a=b"
        assert server.post("/greet", data={"name": "123", "times": "2"}).text == "hello 123hello 123"

    def test_a_value_that_numpy_cannot_hold_is_a_400(self, server):
        for matrix in [[300, 1]], [[{}, 1]], [[None, 1]]:
            answer = server.post("/scale", json={"matrix": matrix})
            assert answer.status_code == 400 and "matrix" in answer.text

    def test_a_file_must_be_uploaded(self, server, png):
        refused = [
            server.post("/reverse", json={"file": __file__}),
            server.post("/reverse", data={"file": __file__}),
            server.post("/rotate", json={"image": "text"}),
            server.post("/rotate", files={"image": ("a.png", png[:-30], "image/png")}),
            server.post(
                "/reverse", data=b"--x\r\n", headers={"Content-Type": "multipart/form-data; boundary=x"}
            ),
        ]
        assert [answer.status_code for answer in refused] == [400] * 5
        by_url = server.post("/reverse", data={"file": server.url + "/readyz"})
        assert by_url.status_code == 400 and "does not fetch URLs" in by_url.text

    def test_a_value_cannot_become_a_second_header(self, server):
        answer = server.post("/context", json={"value": "a\r\nX-Other: b"})
        assert (answer.status_code, answer.json()) == (500, UNEXPECTED)

    def test_a_stream_that_fails_midway_does_not_pass_for_whole(self, server):
        answer, chunks = server.post("/count", json={"to": 3, "fail_at": 2}, stream=True), []
        with pytest.raises(requests.exceptions.ChunkedEncodingError):
            for chunk in answer.iter_content(None):
                chunks.append(chunk)
        assert chunks == [b'{"a": 0}', b'{"a": 1}']

    def test_a_stream_ends_when_its_reader_leaves(self, server):
        answer = server.post("/words", json={"text": "left early", "pause": 600}, stream=True)
        assert next(answer.iter_content(None)) == b"left"
        answer.close()
        wait_until(lambda: "closed left early" in server.events())

    def test_a_task_can_be_cancelled(self, server):
        query = {"task_id": server.post("/bake/submit", json={"seconds": 600}).json()["task_id"]}
        assert "is not completed yet" in server.get("/bake/get", params=query).text
        assert server.session.put(server.url + "/bake/cancel", params=query).status_code == 200
        assert server.get("/bake/status", params=query).json()["status"] == "canceled"

    def test_a_wrong_route_names_the_apis(self, server):
        lost = server.post("/nowhere").json()
        assert lost["error"] == "Not Found" and "/greet" in lost["hint"]

    def test_an_api_answers_the_other_protocols(self, server):
        inputs = [{"name": "item", "datatype": "BYTES", "shape": [2], "data": ["a", "b"]}]
        body = {"inputs": inputs, "parameters": {"signature_name": "order"}}
        outputs = server.post("/v2/models/Kitchen/infer", json=body).json()["outputs"]
        assert {each["name"]: each["data"] for each in outputs} == {"line": ["a", "b"], "total": [2.5, 2.5]}
        body = {"signature_name": "lengths", "inputs": {"texts": ["a", "bcd"]}}
        assert server.post("/v1/models/Kitchen:predict", json=body).json() == {"outputs": [[1, 2], [3, 2]]}
        failed = server.post(
            "/v1/models/Kitchen:predict", json={"signature_name": "fail", "instances": ["ValueError"]}
        )
        assert failed.status_code == 500 and "secret" not in failed.text


@pytest.mark.slow
@pytest.mark.parametrize("mode", OURS)
def test_the_schema_is_bentomls(servers, mode):
    ours, theirs = (servers(each).get("/schema.json").json() for each in (mode, "real"))
    assert ours == theirs


@pytest.mark.parametrize("mode", OURS)
def test_shutdown_hooks_run(servers, mode):
    assert servers(mode).stop() == 0
    assert servers(mode).events()[-1] == "shutdown"
