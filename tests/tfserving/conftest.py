import json

import pytest
from tfserving.client import Client
from tfserving.exports import export_all

from harness import Repository, Server, cached, graphs

SHOUT = """
import numpy as np
import triton_python_backend_utils as pb_utils

class TritonPythonModel:
    def execute(self, requests):
        texts = [pb_utils.get_input_tensor_by_name(request, "text").as_numpy() for request in requests]
        loud = [np.array([word.upper() for word in text], object) for text in texts]
        return [pb_utils.InferenceResponse([pb_utils.Tensor("loud", text)]) for text in loud]
"""
SHOUT_CONFIG = """
backend: "python"
input { name: "text" data_type: TYPE_STRING dims: -1 }
output { name: "loud" data_type: TYPE_STRING dims: -1 }
"""


@pytest.fixture(scope="session")
def exports():
    """The folder of exported models; each subfolder is a base path with one version."""
    return cached("tensorflow", export_all)


@pytest.fixture(scope="session")
def expected(exports):
    """What TensorFlow itself computed."""
    return json.loads((exports / "expected.json").read_text())


@pytest.fixture(scope="package")
def server(exports, tmp_path_factory):
    """One `tensorflow_model_server`, with its defaults, for all the tests that change nothing."""
    others = Repository(tmp_path_factory.mktemp("others"))
    paths = {name: exports / name for name in ("keras", "image", "pets", "types", "shapes", "counter")}
    paths["onnx"] = others.add("onnx", graphs.add_sub())
    paths["python"] = others.add("python", SHOUT, SHOUT_CONFIG)
    entries = "".join(
        f'config {{ name: "{name}" base_path: "{path}" model_platform: "tensorflow"'
        f' version_labels {{ key: "stable" value: 1 }} }}\n'
        for name, path in paths.items()
    )
    (others / "models.config").write_text(f"model_config_list {{\n{entries}}}")
    (others / "monitoring.config").write_text("prometheus_config { enable: true }")
    flags = [
        f"--model_config_file={others}/models.config",
        f"--monitoring_config_file={others}/monitoring.config",
    ]
    with Server("tensorflow_model_server", *flags) as running:
        yield running


@pytest.fixture(scope="package")
def client(server):
    return Client(server.grpc_address)
