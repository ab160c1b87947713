"""A load that failed for a cause that may pass is tried again, and one with a fault in its files is not."""

import psutil
import pytest

from harness import wait_until
from harness.graphs import add_constant
from harness.scripts import CONFIG, adds_one
from harness.traffic import BODY, QUICK, amount, rows, wait_for_amount, wait_for_state

KILLED = "os.kill(os.getpid(), 9)"
CAUSES = {
    "killed": KILLED,
    "memory": "bytearray(1 << 60)",
    "descriptors": "exec('raise OSError(24, os.strerror(24))')",
}


def fails_while(obstacle, failure):
    obstacle.touch()
    return adds_one(f"os.path.exists({str(obstacle)!r}) and {failure}")


@pytest.mark.parametrize("flags", [(), ("--memory-budget=1GiB",)], ids=["polling", "on demand"])
def test_a_load_succeeds_once_its_obstacle_has_gone(start, repository, tmp_path, flags):
    repository.add("anchor", add_constant(0))
    server = start("serve", repository, *QUICK, *flags)
    obstacle = tmp_path / "obstacle"
    for name, failure in {**CAUSES, "faulty": "undefined"}.items():
        repository.add(f".{name}", fails_while(obstacle, failure), CONFIG).rename(repository / name)
        wait_until(lambda name=name: rows(server, name))
        assert amount(server, name) is None
        wait_for_state(server, name, 1, "failed")
    obstacle.unlink()
    for name in CAUSES:
        wait_for_amount(server, name, 1, timeout=60)
    assert amount(server, "faulty") is None
    assert server.log.count("failed to load model=faulty") == 1
    assert "infermux_model_load_failed{" + 'model="killed"' not in server.get("/metrics").text


def test_a_shortage_of_descriptors_neither_sticks_nor_passes_for_a_missing_library(start, repository):
    repository.add("m", add_constant(1))
    server = start("serve", repository, "--memory-budget=1GiB", "--model-control-mode=none")
    process = psutil.Process(server.pid)
    limits = process.rlimit(psutil.RLIMIT_NOFILE)
    process.rlimit(psutil.RLIMIT_NOFILE, (3, limits[1]))
    refusal = server.post("/v2/models/m/infer", json=BODY)
    process.rlimit(psutil.RLIMIT_NOFILE, limits)
    assert (refusal.status_code, "short of file descriptors" in refusal.text) == (503, True)
    wait_for_amount(server, "m", 1)
    assert "onnxruntime" in rows(server, "m")[1]["engine"]


def test_a_worker_that_is_killed_once_does_not_end_the_start(start, repository, tmp_path):
    obstacle = tmp_path / "obstacle"
    repository.add("m", fails_while(obstacle, f"(os.remove({str(obstacle)!r}), {KILLED})"), CONFIG)
    server = start("tritonserver", "--model-repository", repository)
    assert (amount(server, "m"), "trying the load again" in server.log) == (1, True)


def test_a_load_that_a_client_was_refused_is_not_tried_again(start, repository, tmp_path):
    repository.add("m", fails_while(tmp_path / "obstacle", KILLED), CONFIG)
    server = start("serve", repository, "--model-control-mode=explicit")
    assert "SIGKILL" in server.post("/v2/repository/models/m/load").text
    server.wait_for_log("failed to load model=m")
    assert "retry_secs" not in server.log
