"""A shared-memory region belongs to the key that registered it, and to those that the key file names."""

import os
import types
import uuid
from pathlib import Path

import numpy as np
import pytest
import tritonclient.grpc
import tritonclient.http
from security import keys
from security.keys import bearer

from harness import wait_until
from harness.graphs import add_constant
from harness.inference import refused
from harness.stand_in_gpus import StandInGpus, StandInRegion

FLAGS = ["--onnx-engine=embedded", "--allow-client-shm"]
ADMIN = {"scopes": ["admin"]}
KEYS = {
    "ops": ADMIN,
    "other": ADMIN,
    "peer": {**ADMIN, "regions": {"ops": ["*"], "other": ["*"]}},
    "web": {"scopes": ["infer"], "models": ["m"], "regions": {"ops": ["web-*"], "peer": ["*"]}},
    "team": {**ADMIN, "models": ["m"]},
}


@pytest.fixture(scope="module")
def models(module_repository):
    module_repository.add("m", add_constant(1), "instance_group { kind: KIND_CPU }")
    return module_repository


@pytest.fixture(scope="module")
def gpus(tmp_path_factory):
    return StandInGpus(tmp_path_factory.mktemp("gpus"))


@pytest.fixture(scope="module")
def server(module_start, models, gpus, tmp_path_factory):
    path = keys.write(tmp_path_factory.mktemp("keys") / "keys.toml", **KEYS)
    return module_start("serve", models, *FLAGS, "--api-keys", path, env=gpus.driver)


@pytest.fixture
def system_memory():
    """Makes objects of 32 zero bytes."""
    paths = []

    def make():
        paths.append(path := Path("/dev/shm") / f"infermux-test-{uuid.uuid4().hex}")
        path.write_bytes(bytes(32))
        return types.SimpleNamespace(where=[path.name], path=path, last=lambda: np.fromfile(path, "f4")[-1])

    yield make
    for path in paths:
        path.unlink()


def cuda_memory():
    region = StandInRegion(32)
    region.write(np.zeros(8, "f4"))
    return types.SimpleNamespace(where=[region.handle, 0], last=lambda: region.read("f4", [8])[-1])


class Regions:
    """One kind of region, through one official client. Each call names the key that makes it."""

    def __init__(self, server, protocol, kind):
        self.protocol, self.kind = protocol, kind
        self.client = server.http_client() if protocol is tritonclient.http else server.grpc_client()
        self.denied = 403 if protocol is tritonclient.http else "PERMISSION_DENIED"

    def _call(self, method, key, *args):
        return getattr(self.client, method.format(f"{self.kind}_shared_memory"))(*args, headers=bearer(key))

    def register(self, key, name, memory):
        self._call("register_{}", key, name, *memory.where, 32)

    def unregister(self, key, name=""):
        self._call("unregister_{}", key, name)

    def names(self, key, name=""):
        status = self._call("get_{}_status", key, name)
        return sorted([it["name"] for it in status] if isinstance(status, list) else status.regions)

    def use(self, key, source, target):
        x, y = self.protocol.InferInput("x", [1, 4], "FP32"), self.protocol.InferRequestedOutput("y")
        x.set_shared_memory(source, 16) if source else x.set_data_from_numpy(np.zeros((1, 4), "f4"))
        if target:
            y.set_shared_memory(target, 16, 16)
        self.client.infer("m", [x], outputs=[y], headers=bearer(key))


@pytest.fixture(params=["system", "cuda"])
def kind(request):
    return request.param


@pytest.fixture
def make(kind, system_memory):
    return system_memory if kind == "system" else cuda_memory


@pytest.fixture(params=[tritonclient.http, tritonclient.grpc], ids=["http", "grpc"])
def regions(request, server, kind):
    regions = Regions(server, request.param, kind)
    yield regions
    for key in ("ops", "other", "peer"):
        regions.unregister(key)
    regions.client.close()


def test_another_key_can_neither_use_nor_see_nor_unregister_a_region(regions, make):
    regions.register("ops", "r", memory := make())
    for key in ("other", "web", "team"):
        for places in (("r", None), (None, "r")):
            with refused("", "Unable to find"):
                regions.use(key, *places)
    with refused("", "Unable to find"):
        regions.names("other", "r")
    assert regions.names("other") == [] and memory.last() == 0
    regions.unregister("other", "r")
    regions.unregister("other")
    regions.use("ops", "r", "r")
    assert memory.last() == 1
    with refused(regions.denied, "limited to some models"):
        regions.register("team", "r", make())


def test_each_key_has_its_own_names(regions, make):
    regions.register("ops", "r", ours := make())
    regions.register("other", "r", theirs := make())
    regions.use("other", None, "r")
    assert (ours.last(), theirs.last()) == (0, 1)
    with refused("", "both share a region named 'r'"):
        regions.use("peer", None, "r")


def test_the_key_file_shares_regions_by_owner_and_name(regions, make):
    regions.register("ops", "web-1", memory := make())
    regions.register("ops", "private", make())
    regions.register("other", "web-2", make())
    regions.use("web", "web-1", "web-1")
    assert memory.last() == 1
    for name in ("private", "web-2"):
        with refused("", "Unable to find"):
            regions.use("web", name, None)
    assert regions.names("peer") == ["private", "web-1", "web-2"]
    with refused("", "already in manager"):
        regions.register("peer", "web-1", make())
    regions.unregister("peer", "private")
    assert regions.names("ops") == ["web-1"]


def test_a_second_name_opens_the_memory_to_nobody_new(regions, make):
    regions.register("ops", "r", memory := make())
    with refused(regions.denied, "registered by another API key"):
        regions.register("other", "second", memory)
    regions.register("peer", "second", memory)
    regions.register("ops", "third", memory)
    with refused(regions.denied, "not shared with yours"):
        regions.use("web", "second", None)
    regions.use("peer", None, "second")
    assert memory.last() == 1


def test_another_spelling_or_a_link_is_the_same_memory(server, system_memory):
    regions, memory, link = Regions(server, tritonclient.grpc, "system"), system_memory(), system_memory()
    link.path.unlink()
    os.link(memory.path, link.path)
    regions.register("ops", "r", memory)
    for name in (f"/{memory.path.name}", link.path.name):
        with refused(regions.denied, "registered by another API key"):
            regions.register("other", "r", types.SimpleNamespace(where=[name]))
    regions.unregister("ops")
    regions.register("other", "r", link)
    regions.unregister("other")


def test_ownership_outlives_a_new_secret_and_sharing_follows_the_file(start, models, system_memory, tmp_path):
    path = keys.write(tmp_path / "keys.toml", ops=ADMIN, peer=KEYS["peer"])
    server = start("serve", models, *FLAGS, "--api-keys", path)
    assert server.log.count('`regions` of "other", which is no key') == 1
    regions = Regions(server, tritonclient.http, "system")
    regions.register("ops", "r", memory := system_memory())
    regions.register("peer", "second", memory)

    keys.write(path, ops={**ADMIN, "secret": keys.secret("renewed")}, peer=ADMIN)
    wait_until(lambda: server.get("/v2", headers=bearer("renewed")).ok)
    for name, words in (("r", "Unable to find"), ("second", "not shared with yours")):
        with refused("", words):
            regions.use("peer", None, name)
    regions.use("renewed", None, "r")
    assert memory.last() == 1
