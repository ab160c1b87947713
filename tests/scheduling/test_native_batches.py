"""What the server does to a native model's tensors: joining, reshaping, and deciding whether to join."""

import numpy as np
import pytest

from harness import graphs, wait_until
from harness.graphs import model, node, value
from harness.inference import infer, refused, send
from scheduling.spy import Spy

RANDOM = np.random.default_rng(0)
TABLE = RANDOM.normal(size=(100, 4)).astype(np.float32)


def gathering(size):
    """Holds requests until `size` rows have come."""
    return f"max_batch_size: {size} dynamic_batching {{ max_queue_delay_microseconds: 20000000 }}\n"


def ports(inputs, outputs):
    def listed(ports):
        return ", ".join(f'{{ name: "{name}" {rest} }}' for name, rest in ports.items())

    return f"input [ {listed(inputs)} ]\noutput [ {listed(outputs)} ]\n"


def add_ragged(repository):
    """Doubles a ragged input, and shows every request each of the batch inputs."""
    kinds = {
        "counts": "BATCH_ELEMENT_COUNT",
        "ends": "BATCH_ACCUMULATED_ELEMENT_COUNT",
        "bounds": "BATCH_ACCUMULATED_ELEMENT_COUNT_WITH_ZERO",
        "longest": "BATCH_MAX_ELEMENT_COUNT_AS_SHAPE",
        "shapes": "BATCH_ITEM_SHAPE",
        "flat_shapes": "BATCH_ITEM_SHAPE_FLATTEN",
    }
    nodes = [node("Add", ["x", "x"], ["y"]), node("Shape", ["counts"], ["rows"])]
    nodes += [node("Concat", ["rows", "one"], ["tiles"], axis=0)]
    for name in kinds:
        nodes += [
            node("Reshape", [name, "as_row"], [f"{name}_row"]),
            node("Tile", [f"{name}_row", "tiles"], [f"{name}_seen"]),
        ]
    inputs = [value(name, np.int32, [None] * (2 if name == "shapes" else 1)) for name in ["x", *kinds]]
    outputs = [
        value("y", np.int32, [None]),
        *(value(f"{name}_seen", np.int32, [None, None]) for name in kinds),
    ]
    free = "data_type: TYPE_INT32 dims: [-1]"
    config = gathering(3) + ports(
        {"x": f"{free} allow_ragged_batch: true"}, {each.name: free for each in outputs}
    )
    for name, kind in kinds.items():
        config += (
            f'batch_input {{ kind: {kind} target_name: "{name}" data_type: TYPE_INT32 source_input: "x" }}\n'
        )
    config += 'batch_output { kind: BATCH_SCATTER_WITH_INPUT_SHAPE target_name: "y" source_input: "x" }'
    repository.add("ragged", model(nodes, inputs, outputs, {"one": [1], "as_row": [1, -1]}), config)


def add_shaped(repository):
    """Reshapes each row of its input to the shape tensor."""
    inputs = [value("x", shape=["n", "m"]), value("shape", np.int64, [2])]
    nodes = [node("Concat", ["rows", "shape"], ["whole"], axis=0), node("Reshape", ["x", "whole"], ["y"])]
    graph = model(nodes, inputs, [value("y", shape=["n", "a", "b"])], {"rows": [-1]})
    config = gathering(2) + ports(
        {
            "x": "data_type: TYPE_FP32 dims: [-1]",
            "shape": "data_type: TYPE_INT64 dims: [2] is_shape_tensor: true",
        },
        {"y": "data_type: TYPE_FP32 dims: [-1, -1]"},
    )
    repository.add("shaped", graph, config)


@pytest.fixture(scope="module")
def server(module_repository, module_start):
    add = module_repository.add
    add("over_columns", graphs.unary("Softmax", axis=1))
    add("over_rows", graphs.unary("Softmax", axis=0))
    running_sum = [node("CumSum", ["x", "axis"], ["y"])]
    add("time_major", model(running_sum, [value("x")], [value("y")], {"axis": 0}))
    clip = [node("ReduceMax", ["x"], ["top"]), node("Sub", ["top", "range"], ["floor"])]
    clip += [node("Max", ["x", "floor"], ["y"])]
    add("clips", model(clip, [value("x")], [value("y")], {"range": np.float32(80)}))
    keep = [node("ReduceMin", ["x"], ["least"], axes=[1], keepdims=0)]
    keep += [node("Greater", ["least", "zero"], ["kept"]), node("Compress", ["x", "kept"], ["y"], axis=0)]
    add("filters", model(keep, [value("x")], [value("y", shape=["m", 4])], {"zero": np.float32(0)}))
    total = [node("ReduceSum", ["x", "axes"], ["y"])]
    add("loses_rows", model(total, [value("x")], [value("y", shape=["m", 4])], {"axes": [0]}), gathering(2))
    lookup = [node("Gather", ["table", "x"], ["y"])]
    inputs, outputs = [value("x", np.int64, ["n", 1])], [value("y", shape=["n", 1, 4])]
    add("lookup", model(lookup, inputs, outputs, {"table": TABLE}), gathering(8))
    add("words", graphs.identity(object, ["n", 2]), gathering(3))

    flat = "data_type: TYPE_FP32 dims: [6] reshape { shape: [2, 3] }"
    turned = "data_type: TYPE_FP32 dims: [6] reshape { shape: [3, 2] }"
    turn = [node("Transpose", ["x"], ["y"], perm=[0, 2, 1])]
    graph = model(turn, [value("x", shape=["n", 2, 3])], [value("y", shape=["n", 3, 2])])
    add("reshaped", graph, gathering(2) + ports({"x": flat}, {"y": turned}))
    scalar = "data_type: TYPE_FP32 dims: [1] reshape { shape: [] }"
    add(
        "scalars",
        graphs.unary("Neg", shape=["n"]),
        "max_batch_size: 4\n" + ports({"x": scalar}, {"y": scalar}),
    )
    add("counted", graphs.identity(), "instance_group [ { count: 2 }, { count: 3 kind: KIND_CPU } ]")
    add_ragged(module_repository)
    add_shaped(module_repository)
    return module_start("serve", module_repository)


