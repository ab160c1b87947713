"""CUDA's kernels check no index into a table, so the server does before a run.

The stand-in computes on the CPU, which would refuse these too. So each test shows that no run began,
or that the error is not the kernel's.
"""

import numpy as np
import pytest

from gpu.models import on
from harness import Repository, Server
from harness.configs import ensemble
from harness.graphs import model, node, value
from harness.inference import infer, refused, send
from harness.stand_in_gpus import StandInGpus

TABLE = np.arange(10, dtype=np.float32).reshape(5, 2)
IN_PAIRS = "max_batch_size: 2 dynamic_batching { max_queue_delay_microseconds: 30000000 }"
CHAIN_ENDS = """
input { name: "x" data_type: TYPE_INT64 dims: [-1, 1] }
output { name: "y" data_type: TYPE_FP32 dims: [-1, -1, -1] }
"""


def lookup(*nodes, dtype=np.int64, shape=("n", "a", "b"), **constants):
    ends = [value("x", dtype, ("n", 1))], [value("y", shape=shape)]
    return model(list(nodes), *ends, {"table": TABLE, **constants})


def embed_layer():
    inputs = ["x", "segments", "table", "positions", "kinds", "gamma", "beta"]
    fused = node("EmbedLayerNormalization", inputs, ["y", "lengths"], domain="com.microsoft")
    constants = {
        "table": TABLE,
        "positions": TABLE[:3],
        "kinds": TABLE[:2],
        "gamma": TABLE[1],
        "beta": TABLE[0],
    }
    ids = [value(name, np.int32, ("n", "m")) for name in inputs[:2]]
    return model([fused], ids, [value("y", shape=("n", "m", 2))], constants)


@pytest.fixture(scope="module")
def gpus(tmp_path_factory):
    return StandInGpus(tmp_path_factory.mktemp("gpus"))


@pytest.fixture(scope="module")
def server(gpus, tmp_path_factory):
    gather, indirect = (node("Gather", ["table", ids], ["y"]) for ids in ("x", "ids"))
    cast = [node("Cast", ["x"], ["whole"], to=6), node("Reshape", ["whole", "column"], ["ids"])]
    ids = [[value(name, np.int64, ("n", 1))] for name in "xy"]
    models = Repository(tmp_path_factory.mktemp("models"))
    for name, graph in {
        "plain": lookup(gather),
        "cast": lookup(*cast, indirect, dtype=np.float32, column=np.int64([-1, 1])),
        "columns": lookup(node("Gather", ["table", "x"], ["y"], axis=-1), shape=(5, "n", 1)),
        "offset": lookup(node("Sub", ["x", "ten"], ["ids"]), indirect, ten=np.int64(10)),
        "sliced": lookup(
            node("Slice", ["x", "zero", "two"], ["ids"]), indirect, zero=np.int64([0]), two=np.int64([2])
        ),
        "own_rows": lookup(node("Cast", ["x"], ["rows"], to=1), node("Gather", ["rows", "x"], ["y"])),
        "shift": model([node("Add", ["x", "one"], ["y"])], *ids, {"one": np.int64(1)}),
        "fused": embed_layer(),
    }.items():
        models.add(name, graph, on([0]))
    models.add("pairs", lookup(gather), on([0]) + IN_PAIRS)
    models.add("chain", None, ensemble("shift", "plain", tensors=CHAIN_ENDS))
    with Server("serve", models, env=gpus.runtimes) as running:
        yield running


@pytest.fixture
def client(gpus, server):
    with gpus.client_of(server) as client:
        yield client


@pytest.mark.parametrize(
    ("name", "dtype", "inside", "outside"),
    [
        ("plain", np.int64, [-5, 4], [-6, 5, 2**62]),
        ("cast", np.float32, [-5.5, 4.5], [5, np.nan, np.inf]),
        ("columns", np.int64, [-2, 1], [-3, 2]),
    ],
)
def test_an_index_outside_its_table_is_refused_before_the_run(gpus, client, name, dtype, inside, outside):
    for index in outside:
        with refused("INVALID_ARGUMENT", "input 'x' holds the index"):
            infer(client, name, {"x": dtype([[0], [index]])})
    assert not gpus.total("run")
    x = dtype(inside)[:, None]
    expected = np.take(TABLE, x.astype(int), axis=int(name == "columns"))
    assert infer(client, name, {"x": x})["y"].tolist() == expected.tolist()


def test_an_input_that_the_graph_computes_with_is_not_held_to_the_table(client):
    assert infer(client, "offset", {"x": np.int64([[14]])})["y"].tolist() == [[[8, 9]]]


@pytest.mark.parametrize(
    ("name", "inside", "outside"),
    [("offset", [5, 14], [4, 15]), ("sliced", [-5, 4], [-6, 5]), ("own_rows", [-1, 0], [-2, 1])],
)
def test_an_index_that_no_input_shows_is_checked_in_the_graph(client, name, inside, outside):
    for index in outside:
        with refused("INVALID_ARGUMENT", "an index is outside its table"):
            infer(client, name, {"x": np.int64([[index]])})
    for index in inside:
        assert infer(client, name, {"x": np.int64([[index]])})["y"].size


@pytest.mark.parametrize(
    ("words", "segments", "cause"),
    [
        ([5], [0], "'x' holds the index 5"),
        ([-1], [0], "'x' holds the index -1"),
        ([0], [2], "'segments' holds the index 2"),
        ([0] * 4, [0] * 4, "'x' has 4 positions"),
    ],
)
def test_a_fused_embedding_gets_no_id_or_position_outside_its_tables(gpus, client, words, segments, cause):
    with refused("INVALID_ARGUMENT", cause):
        infer(client, "fused", {"x": np.int32([words]), "segments": np.int32([segments])})
    assert not gpus.total("run")
    answer = infer(client, "fused", {"x": np.int32([[0, 4, 4]]), "segments": np.int32([[0, 1, 1]])})
    assert answer["y"].shape == (1, 3, 2)


def test_a_batch_mate_is_answered_and_no_index_comes_back_from_the_gpu(gpus, client):
    bad, good = (send(client, "pairs", {"x": np.int64([[index]])}) for index in (5, 4))
    assert good.result(30)["y"].tolist() == [[[8, 9]]]
    with refused("INVALID_ARGUMENT", "holds the index 5"):
        bad.result(30)
    assert gpus.total("run") == 1 and gpus.crossed("download") == TABLE[4].nbytes


def test_indices_that_an_earlier_step_left_on_the_gpu_are_checked(client):
    assert infer(client, "chain", {"x": np.int64([[3]])})["y"].tolist() == [[[8, 9]]]
    with refused("INVALID_ARGUMENT", "holds the index 5"):
        infer(client, "chain", {"x": np.int64([[4]])})
