"""Which version each request reaches during a canary, and what counts against a candidate."""

import json
import queue
import re

import numpy as np
import pytest
from rollouts.trials import adds, body, failing, infer, status, upload, wait_for
from security import keys

from harness import inference, run, wait_until
from harness.configs import ensemble
from harness.graphs import add_constant, identity
from harness.scripts import CONFIG, adds_one
from harness.traffic import amount
from llm import engines
from scheduling.stateful import PATIENT, SUMMING, summing

CALLS_M = """
import triton_python_backend_utils as pb

class TritonPythonModel:
    def execute(self, requests):
        to_m = {"model_name": "m", "requested_output_names": ["y"]}
        calls = [pb.InferenceRequest(inputs=request.inputs(), **to_m) for request in requests]
        return [pb.InferenceResponse(call.exec().output_tensors()) for call in calls]
"""
STREAMS = """
import triton_python_backend_utils as pb

class TritonPythonModel:
    def execute(self, requests):
        for request in requests:
            sender = request.get_response_sender()
            sender.send(pb.InferenceResponse([pb.Tensor("y", request.inputs()[0].as_numpy())]))
            sender.send(%s, pb.TRITONSERVER_RESPONSE_COMPLETE_FINAL)
"""
ZEROS = {"x": np.zeros((1, 4), np.float32)}


def test_a_user_gets_one_version_on_every_replica_and_api_and_keeps_it(site):
    site.repository.add("m", add_constant(1))
    site.repository.add("outer", config=ensemble("m"))
    site.repository.add("caller", CALLS_M, CONFIG + "instance_group { count: 1 }")
    site.configure(stages=["30%", "70%"], requests=10_000, promote="manual", sticky_header="X-User")
    first, second = site.replica(), site.replica()
    upload(site.repository, 2, add_constant(2))
    for each in first, second:
        assert wait_for(each, "canary", 2)["share"] == 0.3
    grpc = second.grpc_client()

    def chosen(added):
        return {user for user in range(40) if added({"x-user": f"user-{user}"}) == 2}

    def v2(name):
        def added(headers):
            answer = infer(first, 0, name, headers=headers)
            assert answer.ok, (name, answer.text)
            return answer.json()["outputs"][0]["data"][0]

        return added

    def predict(headers):
        answer = second.post("/v1/models/m:predict", json={"instances": [[0] * 4]}, headers=headers)
        assert float(answer.headers["infermux-model-version"]) == answer.json()["predictions"][0][0]
        return answer.json()["predictions"][0][0]

    def streamed(headers):
        answers = queue.Queue()
        grpc.start_stream(lambda result, error: answers.put(result or error), headers=headers)
        grpc.async_stream_infer("m", inference.tensors(ZEROS))
        grpc.stop_stream()
        return answers.get(timeout=30).as_numpy("y")[0, 0]

    early = chosen(v2("m"))
    assert 4 <= len(early) <= 20
    assert all(chosen(way) == early for way in (predict, streamed, v2("outer"), v2("caller")))
    assert chosen(lambda headers: inference.infer(grpc, "m", ZEROS, headers=headers)["y"][0, 0]) == early
    assert {amount(first, "m") for _ in range(60)} == {1, 2}
    assert {amount(first, "m", version=1) for _ in range(20)} == {1}
    assert {first.get("/v1/models/m/metadata").json()["model_spec"]["version"] for _ in range(20)} == {"1"}

    site.configure(stages=["30%", "70%"], requests=5, promote="manual", sticky_header="X-User")
    wait_until(lambda: status(first)["stage"] == "70%")
    assert chosen(v2("m")) > early
    wait_until(lambda: status(first)["awaits_promotion"])
    assert status(first)["state"] == "canary"


