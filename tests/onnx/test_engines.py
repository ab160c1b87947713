"""Both engines give the same signatures and the same answers."""

from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import onnx
import onnxruntime
import pytest

from harness import graphs
from harness.graphs import model, node, value
from harness.inference import infer, refused

INTEGERS = [np.uint8, np.uint16, np.uint32, np.uint64, np.int8, np.int16, np.int32, np.int64]
FLOATS = [np.float16, ml_dtypes.bfloat16, np.float32, np.float64]
SAMPLES = {
    **{np.dtype(t).name: np.array([[np.iinfo(t).min, np.iinfo(t).max], [1, 2]], t) for t in INTEGERS},
    **{np.dtype(t).name: np.array([[0.1, -np.inf], [ml_dtypes.finfo(t).max, np.nan]], t) for t in FLOATS},
    "bool": np.array([[True, False], [False, False]]),
    "string": np.array([[b"", "naïve 模型".encode()], [b"zero\0inside", b"x" * 70_000]], object),
}
RANDOM = np.random.default_rng(0)


def floats(*shape):
    return RANDOM.normal(size=shape).astype(np.float32)


def simple(operator, inputs, output, constants=None, **attributes):
    names = [each.name for each in inputs] + list(constants or {})
    return model([node(operator, names, [output.name], **attributes)], inputs, [output], constants)


def recurrent(operator, gates):
    nodes = [node(operator, ["x", "w", "r"], ["", "y"], hidden_size=3)]
    weights = {"w": floats(1, gates * 3, 4), "r": floats(1, gates * 3, 3)}
    return model(nodes, [value("x", shape=["t", 1, 4])], [value("y", shape=[1, 1, 3])], weights)


FREE = [None, None]
WEIGHTS = floats(4, 300)
EXTERNAL = simple("MatMul", [value("x")], value("y", shape=["n", 300]), {"w": WEIGHTS})
BIASED = model(
    [node("Add", ["x", "bias"], ["y"])],
    [value("x"), value("bias", shape=[4])],
    [value("y")],
    {"bias": np.float32([1, 2, 3, 4])},
)

# Each of these graphs is compared with ONNX Runtime called directly, on each set of inputs in turn.
CASES = {
    "shape_as_output": (
        simple("Shape", [value("x", shape=FREE)], value("y", np.int64, [2])),
        [{"x": floats(3, 5)}, {"x": floats(1, 2)}],
    ),
    "cast_to_int64": (
        simple("Cast", [value("x")], value("y", np.int64), to=onnx.TensorProto.INT64),
        [{"x": np.float32([[1.9, -1.9, 2**40, 0]])}],
    ),
    "remainder_after_a_cast": (
        model(
            [node("Cast", ["x"], ["wide"], to=onnx.TensorProto.INT64), node("Mod", ["wide", "three"], ["y"])],
            [value("x", np.int32)],
            [value("y", np.int64)],
            {"three": 3},
        ),
        [{"x": np.int32([[37, -37, 0, 5]])}],
    ),
    "exact_int64": (graphs.add_constant(2**53 + 1, np.int64), [{"x": np.int64([[0, 1, 2**62, -5]])}]),
    "unnamed_dimensions_broadcast": (
        simple("Add", [value("a", shape=FREE), value("b", shape=FREE)], value("y", shape=FREE)),
        [{"a": floats(2, 3), "b": floats(2, 3)}, {"a": floats(1, 3), "b": floats(4, 1)}],
    ),
    "unnamed_dimensions_agree": (
        simple("Concat", [value("a", shape=FREE), value("b", shape=FREE)], value("y", shape=FREE), axis=1),
        [{"a": floats(n, 3), "b": floats(n, 1)} for n in range(1, 12)],
    ),
    "unknown_rank": (graphs.unary("Relu", shape=None), [{"x": floats(3)}, {"x": floats(2, 1, 2)}]),
    "scalar": (graphs.unary("Neg", shape=[]), [{"x": np.float32(2.5)}]),
    "empty": (graphs.unary("Relu", shape=[2, "m"]), [{"x": floats(2, 0)}]),
    "size_from_values": (
        simple("NonZero", [value("x", shape=["m"])], value("y", np.int64, [1, "k"])),
        [{"x": np.float32([0, 1, 2])}, {"x": np.float32([0, 0, 2])}],
    ),
    "input_as_output": (
        model([], [value("x", shape=["m"])], [value("x", shape=["m"])]),
        [{"x": floats(50_000)}],
    ),
    "large_output": (graphs.unary("Abs", shape=["m"]), [{"x": floats(50_000)}]),
    "unaligned_input": (
        model(
            [node("Where", ["pick", "a", "b"], ["y"])],
            [value("pick", bool, [3]), value("a", np.float64, [3]), value("b", np.float64, [3])],
            [value("y", np.float64, [3])],
        ),
        [{"pick": np.array([True, False, True]), "a": np.arange(3.0), "b": -np.arange(3.0)}],
    ),
    "gru_forgets_the_last_request": (recurrent("GRU", 3), [{"x": floats(t, 1, 4)} for t in (2, 2, 1, 5)]),
    "lstm_forgets_the_last_request": (recurrent("LSTM", 4), [{"x": floats(t, 1, 4)} for t in (2, 2, 1, 5)]),
}


