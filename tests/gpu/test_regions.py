"""CUDA shared memory."""

import base64

import numpy as np
import pytest
import tritonclient.grpc

from gpu.models import rows
from harness.inference import refused


def in_regions(protocol, source, target, datatype="FP32", shape=(2, 4)):
    x, y = protocol.InferInput("x", list(shape), datatype), protocol.InferRequestedOutput("y")
    x.set_shared_memory(*source)
    y.set_shared_memory(*target)
    return {"inputs": [x], "outputs": [y]}


def code(protocol, name="INVALID_ARGUMENT", status=400):
    return name if protocol is tritonclient.grpc else status


@pytest.mark.parametrize(
    ("model", "result"),
    [
        ("add", rows(2) + 1),
        ("on_device", rows(2) + 12),
        ("add_on_cpu", rows(2) + 100),
        ("double", rows(2) * 2),
        ("mixed", rows(2) * 2 + 113),
    ],
)
@pytest.mark.parametrize("offset", [0, 12])
def test_every_kind_of_model_reads_and_writes_at_the_offsets(
    machine, client, protocol, model, result, offset
):
    region, before = machine.region(256), np.full(64, -1, np.float32)
    before[offset // 4 :][:8] = rows(2).ravel()
    region.write(before)
    client.register_cuda_shared_memory("r", region.handle, 0, 256)
    client.infer(model, **in_regions(protocol, ("r", 32, offset), ("r", 40, 100)))
    before[25:33] = result.ravel()
    np.testing.assert_array_equal(region.read(np.float32, [64]), before)


def test_the_cache_keeps_what_was_in_the_region_then(machine, client, protocol):
    source, target = machine.region(32), machine.region(32)
    client.register_cuda_shared_memory("in", source.handle, 0, 32)
    client.register_cuda_shared_memory("out", target.handle, 0, 32)
    for x in rows(2), rows(2) + 5, rows(2):
        source.write(x)
        client.infer("cached", **in_regions(protocol, ("in", 32), ("out", 32)))
        np.testing.assert_array_equal(target.read(np.float32, [2, 4]), x + 1)


def test_strings_and_booleans_are_checked(machine, client, protocol):
    region, word = machine.region(64), np.frombuffer(b"\2\0\0\0hi", np.uint8)
    client.register_cuda_shared_memory("r", region.handle, 0, 64)
    region.write(word)
    client.infer("strings", **in_regions(protocol, ("r", 6), ("r", 6, 6), "BYTES", (1, 1)))
    assert region.read(np.uint8, [12]).tobytes() == word.tobytes() * 2
    with refused(code(protocol), "a BOOL is the byte 0 or 1, but 2 came"):
        client.infer("negate", **in_regions(protocol, ("r", 2), ("r", 2, 8), "BOOL", (1, 2)))


def test_regions_are_listed_and_removed_by_kind(machine, client, protocol):
    region, server = machine.region(64), machine.server
    client.register_cuda_shared_memory("a", region.handle, 0, 64)
    client.register_cuda_shared_memory("b", region.handle, 0, 16)
    with refused(code(protocol, "ALREADY_EXISTS"), "already in manager"):
        client.register_cuda_shared_memory("a", region.handle, 0, 64)
    client.unregister_system_shared_memory()
    client.unregister_cuda_shared_memory("a")
    assert server.get("/v2/cudasharedmemory/status").json() == [
        {"name": "b", "device_id": 0, "byte_size": 16}
    ]
    assert server.get("/v2/systemsharedmemory/status").json() == []
    with server.grpc_client() as other:
        assert other.get_cuda_shared_memory_status("b").regions["b"].byte_size == 16
    with refused(code(protocol, "NOT_FOUND", 404), "Unable to find cuda shared memory region: 'a'"):
        client.get_cuda_shared_memory_status("a")


def test_what_does_not_fit_is_refused(machine, client, protocol):
    region, invalid = machine.region(64), code(protocol)
    for handle, gpu, size, fragment in [
        (region.handle, 0, 1 << 40, "out of bounds of the allocation"),
        (region.handle, 99, 64, "gpu id 99"),
        (base64.b64encode(b"short"), 0, 64, "has 64 bytes, but 5 came"),
        (base64.b64encode(bytes(64)), 0, 64, "could not open the IPC handle"),
    ]:
        with refused(invalid, fragment):
            client.register_cuda_shared_memory("r", handle, gpu, size)
    client.register_cuda_shared_memory("r", region.handle, 0, 64)
    with refused(invalid, "out of bounds of its 64"):
        client.infer("add", **in_regions(protocol, ("r", 32, 33), ("r", 32)))
    with refused(invalid, "should be at least 32 bytes"):
        client.infer("add", **in_regions(protocol, ("r", 32), ("r", 31, 32)))


@pytest.mark.parametrize(
    ("body", "fragment"),
    [
        ({"device_id": 0, "byte_size": 8}, "raw_handle"),
        ({"raw_handle": {"b64": "?"}, "device_id": 0, "byte_size": 8}, "not base64"),
        ({"raw_handle": {"b64": ""}, "device_id": -1, "byte_size": 8}, "device_id"),
        ({"raw_handle": {"b64": ""}, "device_id": 0}, "byte_size"),
    ],
)
def test_a_malformed_registration_names_its_field(machine, body, fragment):
    answer = machine.server.post("/v2/cudasharedmemory/region/r/register", json=body)
    assert (answer.status_code, fragment in answer.text) == (400, True), answer.text
