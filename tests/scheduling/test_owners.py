"""Sequences and cached answers belong to the API key that made them."""

import numpy as np
import pytest
from security import keys
from security.keys import bearer

from harness import wait_until
from harness.configs import ensemble
from harness.graphs import add_constant
from harness.inference import infer, refused, send
from scheduling.stateful import PATIENT, SUMMING, summing

PORTS = """
max_batch_size: 4
input { name: "x" data_type: TYPE_INT32 dims: [1] }
output { name: "y" data_type: TYPE_INT32 dims: [1] }
"""
PYTHON = """
import numpy as np
import triton_python_backend_utils as pb_utils

def step(x, id, flags):
    request = pb_utils.InferenceRequest(model_name="summing", inputs=[x], correlation_id=id, flags=flags)
    return request.exec()

class TritonPythonModel:
    totals = {}

    def execute(self, requests):
        return [self.answer(each, each.inputs()[0]) for each in requests]

    def answer(self, request, x):
        %s
"""
BY_ID = """id = request.correlation_id()
        self.totals[id] = x.as_numpy() + (0 if request.flags() & 1 else self.totals[id])
        return pb_utils.InferenceResponse([pb_utils.Tensor("y", self.totals[id])])"""
PASSES_ON = "return step(x, request.correlation_id(), request.flags())"
#: Takes its id from nothing that the server can see. A negative x starts the sequence.
CHOOSES_ID = "return step(x, 77, int(x.as_numpy().item() < 0))"
OWN_SEQUENCE = """return step(x, 88, 0)

    def initialize(self, args):
        while step(pb_utils.Tensor("x", np.int32([[0]])), 88, 1).has_error():
            pass"""
SERVICE = """
import numpy as np
import infermux

@infermux.service
class Front:
    def add(self, x):
        return infermux.Model("chooses_id").infer(x=np.int32([[x]]))["y"].item()

    @infermux.api
    def now(self, x: int) -> int:
        return self.add(x)

    @infermux.task
    def later(self, x: int) -> int:
        return self.add(x)
"""
INFER = {"scopes": ["infer"]}


@pytest.fixture(scope="module")
def key_file(tmp_path_factory):
    return keys.write(
        tmp_path_factory.mktemp("keys") / "keys.toml", a=INFER, b=INFER, ops={"scopes": ["admin"]}
    )


@pytest.fixture(scope="module")
def server(module_repository, module_start, key_file):
    add, stateful = module_repository.add, SUMMING % (PATIENT, "zero_data: true")
    add("summing", summing(), stateful)
    add("retiring", summing(), stateful)
    add("chain", config=ensemble("summing", tensors=PORTS))
    add("by_id", PYTHON % BY_ID, f"{PORTS} sequence_batching {{ {PATIENT} oldest {{}} }}")
    add("passes_on", PYTHON % PASSES_ON, PORTS)
    add(
        "chooses_id", PYTHON % CHOOSES_ID, PORTS + "dynamic_batching { max_queue_delay_microseconds: 100000 }"
    )
    add("cached", add_constant(1), "response_cache { enable: true }")
    return module_start(
        "serve", module_repository, "--api-keys", key_file, "--cache-size=1MB", "--poll-secs=0.05"
    )


def step(client, name, key, x, **options):
    return infer(client, name, {"x": np.int32([[x]])}, headers=bearer(key), **options)["y"].item()


@pytest.mark.parametrize("name", ["summing", "chain", "by_id", "passes_on"])
@pytest.mark.parametrize("api", ["http", "grpc"])
def test_another_key_can_neither_step_nor_end_nor_restart_a_sequence(server, client, api, name):
    client, code = (client, "INVALID_ARGUMENT") if api == "grpc" else (server.http_client(), 400)

    def refusal(**flags):
        with refused(code, "START flag") as raised:
            step(client, name, "b", 100, sequence_id=5, **flags)
        return raised.value.message()

    unused = refusal()
    assert step(client, name, "a", 1, sequence_id=5, sequence_start=True) == 1
    assert refusal() == refusal(sequence_end=True) == unused
    assert step(client, name, "b", 100, sequence_id=5, sequence_start=True) == 100
    assert step(client, name, "a", 1, sequence_id=5) == 2
    assert step(client, name, "b", 100, sequence_id=5, sequence_end=True) == 200
    assert step(client, name, "a", 1, sequence_id=5, sequence_end=True) == 3


