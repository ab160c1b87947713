import pytest
from runs.sized_models import export_all

from harness import cached


@pytest.fixture(scope="session")
def saved_models():
    """Each subfolder is a base path with one version."""
    return cached("sized-tensorflow", export_all)
