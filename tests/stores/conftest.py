import pytest
from stores import mocks
from stores.samples import with_external_data

from harness.graphs import add_constant
from harness.stores import isolated


@pytest.fixture
def env(tmp_path):
    """Makes a server's environment from a store's variables. The default cache is the test's own."""
    return lambda variables, **more: isolated(tmp_path, **{**variables, **more})


@pytest.fixture
def cache(tmp_path):
    return tmp_path / ".cache" / "infermux" / "store"


@pytest.fixture
def google():
    with mocks.Google() as mock:
        yield mock


@pytest.fixture
def identity():
    with mocks.Identity() as mock:
        yield mock


@pytest.fixture
def hub():
    graph, data = with_external_data(1, "model.onnx_data")
    with mocks.Hub() as mock:
        mock.put({"onnx/model.onnx": graph, "onnx/model.onnx_data": data, "onnx/small.onnx": add_constant(2)})
        mock.put({"model.safetensors": "unused"})
        yield mock