def test_a_sequence_stays_on_its_version_even_if_that_is_rejected(site):
    site.repository.add("sum", summing(1), SUMMING % (PATIENT, "zero_data: true"))
    site.configure(name="sum", stages=["50%"], promote="manual")
    server = site.replica()
    upload(site.repository, 2, summing(100), name="sum")
    wait_for(server, "canary", 2, name="sum")
    client = server.grpc_client()

    def step(sequence, **flags):
        x = {"x": np.ones((1, 1), np.int32)}
        return inference.infer(client, "sum", x, sequence_id=sequence, **flags)["y"].item()

    for _ in range(10):
        scale = step(1, sequence_start=True)
        assert [step(1), step(1), step(1)] == [2 * scale, 3 * scale, 4 * scale]
    step(1, sequence_end=True)
    while step(2, sequence_start=True) != 100:
        step(2, sequence_end=True)
    assert server.post("/_infermux/rollouts/sum/reject").ok
    assert [step(2), step(2, sequence_end=True), step(2, sequence_start=True)] == [200, 300, 1]


def test_a_400_counts_only_if_the_stable_version_would_not_give_it(site):
    site.configure(stages=["50%"], requests=30)
    server = site.replica()
    wrong = body()
    wrong["inputs"][0].update(datatype="INT32")

    def mostly_wrong():
        assert {server.post("/v2/models/m/infer", json=wrong).status_code for _ in range(3)} == {400}
        infer(server)

    upload(site.repository, 2, adds(1, "equal"))
    evidence = wait_for(server, "promoted", 2, meanwhile=mostly_wrong)["evidence"]
    assert [evidence[side]["errors"] + evidence[side]["doubtful"] for side in ("stable", "candidate")] == [
        0,
        0,
    ]

    upload(site.repository, 3, identity(np.int32, (1, 4)))
    assert "too many errors" in wait_for(server, "rejected", 3, meanwhile=lambda: infer(server))["reason"]

    # This API refuses the request itself, as it reads it for the candidate's datatype.
    upload(site.repository, 4, identity(bool, (1, 4)))
    rows = {"instances": [[0.5] * 4]}
    rejected = wait_for(
        server, "rejected", 4, meanwhile=lambda: server.post("/v1/models/m:predict", json=rows)
    )
    assert "were refused" in rejected["reason"]

    upload(site.repository, 5, failing())
    wait_for(server, "rejected", 5, meanwhile=lambda: infer(server, 5))
    assert {infer(server, 5).json()["model_version"] for _ in range(20)} == {"2"}


def test_python_code_is_shadowed_only_if_that_is_said_to_be_safe(site):
    config = CONFIG + "instance_group { count: 1 }"
    site.repository.add("code", adds_one(), config)
    site.configure(name="code", stages=["shadow"], requests=5)
    server = site.replica()
    assert "shadow_is_safe" in server.log
    trace = site.folder / "ran"
    upload(site.repository, 2, adds_one(at_each_batch=f"open({str(trace)!r}, 'w').close()"), name="code")
    wait_until(lambda: "shadow_is_safe" in (status(server, "code")["problem"] or ""))
    assert {amount(server, "code") for _ in range(10)} == {1} and not trace.exists()

    site.configure(name="code", stages=["shadow"], requests=5, shadow_is_safe=True, max_slowdown=1000)
    wait_for(server, "promoted", 2, name="code", meanwhile=lambda: infer(server, 0, "code"))
    assert trace.exists()


def test_a_model_that_streams_takes_part_in_a_canary(site):
    config = CONFIG + "instance_group { count: 1 } model_transaction_policy { decoupled: true }"
    site.repository.add("words", STREAMS % "None", config.replace("-1, 4", "4"))
    site.configure(name="words", stages=["50%"], requests=10, max_slowdown=1000)
    server = site.replica()

    def generate():
        server.post("/v2/models/words/generate_stream", json={"x": [1, 2, 3, 4]})

    upload(site.repository, 2, STREAMS % "pb.InferenceResponse(error=pb.TritonError('late'))", name="words")
    assert "too many errors" in wait_for(server, "rejected", 2, name="words", meanwhile=generate)["reason"]
    upload(site.repository, 3, STREAMS % "None ", name="words")
    promoted = wait_for(server, "promoted", 3, name="words", meanwhile=generate)
    assert promoted["evidence"]["candidate"]["run_ms"]["p95"] > 0


