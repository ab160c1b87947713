import pytest
from stores import mocks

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
