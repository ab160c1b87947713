import numpy as np
import pytest

from harness import Repository, Server, graphs

ECHOES = {
    "floats": (np.float32, ("n", 4)),
    "integers": (np.int32, ("n", "length")),
    "text": (object, ("n", 1)),
    "chw": (np.float32, ("n", 3, 8, 12)),
    "hwc": (np.uint8, ("n", "height", "width", 3)),
    "grey": (np.float32, ("n", 16)),
}


@pytest.fixture(scope="session")
def echoes(tmp_path_factory):
    """A server whose models answer with what they were sent, apart from `add_sub`."""
    repository = Repository(tmp_path_factory.mktemp("models"))
    for name, (dtype, shape) in ECHOES.items():
        repository.add(name, graphs.identity(dtype, shape))
    repository.add("add_sub", graphs.add_sub(shape=("n", 1)))
    with Server("serve", repository) as server:
        yield server