@pytest.fixture(scope="module")
def models(module_repository):
    add = module_repository.add
    for name, sample in SAMPLES.items():
        add(name, simple("Transpose", *transposed(sample.dtype)))
    for name, (graph, _) in CASES.items():
        add(name, graph)
    for name, path in {"external": "1/model.onnx", "folder": "1/model.onnx/model.onnx"}.items():
        file = add(name) / path
        file.parent.mkdir(exist_ok=True)
        copy = onnx.load_from_string(EXTERNAL.SerializeToString())
        onnx.save(copy, file, save_as_external_data=True, location="weights.bin")
        assert file.stat().st_size < WEIGHTS.nbytes
    add("biased", BIASED)
    inputs = """input [
        { name: "x" data_type: TYPE_FP32 dims: [-1, 4] },
        { name: "bias" data_type: TYPE_FP32 dims: [4] optional: true }
    ]"""
    add("bias_is_optional", BIASED, inputs)
    add("add_sub", graphs.add_sub())
    lookup = [node("Gather", ["table", "x"], ["y"])]
    add("lookup", model(lookup, [value("x", np.int64, ["n"])], [value("y")], {"table": floats(500, 4)}))
    return module_repository


def transposed(dtype):
    return [value("x", dtype, [2, "m"])], value("y", dtype, ["m", 2])


@pytest.fixture(scope="module", params=["embedded", "onnxruntime"])
def server(request, models, module_start):
    return module_start("serve", models, f"--onnx-engine={request.param}")


@pytest.fixture(scope="module")
def client(server):
    with server.http_client() as client:
        yield client


@pytest.mark.parametrize("datatype", SAMPLES)
def test_every_datatype_is_exact(server, client, datatype):
    sample = SAMPLES[datatype]
    with server.grpc_client() as grpc:
        for each in (client, grpc):
            answer = infer(each, datatype, {"x": sample})["y"]
            assert answer.dtype == sample.dtype
            assert repr(answer.tolist()) == repr(sample.T.tolist())


@pytest.mark.parametrize("name", CASES)
def test_answers_match_onnx_runtime_called_directly(client, name):
    graph, requests = CASES[name]
    session = onnxruntime.InferenceSession(graph.SerializeToString())
    for inputs in requests:
        (expected,) = session.run(None, {name: np.asarray(array) for name, array in inputs.items()})
        (answer,) = infer(client, name, inputs).values()
        if expected.dtype.kind == "f":
            np.testing.assert_allclose(answer, expected, atol=1e-5, strict=True)
        else:
            np.testing.assert_array_equal(answer, expected, strict=True)


def test_metadata_comes_from_the_graph(client):
    metadata = client.get_model_metadata("lookup")
    assert metadata["platform"] == "onnxruntime_onnx"
    assert metadata["inputs"] == [{"name": "x", "datatype": "INT64", "shape": [-1]}]
    assert metadata["outputs"] == [{"name": "y", "datatype": "FP32", "shape": [-1, 4]}]


@pytest.mark.parametrize("name", ["external", "folder"])
def test_weights_may_lie_beside_the_graph(client, name):
    x = floats(2, 4)
    np.testing.assert_allclose(infer(client, name, {"x": x})["y"], x @ WEIGHTS, atol=1e-5)


def test_an_initializer_is_an_input_only_if_the_configuration_names_it(client):
    x, bias = np.zeros((1, 4), np.float32), np.float32([5, 6, 7, 8])
    assert [each["name"] for each in client.get_model_metadata("biased")["inputs"]] == ["x"]
    assert infer(client, "biased", {"x": x})["y"].tolist() == [[1, 2, 3, 4]]
    assert infer(client, "bias_is_optional", {"x": x, "bias": bias})["y"].tolist() == [[5, 6, 7, 8]]
    assert infer(client, "bias_is_optional", {"x": x})["y"].tolist() == [[1, 2, 3, 4]]


def test_only_the_chosen_output_comes(client):
    a, b = floats(2, 4), floats(2, 4)
    answer = infer(client, "add_sub", {"a": a, "b": b}, ["difference"])
    assert list(answer) == ["difference"]
    np.testing.assert_array_equal(answer["difference"], a - b)


def test_a_value_that_the_graph_cannot_take_fails_only_its_request(client):
    with refused(400, "could not run on these inputs"):
        infer(client, "lookup", {"x": np.int64([500])})
    assert infer(client, "lookup", {"x": np.int64([499])})["y"].shape == (1, 4)


def test_instances_share_a_model_without_mixing_answers(server):
    inputs = [floats(20_000 + n) for n in range(64)]
    with server.grpc_client() as grpc, ThreadPoolExecutor(8) as pool:
        answers = list(pool.map(lambda x: infer(grpc, "large_output", {"x": x})["y"], inputs))
    for x, y in zip(inputs, answers, strict=True):
        np.testing.assert_array_equal(y, np.abs(x))
