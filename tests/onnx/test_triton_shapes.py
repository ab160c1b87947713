"""Scalars and detectors, whose shapes a Triton configuration has no plain way to give."""

import numpy as np
import pytest

from harness import Repository, Server, graphs, run
from harness.graphs import model, node, value
from harness.inference import infer, send

SCALED_SUM = model(
    [node("Mul", ["x", "k"], ["scaled"]), node("ReduceSum", ["scaled"], ["y"], keepdims=0)],
    [value("x", shape=["n"]), value("k", shape=[])],
    [value("y", shape=[])],
)
FLATTEN = node("Reshape", ["x", "flat"], ["scores"])


def scalars(dims):
    return f"""
    input [{{ name: "x" data_type: TYPE_FP32 dims: -1 }}, {{ name: "k" data_type: TYPE_FP32 dims: {dims} }}]
    output {{ name: "y" data_type: TYPE_FP32 dims: {dims} }}"""


def boxes(*nodes):
    constants = {"flat": np.int64([-1]), "limit": np.float32(0.5)}
    ends = [value("x", shape=["images", 3])], [value("y", shape=["boxes"])]
    return model([FLATTEN, *nodes], *ends, constants)


DETECTOR = boxes(node("Greater", ["scores", "limit"], ["kept"]), node("Compress", ["scores", "kept"], ["y"]))


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    models = Repository(tmp_path_factory.mktemp("models"))
    models.add("detector", DETECTOR)
    models.add("batched_detector", DETECTOR, "dynamic_batching { max_queue_delay_microseconds: 100000 }")
    models.add("anchors", boxes(node("Identity", ["scores"], ["y"])))
    nodes = [node("ReduceMax", ["x"], ["most"]), node("Div", ["x", "most"], ["y"])]
    models.add("coupled", model(nodes, [value("x")], [value("y")]))
    models.add("plain", graphs.identity())
    with Server("tritonserver", "--model-repository", models) as running:
        yield running


@pytest.mark.parametrize("engine", ["onnxruntime", "embedded"])
def test_a_scalar_takes_the_configured_dimensions_of_1(start, repository, engine):
    shapes = {"one": [1], "two": [1, 1]}
    for name, dims in shapes.items():
        repository.add(name, SCALED_SUM, scalars(dims))
    server = start("tritonserver", "--model-repository", repository, f"--onnx-engine={engine}")
    for name, dims in shapes.items():
        inputs = {"x": np.float32([1, 2]), "k": np.full(dims, 3, np.float32)}
        assert infer(server.grpc_client(), name, inputs)["y"].tolist() == np.full(dims, 9).tolist()
        assert server.get(f"/v2/models/{name}").json()["outputs"][0]["shape"] == dims


def test_a_scalar_takes_no_other_dimensions(repository):
    repository.add("m", SCALED_SUM, scalars([2]))
    done = run("check", repository)
    assert done.returncode == 1 and "make its `dims` [1]" in done.stdout + done.stderr


@pytest.mark.parametrize("name", ["detector", "batched_detector"])
def test_each_request_to_a_detector_gets_its_own_boxes(server, name):
    client, images = server.grpc_client(), [[[0, 0, 0]], [[1, 0, 2]], [[0, 3, 0], [4, 5, 0]]]
    answers = [send(client, name, {"x": np.float32(image)}) for image in images]
    assert [answer.result(30)["y"].tolist() for answer in answers] == [[], [1, 2], [3, 4, 5]]


def test_only_a_model_that_keeps_its_rows_is_given_a_batch_size(server):
    sizes = {"detector": 0, "anchors": 0, "coupled": 4, "plain": 4}
    assert {name: server.get(f"/v2/models/{name}/config").json()["max_batch_size"] for name in sizes} == sizes
    assert infer(server.grpc_client(), "anchors", {"x": np.float32([[1, 2, 3]])})["y"].tolist() == [1, 2, 3]
