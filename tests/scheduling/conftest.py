import functools

import pytest

from scheduling.spy import Spy


@pytest.fixture(scope="module")
def client(server):
    with server.grpc_client() as client:
        yield client


@pytest.fixture
def spy(server, client):
    """Gives the driver of the spy model of that name."""
    return functools.partial(Spy, server, client)