def together(client, name, requests):
    return [future.result(30) for future in [send(client, name, each) for each in requests]]


def test_independent_rows_are_batched_by_default(client):
    assert client.get_model_config("over_columns").config.HasField("dynamic_batching")


@pytest.mark.parametrize("name", ["over_rows", "time_major"])
def test_rows_that_affect_each_other_are_never_joined(server, client, name):
    assert not client.get_model_config(name).config.HasField("dynamic_batching")
    inputs = RANDOM.normal(size=(100, 3, 4)).astype(np.float32)
    for x, answer in zip(inputs, together(client, name, [{"x": x} for x in inputs]), strict=True):
        expected = np.exp(x) / np.exp(x).sum(0) if name == "over_rows" else x.cumsum(0)
        np.testing.assert_allclose(answer["y"], expected, atol=1e-5)
    assert server.statistics(name)["execution_count"] == 100


@pytest.mark.parametrize("name", ["clips", "filters"])
def test_rows_that_affect_each_other_only_on_some_input_are_never_joined(client, name):
    assert not client.get_model_config(name).config.HasField("dynamic_batching")


def test_each_request_gets_its_own_rows_back(server, client):
    requests = [{"x": np.array([[b"a" * n, b""]] * n, object)} for n in (1, 2)]
    for request, answer in zip(requests, together(client, "words", requests), strict=True):
        assert answer["y"].tolist() == request["x"].tolist()
    statistics = server.statistics("words")
    assert (statistics["inference_count"], statistics["execution_count"]) == (3, 1)
    assert [each["batch_size"] for each in statistics["batch_stats"]] == [3]


def test_one_bad_request_does_not_fail_its_batch_mates(client):
    sent = [send(client, "lookup", {"x": np.int64([[1000 if n == 5 else n]])}) for n in range(8)]
    with refused("INVALID_ARGUMENT", "could not run on these inputs"):
        sent[5].result(30)
    for n in {*range(8)} - {5}:
        np.testing.assert_array_equal(sent[n].result(30)["y"], TABLE[None, None, n])


def test_a_batch_that_comes_back_short_of_rows_is_never_shared_out(client):
    inputs = [np.full((1, 4), n, np.float32) for n in (1, 2)]
    for x, future in zip(inputs, [send(client, "loses_rows", {"x": x}) for x in inputs], strict=True):
        assert "rows" in str(future.exception(30)) or future.result()["y"].tolist() == x.tolist()


def test_the_model_sees_the_reshape_and_clients_see_the_dims(client):
    assert list(client.get_model_metadata("reshaped").inputs[0].shape) == [-1, 6]
    answers = together(client, "reshaped", [{"x": np.float32([[0, 1, 2, 3, 4, 5]]) + n} for n in (0, 10)])
    assert [each["y"].tolist() for each in answers] == [[[0, 3, 1, 4, 2, 5]], [[10, 13, 11, 14, 12, 15]]]
    assert infer(client, "scalars", {"x": np.float32([[1], [2]])})["y"].tolist() == [[-1], [-2]]
    with refused("INVALID_ARGUMENT", "unexpected shape for input"):
        infer(client, "reshaped", {"x": np.zeros((1, 2, 3), np.float32)})


def test_instance_groups_are_kept_in_the_configuration(client):
    assert [group.count for group in client.get_model_config("counted").config.instance_group] == [2, 3]


def test_a_ragged_batch_is_joined_described_and_scattered(server, client, spy):
    sent = []
    for n, length in enumerate([2, 5, 1], 1):
        sent.append(spy("ragged").queue(n, width=length))
    answers = [future.result(30) for future in sent]
    assert [each["y"].tolist() for each in answers] == [[[2] * 2], [[4] * 5], [[6]]]
    seen = {name: array[0].tolist() for name, array in answers[0].items()}
    assert seen["counts_seen"] == seen["shapes_seen"] == seen["flat_shapes_seen"] == [2, 5, 1]
    assert seen["ends_seen"] == [2, 7, 8]
    assert seen["bounds_seen"] == [0, 2, 7, 8]
    assert len(seen["longest_seen"]) == 5
    assert server.statistics("ragged")["execution_count"] == 1


def test_requests_batch_only_with_equal_shape_tensors(server, client):
    shapes = [(2, 3), (3, 2), (3, 2)]
    rows = RANDOM.normal(size=(3, 1, 6)).astype(np.float32)
    model = Spy(server, client, "shaped")
    requests = [{"x": x, "shape": np.int64(shape)} for x, shape in zip(rows, shapes, strict=True)]
    first = send(client, "shaped", requests[0])
    wait_until(model.pending, 10, "the first request to be queued")
    answers = together(client, "shaped", requests[1:])
    for x, shape, answer in zip(rows, shapes, [first.result(10), *answers], strict=True):
        np.testing.assert_array_equal(answer["y"], x.reshape(1, *shape), strict=True)
    assert server.statistics("shaped")["execution_count"] == 2
