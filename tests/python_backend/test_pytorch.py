"""TorchScript files and `torch.export` archives."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tritonclient.http

from harness import cached
from python_backend import torch_models

PAIRS = (
    "max_batch_size: 8 dynamic_batching { preferred_batch_size: 3 max_queue_delay_microseconds: 30000000 }"
)
RESNET = """
platform: "pytorch_libtorch"
max_batch_size: 8
input { name: "INPUT__0" data_type: TYPE_FP32 dims: [3, 224, 224] }
output { name: "OUTPUT__0" data_type: TYPE_FP32 dims: 1000 }
"""


def config(inputs, outputs, kind="FP32"):
    sides = [*(("input", name) for name in inputs), *(("output", name) for name in outputs)]
    lines = [f'{side} {{ name: "{name}" data_type: TYPE_{kind} dims: -1 }}' for side, name in sides]
    return "\n".join(['backend: "pytorch"', *lines, ""])


@pytest.fixture(scope="module")
def files():
    return cached("pytorch", torch_models.small)


@pytest.fixture(scope="module")
def server(module_repository, module_start, files):
    def add(name, file, text=None):
        module_repository.add(name, file, text, filename="model" + file.suffix)

    add("resnet", cached("resnet18", torch_models.resnet) / "model.pt", RESNET)
    add("named", files / "Difference.pt", config(["right", "left"], ["difference"]) + PAIRS)
    add("rowless", files / "Difference.pt", config(["R__1", "L__0"], ["SUM__1"]) + "max_batch_size: 8")
    add("keyed", files / "Keyed.pt", config(["b", "a"], ["out"]))
    add("shout", files / "Shout.pt", config(["in"], ["out"], "STRING") + "max_batch_size: 8")
    add("exported", files / "scale.pt2")
    add("weights", files / "weights.pt", config(["in"], ["out"]))
    return module_start(
        "tritonserver", "--model-repository", module_repository, "--exit-on-error=false", wait="live"
    )


def infer(server, model, kind="FP32", **inputs):
    tensors = [
        {"name": name, "datatype": kind, "shape": np.shape(data), "data": data}
        for name, data in inputs.items()
    ]
    answer = server.post(f"/v2/models/{model}/infer", json={"inputs": tensors}).json()
    outputs = answer.get("outputs", [])
    return answer.get("error") or {o["name"]: np.reshape(o["data"], o["shape"]).tolist() for o in outputs}


def test_resnet_answers_as_the_eager_model_does(server):
    expected = np.load(cached("resnet18", torch_models.resnet) / "expected.npz")
    tensor = tritonclient.http.InferInput("INPUT__0", [2, 3, 224, 224], "FP32")
    with server.http_client() as client:
        scores = client.infer("resnet", [tensor.set_data_from_numpy(expected["images"])]).as_numpy(
            "OUTPUT__0"
        )
    np.testing.assert_allclose(scores, expected["scores"], atol=1e-3)
    # The first image is of a tower in a Chinese palace's garden.
    monastery, palace = 663, 698
    assert {monastery, palace} <= set(scores[0].argsort()[-5:])


def test_a_batch_is_joined_and_split_with_inputs_matched_by_name(server):
    rows = [[[5, 6]], [[7, 8], [9, 10]]]
    with ThreadPoolExecutor() as pool:
        answers = list(
            pool.map(lambda left: infer(server, "named", left=left, right=[[1, 2]] * len(left)), rows)
        )
    assert answers == [{"difference": [[4, 4]]}, {"difference": [[6, 6], [8, 8]]}]
    assert server.statistics("named")["execution_count"] == 1


def test_a_bad_request_does_not_fail_its_batch(server):
    with ThreadPoolExecutor() as pool:
        good, bad, _ = pool.map(lambda right: infer(server, "named", left=[[5]], right=[[right]]), [1, -1, 2])
    assert good == {"difference": [[4]]}
    assert "a negative number" in bad
    assert "torch_models" not in bad


def test_numbers_choose_arguments_and_results_and_rows_are_counted(server):
    assert infer(server, "rowless", L__0=[[5]], R__1=[[1]]) == {"SUM__1": [[5]]}
    error = infer(server, "rowless", L__0=[[5], [6]], R__1=[[1], [1]])
    assert "given 2 rows, but its output 'SUM__1' has the shape [1, 1]" in error


def test_a_dictionary_of_tensors_and_a_list_of_texts(server):
    assert infer(server, "keyed", a=[3], b=[1]) == {"out": [2]}
    assert infer(server, "shout", "BYTES", **{"in": [["a", "b"], ["c", "d"]]}) == {
        "out": [["A", "B"], ["C", "D"]]
    }


def test_an_exported_program_needs_no_configuration(server):
    inputs = server.get("/v2/models/exported").json()["inputs"]
    assert {tensor["name"]: tensor["shape"] for tensor in inputs} == {"values": [-1, 3], "offset": [3]}
    answer = infer(server, "exported", values=[[1, 3, 2]] * 3, offset=[0, 0, 1])
    assert answer == {"scaled": [[2, 6, 5]] * 3, "largest": [1] * 3}


def test_a_file_of_weights_is_refused_with_the_remedy(server):
    (row,) = (row for row in server.post("/v2/repository/index").json() if row["name"] == "weights")
    assert "torch.jit.save" in row["reason"]
