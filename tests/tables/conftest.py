import pytest

from tables import fraud


@pytest.fixture(scope="session")
def models(tmp_path_factory):
    return fraud.Models(tmp_path_factory.mktemp("tables"))
