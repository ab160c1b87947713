import pytest

from harness import Repository, Server
from python_backend import puppet

ECHO = """
import triton_python_backend_utils as pb_utils

TYPES = [*pb_utils.TRITON_STRING_TO_NUMPY]

class TritonPythonModel:
    @staticmethod
    def auto_complete_config(config):
        for kind in TYPES:
            config.add_input({"name": kind, "data_type": kind, "dims": [-1], "optional": True})
            config.add_output({"name": "OUT_" + kind, "data_type": kind, "dims": [-1]})
        config.set_max_batch_size(8)
        config.set_dynamic_batching()
        return config

    def execute(self, requests):
        def echo(tensor):
            assert tensor.as_numpy().flags.writeable and tensor.as_numpy().flags.aligned
            return pb_utils.Tensor("OUT_" + tensor.name(), tensor.as_numpy())

        return [pb_utils.InferenceResponse([*map(echo, request.inputs())]) for request in requests]
"""
PAIRS = "max_batch_size: 2 dynamic_batching { max_queue_delay_microseconds: 30000000 }"


@pytest.fixture(scope="session")
def models(tmp_path_factory):
    repository = Repository(tmp_path_factory.mktemp("models"))
    repository.add("puppet", puppet.MODEL, puppet.CONFIG, files={"1/near.py": "X = 1", "shared.py": "X = 2"})
    repository.add("twins", puppet.MODEL, puppet.CONFIG + "instance_group { count: 2 }")
    repository.add("pairs", puppet.MODEL, puppet.CONFIG + PAIRS)
    repository.add("stream", puppet.MODEL, puppet.DECOUPLED)
    repository.add("async", puppet.ASYNC_MODEL, puppet.CONFIG)
    repository.add("async_stream", puppet.ASYNC_MODEL, puppet.DECOUPLED)
    repository.add("echo", ECHO)
    return repository


@pytest.fixture(scope="session")
def server(models):
    """Shared by the tests that leave its workers alive."""
    flags = ["--model-control-mode=explicit", "--load-model=*"]
    with Server("tritonserver", "--model-repository", models, *flags) as started:
        yield started
