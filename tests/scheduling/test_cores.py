"""A lone request is spread over the idle cores, and under load each run keeps to its own."""

import os
from pathlib import Path

import numpy as np
import psutil
import pytest

from harness import wait_until
from harness.graphs import model, node, value
from harness.inference import infer, refused, send

pytestmark = pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="it needs two cores")

WIDTH, ROWS = 512, 257
RANDOM = np.random.default_rng(0)
WEIGHTS = (RANDOM.normal(size=(WIDTH, WIDTH)) / WIDTH**0.5).astype(np.float32)
TABLE = RANDOM.normal(size=(10, WIDTH)).astype(np.float32)
IDS = RANDOM.integers(0, 10, ROWS)
ONE_INSTANCE = "instance_group { count: 1 kind: KIND_CPU }"
DECLARED = "max_batch_size: 512 dynamic_batching {}"


def layers(depth, last="Identity", **attributes):
    """`seen` tells how many rows ran together. It is at least 4, so the probe finds no coupling."""
    nodes = [
        node("Gather", ["table", "ids"], ["0"]),
        *(node("MatMul", [str(layer), "weights"], [str(layer + 1)]) for layer in range(depth)),
        node(last, [str(depth)], ["y"], **attributes),
        node("Shape", ["ids"], ["rows"]),
        node("Cast", ["rows"], ["count"], to=1),
        node("Max", ["count", "four"], ["least"]),
        node("Expand", ["least", "rows"], ["seen"]),
    ]
    outputs = [value("y", shape=["n", WIDTH]), value("seen", shape=["n"])]
    constants = {"table": TABLE, "weights": WEIGHTS, "four": np.float32([4])}
    return model(nodes, [value("ids", np.int64, ["n"])], outputs, constants)


def expected(ids):
    return TABLE[ids] @ WEIGHTS @ WEIGHTS


@pytest.fixture(scope="module", params=["embedded", "onnxruntime"])
def server(request, module_start, module_repository):
    module_repository.add("apart", layers(2))
    module_repository.add("coupled", layers(2, "Softmax", axis=0))
    module_repository.add("declared", layers(2), DECLARED)
    module_repository.add("declared-coupled", layers(2, "Softmax", axis=0), DECLARED)
    module_repository.add("single", layers(2), ONE_INSTANCE)
    module_repository.add("deep", layers(300))
    return module_start("serve", module_repository, f"--onnx-engine={request.param}")


@pytest.mark.parametrize("name", ["apart", "declared"])
def test_many_rows_run_in_pieces_and_get_their_own_answers(server, name):
    with server.grpc_client() as client:
        # The first tells the server what such a request costs.
        *_, answer = (infer(client, name, {"ids": IDS}) for _ in range(2))
        assert 8 <= answer["seen"].min() <= answer["seen"].max() <= (ROWS + 1) // 2
        np.testing.assert_allclose(answer["y"], expected(IDS), atol=1e-4)
        assert set(infer(client, name, {"ids": IDS}, ["y"])) == {"y"}
        assert set(infer(client, name, {"ids": IDS[:15]})["seen"]) == {15}
        with refused("INVALID_ARGUMENT", "could not run on these inputs"):
            infer(client, name, {"ids": np.append(IDS, 10)})


@pytest.mark.parametrize("name", ["coupled", "declared-coupled", "single"])
def test_rows_that_affect_each_other_or_have_one_instance_run_whole(server, name):
    with server.grpc_client() as client:
        for _ in range(3):
            assert set(infer(client, name, {"ids": IDS})["seen"]) == {ROWS}


def test_every_piece_stops_when_the_caller_leaves(server):
    def spent():
        return sum(psutil.Process(server.pid).cpu_times()[:2])

    with server.grpc_client() as client:
        infer(client, "deep", {"ids": IDS[:16]})
        # Some twenty seconds of work.
        before, call = spent(), send(client, "deep", {"ids": np.tile(IDS, 40)}).call
        wait_until(lambda: spent() > before + 0.2, what="the run")
        call.cancel()
        wait_until(lambda: server.statistics("deep")["inference_stats"]["fail"]["count"], what="its end")
    assert spent() < before + 4


def test_the_shared_pool_helps_a_lone_run_and_sleeps_under_load(start, repository):
    repository.add("deep", layers(100))
    cpus = os.sched_getaffinity(0)
    os.sched_setaffinity(0, sorted(cpus)[:2])
    try:
        server = start("serve", repository, "--onnx-engine=onnxruntime")
    finally:
        os.sched_setaffinity(0, cpus)

    def times():
        """Of the threads that the library started, and of all."""
        tasks = Path(f"/proc/{server.pid}/task")
        threads = psutil.Process(server.pid).threads()
        names = [(tasks / str(it.id) / "comm").read_text().strip() for it in threads]
        spent = np.array([it.user_time + it.system_time for it in threads])
        return np.array([spent[[name not in ("run", "io") for name in names]].sum(), spent.sum()])

    def share_of_pool(client, at_once):
        before = times()
        for _ in range(24 // at_once):
            for answer in [send(client, "deep", {"ids": np.tile(IDS[:5], 3)}) for _ in range(at_once)]:
                answer.result(60)
        pool, everything = times() - before
        return pool / everything

    with server.grpc_client() as client:
        wait_until(lambda: share_of_pool(client, 24) < 0.06, 60, "the pool to sleep")
        wait_until(lambda: share_of_pool(client, 1) > 0.15, 60, "the pool to help")
