import pytest
from rollouts.trials import Site, adds


@pytest.fixture
def site(start, repository, tmp_path):
    """Its model `m` has one version."""
    repository.add("m", adds(1))
    return Site(start, repository, tmp_path)
