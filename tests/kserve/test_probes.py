"""What the health calls of KServe's own clients, and of gRPC's, read."""

import subprocess

import grpc
import pytest
from tritonclient.grpc import service_pb2

from harness.graphs import add_constant

KSERVE = "inference.GRPCInferenceService"


def test_serve_answers_kserves_health_calls_with_bodies(start, repository):
    repository.add("add", add_constant(1))
    repository.add("broken", b"junk")
    server = start("serve", repository)
    assert server.get("/v2/health/live").json() == {"live": True}
    assert server.get("/v2/health/ready").json() == {"ready": True}
    assert server.get("/").json()["status"] == "alive"
    for name, is_ready in [("add", True), ("broken", False)]:
        status = server.get(f"/v1/models/{name}").json()
        assert (status["name"], status["ready"]) == (name, is_ready) and status["model_version_status"]


def test_tritonserver_answers_them_with_none(server):
    assert [server.get(f"/v2/health/{probe}").content for probe in ("live", "ready")] == [b"", b""]


@pytest.mark.parametrize("compression", [grpc.Compression.Gzip, grpc.Compression.Deflate])
def test_the_health_service_takes_compressed_messages(start, repository, compression):
    # gRPC compresses only what gets smaller. This request has the same one field as a health check.
    name = "m" * 200
    repository.add(name, add_constant(1))
    request = service_pb2.ModelReadyRequest(name=name).SerializeToString()
    with grpc.insecure_channel(start("serve", repository).grpc_address, compression=compression) as channel:
        assert channel.unary_unary("/grpc.health.v1.Health/Check")(request) == b"\x08\x01"


@pytest.mark.parametrize(
    "method", [f"{KSERVE}/ServerLive", f"{KSERVE}/ModelMetadata", "grpc.health.v1.Health/Check"]
)
def test_grpc_answers_and_errors_list_the_compressions_that_are_taken(server, method):
    command = ["curl", "-s", "--http2-prior-knowledge", "-D-", "-o/dev/null", "--data-binary", "@-"]
    command += ["-H", "content-type: application/grpc", f"http://{server.grpc_address}/{method}"]
    answer = subprocess.run(command, input=bytes(5), capture_output=True)
    assert b"grpc-accept-encoding: identity,deflate,gzip" in answer.stdout