def test_a_language_model_takes_part_in_a_canary(site):
    engines.add_gguf(site.repository, "chat", "old")
    site.configure(name="chat", stages=["50%"], requests=15, max_slowdown=1000)
    server = site.replica(env=engines.StandIn(site.folder).env)
    engines.add_gguf(site.repository, "chat", "new", version=2)
    wait_for(server, "canary", 2, name="chat")
    client, seen = engines.client(server).chat.completions.with_raw_response, set()

    def chat():
        answer = client.create(model="chat", messages=engines.user("hi"), stream=True)
        seen.add((answer.headers.get("infermux-model-version"), engines.text_of(answer.parse())))

    evidence = wait_for(server, "promoted", 2, name="chat", meanwhile=chat)["evidence"]
    assert seen - {(None, " new")} == {("1", " old"), ("2", " new")}
    assert evidence["candidate"]["run_ms"]["p95"] > 0 and evidence["candidate"]["errors"] == 0


def test_a_key_is_not_charged_for_the_tokens_of_a_shadow_copy(site):
    engines.add_gguf(site.repository, "chat", "old")
    site.configure(name="chat", stages=["shadow"])
    file = keys.write(site.folder / "keys.toml", app={"scopes": ["infer", "read"]})
    server = site.replica("--api-keys", file, env=engines.StandIn(site.folder).env)
    headers = keys.bearer("app")
    engines.add_gguf(site.repository, "chat", "new", version=2)
    wait_for(server, "shadow", 2, name="chat", headers=headers)
    used = engines.chat(server, "chat", key=keys.secret("app")).usage.completion_tokens
    wait_until(lambda: status(server, "chat", headers=headers)["evidence"]["candidate"]["requests"])
    page = server.get("/metrics", headers=headers).text
    charged = re.findall(r'infermux_tokens_total\{.*direction="output",key="app"\} (\d+)', page)
    assert sum(map(int, charged)) == used > 0


@pytest.mark.parametrize("captures", [False, True])
def test_only_an_admin_gives_verdicts_or_sees_the_requests_that_differ(site, captures):
    scopes = {name: {"scopes": [name]} for name in ("infer", "read", "admin")}
    file = keys.write(site.folder / "keys.toml", **scopes, other={"scopes": ["admin"], "models": ["other"]})
    site.configure("[models.m.capture]\nto = 'captured'\nshare = '0%'" * captures, stages=["shadow"])
    server, path = site.replica("--api-keys", file), "/_infermux/rollouts/m"
    upload(site.repository, 2, adds(3))
    wait_for(server, "shadow", 2, headers=keys.bearer("read"))
    infer(server, 12345, headers={**keys.bearer("infer"), "x-request-id": "odd-one"})
    wait_until(lambda: status(server, headers=keys.bearer("read"))["evidence"]["compared"])

    read, admin = (status(server, headers=keys.bearer(name)) for name in ("read", "admin"))
    assert read["evidence"]["outputs"] == {
        "y": {"method": "tolerance", "differing": 1, "largest_difference": 2}
    }
    assert read["differences"] is None and (admin["differences"] is not None) == captures
    for each in admin["differences"] or []:
        assert (each["request_id"], each["inputs"][0]["data"]) == ("odd-one", [12345] * 4)
        assert (each["stable"][0]["data"][0], each["candidate"][0]["data"][0]) == (12346, 12348)
    assert len(admin["differences"] or []) == captures
    for name, reads, orders in [("", 401, 401), ("infer", 403, 403), ("read", 200, 403), ("other", 403, 403)]:
        assert server.get(path, headers=keys.bearer(name)).status_code == reads
        assert server.post(f"{path}/promote", headers=keys.bearer(name)).status_code == orders
    assert server.get("/_infermux/rollouts", headers=keys.bearer("other")).json() == []
    assert "infermux_rollout" not in server.get("/metrics", headers=keys.bearer("other")).text
    assert server.get(f"{path}/promote", headers=keys.bearer("admin")).status_code == 405

    def command(*words):
        return run(
            "rollout", *words, "m", "--url", server.url, env={"INFERMUX_API_KEY": keys.secret("admin")}
        )

    assert command("status").stdout.startswith("state      shadow\nstable     1\ncandidate  2\n")
    assert "is version 2, not 3" in command("promote", "--model-version=3").stderr
    assert json.loads(command("promote" if captures else "reject", "--json").stdout)["stable"] == 1 + captures
    again = command("reject")
    assert again.returncode == 1 and "has no candidate" in again.stderr
    assert "12345" not in site.record.read_text()
