"""What a model's own code counts never falls, which Prometheus would take for a restart."""

import os
import shutil
import signal
from pathlib import Path

from harness import wait_until
from harness.configs import TENSORS
from observing.models import infer
from observing.samples import samples, total

#: It makes its series at its first request, so a fresh worker has none.
MODEL = """
import os
import numpy as np
import triton_python_backend_utils as pb_utils

Family = pb_utils.MetricFamily
CALLS, SIZES = Family("calls_total", "", Family.COUNTER), Family("sizes", "", Family.HISTOGRAM)
LEVEL = Family("level", "", Family.GAUGE)

class TritonPythonModel:
    def execute(self, requests):
        self.kept = CALLS.Metric(), SIZES.Metric(buckets=[1]), LEVEL.Metric()
        self.kept[0].increment(1), self.kept[1].observe(2), self.kept[2].set(7)
        return [pb_utils.InferenceResponse([pb_utils.Tensor("y", np.full((1, 4), os.getpid(), np.float32))])]
"""


def call(server, model):
    """The id of the process that answered, if any did."""
    answer = infer(server, model)
    return answer.ok and int(answer.json()["outputs"][0]["data"][0])


def figures(server):
    return [total(server, name) for name in ("calls_total", "sizes_count", "sizes_bucket", "sizes_sum")]


def test_counts_outlast_a_worker_that_is_stopped_or_killed(start, repository):
    repository.add("m", MODEL, TENSORS)
    server = start("serve", repository)
    worker = call(server, "m")
    assert figures(server) == [1, 1, 1, 2]

    os.kill(worker, signal.SIGSTOP)
    try:
        assert total(server, "calls_total") == 1
    finally:
        os.kill(worker, signal.SIGKILL)
    server.wait_for_log("starting another worker")
    assert figures(server) == [1, 1, 1, 2] and not samples(server, "level")
    assert wait_until(lambda: call(server, "m")) != worker
    assert figures(server) == [2, 2, 2, 4]


def test_a_series_that_models_share_outlasts_one_of_them(start, repository):
    folders = [repository.add(name, MODEL, TENSORS) for name in "ab"]
    server = start("serve", repository)
    assert call(server, "a") and call(server, "b")
    assert figures(server) == [2, 2, 2, 4] and total(server, "level") == 7

    shutil.rmtree(folders[0])
    wait_until(lambda: not total(server, "infermux_model_ready", model="a"))
    assert call(server, "b") and figures(server) == [3, 3, 3, 6]


def test_a_services_counts_outlast_a_worker_and_its_gauges_follow_their_modes(start):
    server = start("serve", "counted_service:Pair", cwd=Path(__file__).parent)
    pages = [server.metrics_url, server.url + "/metrics"]

    def counts():
        return [
            total(server, name, page) for name in ("own_calls_total", "own_sizes_count") for page in pages
        ]

    def levels():
        return {int(each.labels["pid"]): each.value for each in samples(server, "own_level")}

    workers = {server.post("/answer", json={"status": 200}).json() for _ in range(6)}
    assert counts() == [6] * 4 and list(levels().values()) == [7, 7]
    gauges = [total(server, f"own_{name}") for name in ("share", "min", "livemax", "latest")]
    assert gauges == [2, min(levels()), max(levels()), 200]
    os.kill(workers.pop(), signal.SIGKILL)
    server.wait_for_log("starting another worker")
    assert counts() == [6] * 4
    wait_until(lambda: len(levels()) == 2)
    assert server.post("/answer", json={"status": 200}).ok and counts() == [7] * 4
