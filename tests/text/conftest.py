import pytest
from text.folders import folders


@pytest.fixture(scope="session")
def models():
    return folders() / "models"
