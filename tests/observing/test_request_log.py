"""Request ids, and the lines that the request log keeps."""

import contextlib
import json
import re
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest
import requests
from security import keys
from tritonclient.utils import InferenceServerException

from harness import wait_until
from harness.graphs import add_constant
from observing.models import FAIL, SLEEP, add_all, grpc_inputs, infer


@pytest.fixture(scope="module")
def server(module_start, module_repository):
    flags = ["--cache-size=1MB", "--log-format=json", "--request-log-errors", "--request-log-slow=1s"]
    return module_start("serve", add_all(module_repository), *flags)


def named(request_id):
    return {"headers": {"x-request-id": request_id}}


def line_of(server, request_id):
    def find():
        lines = (json.loads(line) for line in server.log.split("\n")[:-1] if line.startswith("{"))
        return [line for line in lines if line.get("request_id") == request_id]

    (line,) = wait_until(find, what=f"the line of {request_id}")
    return line


def test_every_answer_has_an_id_and_a_clients_own_is_kept_if_it_is_plain(server):
    answers = [
        infer(server, "add"),
        server.get("/nowhere"),
        server.get("/v1/models/add"),
        server.get("/metrics"),
    ]
    answers += [infer(server, "add", **named(odd)) for odd in ("<b>", "a b", "x" * 129)]
    ids = {answer.headers["x-request-id"] for answer in answers}
    assert len(ids) == len(answers) and all(re.fullmatch("[0-9a-f]{16}", each) for each in ids)
    assert infer(server, "add", **named("Own-1.a")).headers["x-request-id"] == "Own-1.a"
    with grpc.insecure_channel(server.grpc_address) as channel:
        live = channel.unary_unary("/inference.GRPCInferenceService/ServerLive")
        _, call = live.with_call(b"", metadata=[("x-request-id", "own")])
    assert dict(call.initial_metadata())["x-request-id"] == "own"


def test_only_failed_and_slow_requests_are_kept(server):
    infer(server, "add", **named("quick"))
    infer(server, "python", SLEEP, 1, **named("slow"))
    slow = line_of(server, "slow")
    assert slow["ms"] >= 1000 and (slow["status"], slow["model"], slow["version"]) == (200, "python", 1)
    assert slow["queue_ms"] < 1000 <= slow["run_ms"]
    assert '"quick"' not in server.log

    answer = infer(server, "ensemble", FAIL - 10, **named("failed"))
    failed = line_of(server, "failed")
    assert (failed["status"], failed["model"]) == (500, "ensemble") and "ValueError" in failed["error"]
    assert (failed["request_bytes"], failed["response_bytes"]) == (
        len(answer.request.body),
        len(answer.content),
    )
    server.wait_for_log("execute failed request_id=failed")

    with pytest.raises(InferenceServerException):
        server.grpc_client().infer("python", grpc_inputs(FAIL), **named("call"))
    call = line_of(server, "call")
    assert (call["grpc_status"], call["model"]) == (13, "python")


def test_a_slow_line_tells_waiting_from_running(server):
    def send(request_id, model, seconds, timeout=60):
        options = {"post": requests.post, "timeout": timeout, **named(request_id)}
        with contextlib.suppress(requests.Timeout):
            infer(server, model, SLEEP - (10 if model == "ensemble" else 0), seconds, **options)

    def is_waiting(count):
        return f'pending_request_count{{model="python",version="1"}} {count}' in server.get("/metrics").text

    send("left-running", "python", 5, timeout=1)
    with ThreadPoolExecutor() as pool:
        pool.submit(send, "left-waiting", "python", 0, timeout=1)
        wait_until(lambda: is_waiting(1))
        pool.submit(send, "waited", "python", 0)
        pool.submit(send, "nested", "ensemble", -10)
    running, waiting, waited, nested = (
        line_of(server, name) for name in ("left-running", "left-waiting", "waited", "nested")
    )
    assert running["status"] == 499 and running["run_ms"] > running["queue_ms"]
    assert waiting["status"] == 499 and waiting["queue_ms"] > 500 and "run_ms" not in waiting
    assert waited["ms"] >= waited["queue_ms"] + waited["run_ms"] and waited["queue_ms"] > waited["run_ms"]
    assert nested["run_ms"] >= nested["inner_queue_ms"] > 1000 > nested["queue_ms"]


def test_a_share_is_logged_as_text_that_holds_no_key_and_forges_no_line(start, repository):
    repository.add("add", add_constant(10))
    server = start("serve", repository, "--request-log-rate=0.25", "--request-log-errors")
    assert all(infer(server, "add").ok for _ in range(200))
    headers = {"x-request-id": "odd", "authorization": "Bearer s3cret", "content-type": 'a" status=200'}
    body = {"inputs": [{"name": "\nERROR \x1b[2J", "datatype": "FP32", "shape": [0], "data": []}]}
    assert server.post("/v2/models/add/infer?key=s3cret", json=body, headers=headers).status_code == 400
    server.wait_for_log('request_id="odd"')
    lines = [line for line in server.log.splitlines() if " request " in line]
    assert 15 <= len(lines) <= 85 and all("/v2/models/add/infer" in line for line in lines)
    assert r'request_type="a\" status=200"' in lines[-1] and "ERROR" in lines[-1]
    assert "s3cret" not in server.log and "\x1b" not in server.log


def test_a_line_names_the_key_that_asked_even_if_it_was_refused(start, repository, tmp_path):
    repository.add("add", add_constant(10))
    path = keys.write(tmp_path / "keys.toml", web={"scopes": ["infer"]}, viewer={"scopes": ["read"]})
    server = start("serve", repository, "--api-keys", path, "--log-format=json", "--request-log-rate=1")
    for key, name, status in (("web", "web", 200), ("viewer", "viewer", 403), ("stranger", None, 401)):
        infer(server, "add", headers={"x-request-id": key, **keys.bearer(key)})
        line = line_of(server, key)
        assert (line.get("key_name"), line["status"]) == (name, status)
        assert keys.secret(key) not in server.log


def test_there_is_no_request_log_unless_it_is_asked_for(start, repository):
    repository.add("add", add_constant(10))
    server = start("serve", repository)
    assert infer(server, "add").ok and not infer(server, "absent").ok
    server.stop()
    assert "request_id" not in server.log
