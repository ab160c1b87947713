"""A test that takes `machine` runs twice: on the stand-ins, and with the marker `gpu` on a real card."""

import types

import pytest
import tritonclient.grpc
import tritonclient.http

from gpu import models
from harness import Repository, Server
from harness.stand_in_gpus import StandInGpus, StandInRegion

FLAGS = ["--allow-client-shm", "--cache-size=1MB"]


class RealRegion:
    """Made by the official client."""

    def __init__(self, size):
        from tritonclient.utils import cuda_shared_memory

        self._library = cuda_shared_memory
        self._region = cuda_shared_memory.create_shared_memory_region("region", size, 0)
        self.handle = cuda_shared_memory.get_raw_handle(self._region)

    def write(self, array):
        self._library.set_shared_memory_region(self._region, [array])

    def read(self, dtype, shape):
        return self._library.get_contents_as_numpy(self._region, dtype, shape)


@pytest.fixture(scope="package")
def stand_in(tmp_path_factory):
    return StandInGpus(tmp_path_factory.mktemp("stand-in"))


@pytest.fixture(scope="package")
def stand_in_server(stand_in, tmp_path_factory):
    repository = models.write(Repository(tmp_path_factory.mktemp("models")))
    repository.add("add_elsewhere", models.add(1000), models.on([1]))
    repository.add("across", None, models.chain("add", "add_elsewhere"))
    unpinned = "optimization { input_pinned_memory { enable: false } output_pinned_memory { enable: false } }"
    repository.add("unpinned", models.add(1), models.on([0]) + unpinned)
    with Server("serve", repository, *FLAGS, env=stand_in.runtimes) as server:
        yield server


@pytest.fixture(scope="package")
def real_server(tmp_path_factory):
    repository = models.write(Repository(tmp_path_factory.mktemp("models")))
    with Server("serve", repository, *FLAGS) as server:
        yield server


@pytest.fixture(params=["stand_in", pytest.param("real", marks=pytest.mark.gpu)])
def machine(request):
    region = RealRegion if request.param == "real" else StandInRegion
    return types.SimpleNamespace(server=request.getfixturevalue(f"{request.param}_server"), region=region)


@pytest.fixture(params=[tritonclient.http, tritonclient.grpc], ids=["http", "grpc"])
def protocol(request):
    return request.param


@pytest.fixture
def client(machine, protocol):
    server = machine.server
    with server.http_client() if protocol is tritonclient.http else server.grpc_client() as client:
        yield client
        client.unregister_cuda_shared_memory()
