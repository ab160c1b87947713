"""Models with torchvision's operators, and packages that AOT Inductor compiled."""

import numpy as np
import pytest

from harness import cached
from harness.inference import infer, refused
from python_backend import torch_packages

SUPPRESS = """
platform: "pytorch_libtorch"
input { name: "boxes" data_type: TYPE_FP32 dims: [-1, 4] }
input { name: "scores" data_type: TYPE_FP32 dims: -1 }
output { name: "OUTPUT__0" data_type: TYPE_INT64 dims: -1 }
"""
INPUTS = ["KWARGS[offset]", "ARGS[1][right]", "INPUT__0"]
OUTPUTS = ["RESULT[pair][1]", "OUTPUT__0"]


def compiled(inputs=INPUTS, outputs=OUTPUTS):
    sides = [*(("input", name) for name in inputs), *(("output", name) for name in outputs)]
    lines = [f'{side} {{ name: "{name}" data_type: TYPE_FP32 dims: -1 }}' for side, name in sides]
    return "\n".join(['backend: "pytorch" platform: "torch_aoti" max_batch_size: 8', *lines])


@pytest.fixture(scope="module")
def server(module_repository, module_start):
    files = cached("pytorch-packages", torch_packages.build)
    module_repository.add("script", files / "suppress.pt", SUPPRESS, filename="model.pt")
    module_repository.add("exported", files / "suppress.pt2", filename="model.pt2")
    module_repository.add("compiled", files / "nested.pt2", compiled(), filename="model.pt2")
    module_repository.add("misnamed", files / "nested.pt2", compiled(outputs=["total"]), filename="model.pt2")
    return module_start(
        "tritonserver", "--model-repository", module_repository, "--exit-on-error=false", wait="live"
    )


@pytest.mark.parametrize("name", ["script", "exported"])
def test_torchvisions_operators_are_there(server, name):
    boxes = np.float32([[0, 0, 1, 1], [0, 0, 1, 1.1], [5, 5, 6, 6]])
    got = infer(server.grpc_client(), name, {"boxes": boxes, "scores": np.float32([0.5, 0.9, 0.7])})
    assert got["OUTPUT__0"].tolist() == [1, 2]


@pytest.mark.parametrize("rows", [1, 3])
def test_a_compiled_package_takes_paths_and_numbers_as_names(server, rows):
    offset, right, left = np.random.default_rng(rows).random((3, rows, 2), "f4")
    got = infer(server.grpc_client(), "compiled", dict(zip(INPUTS, [offset, right, left], strict=True)))
    np.testing.assert_allclose(got["RESULT[pair][1]"], left - right, atol=1e-6, strict=True)
    np.testing.assert_allclose(got["OUTPUT__0"], left + right + offset, atol=1e-6, strict=True)


def test_a_shape_that_it_was_not_compiled_for_is_refused(server):
    with refused("INTERNAL", "unmatched dim value"):
        infer(server.grpc_client(), "compiled", dict.fromkeys(INPUTS, np.ones((2, 5), "f4")))


def test_a_name_that_the_package_lacks_is_refused_with_those_it_has(server):
    (row,) = (row for row in server.post("/v2/repository/index").json() if row["name"] == "misnamed")
    assert "RESULT[sum], RESULT[pair][0], RESULT[pair][1]" in row["reason"]