def test_the_calls_of_a_model_that_batches_are_each_for_the_right_key(client):
    assert [step(client, "chooses_id", key, x) for key, x in (("a", -1), ("b", -100))] == [-1, -100]
    sent = [send(client, "chooses_id", {"x": np.int32([[5]])}, headers=bearer(key)) for key in "ab"]
    assert [each.result(10)["y"].item() for each in sent] == [4, -95]


def test_the_calls_of_a_service_and_of_its_tasks_are_for_the_callers_key(
    start, repository, key_file, tmp_path
):
    repository.add("summing", summing(), SUMMING % (PATIENT, "zero_data: true"))
    repository.add("chooses_id", PYTHON % CHOOSES_ID, PORTS)
    (tmp_path / "front.py").write_text(SERVICE)
    server = start("serve", "front:Front", repository, "--api-keys", key_file, cwd=tmp_path)

    def now(key, x):
        return server.post("/now", json={"x": x}, headers=bearer(key)).json()

    def later(key, x):
        task = server.post("/later/submit", json={"x": x}, headers=bearer(key)).json()["task_id"]
        return wait_until(lambda: server.get(f"/later/get?task_id={task}", headers=bearer(key))).json()

    assert [now("a", -1), now("b", -100), now("a", 5), now("b", 5)] == [-1, -100, 4, -95]
    assert [later("a", 5), later("b", 5)] == [9, -90]


def test_a_sequence_that_a_model_starts_by_itself_is_its_own(server, client, module_repository):
    module_repository.add("own", PYTHON % OWN_SEQUENCE, PORTS)
    wait_until(lambda: client.is_model_ready("own"))
    assert [step(client, "own", key, 1) for key in "ab"] == [1, 2]
    with refused("INVALID_ARGUMENT", "START flag"):
        step(client, "summing", "a", 1, sequence_id=88)


def test_a_sequence_outlives_a_new_secret_and_its_version(server, client, module_repository, key_file):
    options = {"sequence_id": 1, "model_version": "1"}
    assert step(client, "retiring", "a", 1, sequence_start=True, **options) == 1
    module_repository.add("retiring", summing(1000), version=2)
    wait_until(lambda: not client.is_model_ready("retiring", "1"))
    with refused("NOT_FOUND", "version 1"):
        step(client, "retiring", "b", 1, **options)
    malformed = server.post("/v2/models/retiring/versions/1/infer", data="{", headers=bearer("b"))
    assert "version 1 is not at ready state" in malformed.text

    def rotate(secret):
        keys.write(key_file, a={**INFER, "secret": keys.secret(secret)}, b=INFER, ops={"scopes": ["admin"]})
        wait_until(lambda: server.get("/v2", headers=bearer(secret)).ok)

    rotate("new")
    try:
        assert step(client, "retiring", "new", 1, sequence_end=True, **options) == 2
    finally:
        rotate("a")


def test_no_key_gets_a_hit_for_what_another_asked(server, client):
    def hits():
        (statistics,) = server.get("/v2/models/cached/stats", headers=bearer("ops")).json()["model_stats"]
        return statistics["inference_stats"]["cache_hit"]["count"]

    def kserve(key):
        infer(client, "cached", {"x": np.zeros((1, 4), "f4")}, headers=bearer(key))
        return hits()

    def predict(key):
        assert server.post("/v1/models/cached:predict", json={"instances": [[1] * 4]}, headers=bearer(key)).ok
        return hits()

    assert [ask(key) for ask in (kserve, predict) for key in "aba"] == [0, 0, 1, 1, 1, 2]
