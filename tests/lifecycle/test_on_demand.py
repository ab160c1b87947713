"""Under a memory budget, models load at their first request and the least recently used leave."""

import joblib
import psutil
import pytest
from sklearn.linear_model import LinearRegression

from harness import wait_until
from harness.configs import ensemble
from harness.graphs import add_constant
from harness.scripts import CONFIG, adds_one
from harness.traffic import BODY, QUICK, amount, ready, steady_load, wait_for_amount

HOLDS_150_MIB = "self.weights = b'x' * (150 << 20)"


@pytest.fixture(scope="module")
def server(module_start, module_repository, tmp_path_factory):
    """Room for two models, since each counts as 1 MiB."""
    for index in range(5):
        module_repository.add(f"m{index}", add_constant(index))
    module_repository.add("pair", config=ensemble("m1", "m2"))
    module_repository.add("huge", add_constant(1))
    module_repository.add("broken", b"junk")
    settings = tmp_path_factory.mktemp("settings") / "infermux.toml"
    settings.write_text('models.huge.memory = "1GB"')
    server = module_start("serve", module_repository, "--memory-budget=2MiB", "--config", settings, *QUICK)
    assert server.get("/v2/models/m0/ready").status_code == 400
    assert not ready(server)
    return server


def test_the_least_recently_used_leaves(server):
    assert [amount(server, name) for name in ("m0", "m1", "m0", "m2")] == [0, 1, 0, 2]
    assert ready(server) == {"m0", "m2"}


def test_no_request_fails_while_models_take_turns(server):
    names = ["pair", *(f"m{index}" for index in range(5))]
    with steady_load(server, *(f"/v2/models/{name}/infer" for name in names)) as answers:
        for _ in range(10):
            assert amount(server, "pair") == 3
            assert amount(server, "m4") == 4
            assert len(ready(server) - {"pair"}) <= 2
    assert {answer["model_name"] for answer in answers} == set(names)


def test_a_model_that_cannot_load_says_why_and_loads_once_mended(server, module_repository):
    huge, broken = (server.post(f"/v2/models/{name}/infer", json=BODY) for name in ("huge", "broken"))
    assert (huge.status_code, broken.status_code) == (503, 503)
    assert "--memory-budget" in huge.json()["error"]
    assert "ONNX model" in broken.json()["error"]
    assert server.post("/v2/models/absent/infer", json=BODY).status_code == 404
    module_repository.add("broken", add_constant(8))
    wait_for_amount(server, "broken", 8)


def workers(server):
    return psutil.Process(server.pid).children()


def test_workers_count_for_what_they_hold_and_not_for_their_files(start, repository):
    for name in ("first", "second"):
        repository.add(name, adds_one(HOLDS_150_MIB), CONFIG)
    repository.add("twice", adds_one(HOLDS_150_MIB), CONFIG + "instance_group { count: 2 kind: KIND_CPU }")
    server = start("serve", repository, "--memory-budget=280MiB")
    assert [amount(server, "first"), amount(server, "second")] == [1, 1]
    wait_until(lambda: ready(server) == {"second"} and len(workers(server)) == 1)

    # Now that its size is known, room is made before it loads.
    before = server.log
    assert amount(server, "first") == 1
    assert "evicting model=second needed_by=first" in server.log.removeprefix(before)

    for _ in range(2):
        refusal = server.post("/v2/models/twice/infer", json=BODY)
        assert (refusal.status_code, "more than the whole memory budget" in refusal.text) == (503, True)
    assert server.log.count("batching settled model=twice") == 1
    assert len(workers(server)) == len(ready(server))


def test_memory_that_a_workers_child_takes_later_counts_too(start, repository):
    child = "import sys; weights = b'x' * (200 << 20); sys.stdin.read()"
    spawn = (
        f"import subprocess, sys; self.child = subprocess.Popen([sys.executable, '-c', {child!r}], stdin=-1)"
    )
    repository.add("idle", adds_one(), CONFIG)
    repository.add("growing", adds_one(at_each_batch=spawn), CONFIG)
    server = start("serve", repository, "--memory-budget=200MiB")
    assert [amount(server, "idle"), amount(server, "growing")] == [1, 1]
    wait_until(lambda: ready(server) == {"growing"})
    server.wait_for_log("have grown past --memory-budget")


def test_a_classic_models_workers_are_estimated_before_they_start(start, repository):
    repository.add("small", add_constant(1))
    folder = repository.add("linear")
    joblib.dump(LinearRegression().fit([[0.0], [1.0]], [0, 1]), folder / "1/model.joblib")
    server = start("serve", repository, "--memory-budget=150MiB", "--workers=2", *QUICK)
    assert amount(server, "small") == 1
    server.get("/v2/models/linear")
    assert "evicting model=small needed_by=linear" in server.log
