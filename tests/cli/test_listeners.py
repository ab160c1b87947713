"""Which protocols each port speaks, and how connections are guarded."""

import resource
import socket
import subprocess
import time

import pytest
import requests
import tritonclient.grpc

from harness import wait_until
from harness.graphs import add_constant
from harness.inference import refused

ENGINE = "--onnx-engine=embedded"


@pytest.fixture(scope="module")
def models(module_repository):
    module_repository.add("m", add_constant(1))
    return module_repository


@pytest.fixture(scope="module")
def keys(tmp_path_factory):
    """An authority, with a certificate for the server and one for a client."""
    folder = tmp_path_factory.mktemp("keys")
    signed = "-CA ca.pem -CAkey ca.key -addext basicConstraints=CA:FALSE -addext subjectAltName=IP:127.0.0.1"
    for name, more in (("ca", ""), ("server", signed), ("client", signed)):
        command = (
            "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 "
            f"-subj /CN={name} -keyout {name}.key -out {name}.pem {more}"
        )
        subprocess.run(command.split(), cwd=folder, check=True, capture_output=True)
    return folder


def curl(*args):
    """The HTTP version and status."""
    command = ["curl", "-s", "--noproxy", "*", "-o", "/dev/null", "-w", "%{http_version} %{http_code}", *args]
    return subprocess.run(command, capture_output=True, text=True, check=False, timeout=30).stdout


def is_live(address, **options):
    with tritonclient.grpc.InferenceServerClient(address, **options) as client:
        return client.is_server_live(client_timeout=10)


def test_each_inference_port_speaks_everything_and_the_metrics_port_does_not(start, models):
    server = start("serve", models, ENGINE)
    for address in (server.address, server.grpc_address):
        assert is_live(address)
        for path in ("/v2/models/m", "/v1/models/m", "/metrics", "/_infermux/metrics", "/"):
            assert curl(f"http://{address}{path}") == "1.1 200"
        assert curl("--http2-prior-knowledge", f"http://{address}/v2/models/m") == "2 200"
    assert curl(server.metrics_url) == "1.1 200"
    assert curl(f"http://127.0.0.1:{server.metrics_port}/v2/models/m") == "1.1 404"
    with refused("UNIMPLEMENTED", "not served"):
        is_live(f"127.0.0.1:{server.metrics_port}")


def test_what_is_turned_off_is_off_on_every_port(start, models):
    server = start(
        "tritonserver", "--model-repository", models, "--allow-grpc=false", "--allow-metrics=0", ENGINE
    )
    with refused("UNIMPLEMENTED", "not served"):
        is_live(server.address)
    assert server.get("/metrics").status_code == 404
    assert curl(f"http://{server.grpc_address}/") == curl(server.metrics_url) == "0 000"

    server = start("serve", models, "--no-http", ENGINE, wait=None)
    server.wait_for_log("MODEL")
    assert is_live(server.grpc_address)
    assert curl(f"http://{server.grpc_address}/v2/health/live") == "1.1 404"


def test_a_unix_socket_serves_everything_and_is_removed(start, models, tmp_path):
    path = tmp_path / "s"
    with socket.socket(socket.AF_UNIX) as leftover:
        leftover.bind(str(path))
    server = start("serve", models, "--unix-socket", path, ENGINE, wait=None)
    server.wait_for_log("Try it")
    assert is_live(f"unix:{path}")
    assert curl("--unix-socket", path, "http://localhost/v2/models/m") == "1.1 200"
    assert server.stop() == 0
    assert not path.exists()


def test_tls_serves_both_protocols(start, models, keys):
    tls = ("--tls-cert", keys / "server.pem", "--tls-key", keys / "server.key")
    server = start("serve", models, *tls, ENGINE, wait=None)
    server.wait_for_log(f"https://{server.address}")
    url = f"https://{server.address}/v2/models/m"
    assert curl("--cacert", keys / "ca.pem", url) == "2 200"
    assert curl("--cacert", keys / "ca.pem", "--http1.1", url) == "1.1 200"
    assert is_live(server.grpc_address, ssl=True, root_certificates=keys / "ca.pem")
    assert curl(f"{server.url}/v2/models/m") == "0 000"


def test_mutual_tls_admits_only_clients_with_a_certificate(start, models, keys):
    files = {"server-cert": "server.pem", "server-key": "server.key", "root-cert": "ca.pem"}
    flags = [f"--grpc-{flag}={keys / name}" for flag, name in files.items()]
    server = start("tritonserver", "--model-repository", models, "--grpc-use-ssl-mutual=1", *flags, ENGINE)
    trusting = {"ssl": True, "root_certificates": keys / "ca.pem"}
    assert is_live(
        server.grpc_address,
        **trusting,
        private_key=keys / "client.key",
        certificate_chain=keys / "client.pem",
    )
    with refused("UNAVAILABLE", ""):
        is_live(server.grpc_address, **trusting)
    with refused("UNIMPLEMENTED", "not served"):
        is_live(server.address)


def test_tritons_restrictions_guard_the_other_apis(start, models):
    restriction = "--http-restricted-api=inference,model-repository:key=secret"
    server = start("tritonserver", "--model-repository", models, restriction, ENGINE)
    body = {"instances": [[0, 0, 0, 0]]}
    assert server.post("/v1/models/m:predict", json=body).status_code == 403
    assert server.post("/v1/models/m:predict", json=body, headers={"key": "secret"}).ok
    assert server.get("/_infermux/models").status_code == 403
    with refused("UNIMPLEMENTED", "not served"):
        is_live(server.address)


def test_old_grpc_connections_are_replaced_without_a_failed_call(start, models):
    server = start("tritonserver", "--model-repository", models, "--grpc-max-connection-age=100", ENGINE)
    with socket.create_connection(("127.0.0.1", server.grpc_port), timeout=10) as idle:
        assert idle.recv(1) == b""
    client, end = server.grpc_client(), time.monotonic() + 0.5
    while time.monotonic() < end:
        assert client.is_server_live()


def test_slow_headers_and_a_shortage_of_descriptors_pass(start, models):
    server = start("serve", models, "--idle-timeout-secs=0.5", ENGINE)
    address = ("127.0.0.1", server.http_port)
    with socket.create_connection(address, timeout=10) as slow:
        slow.sendall(b"GET /v2 HTTP/1.1\r\nHost:")
        assert slow.recv(1) == b""

    resource.prlimit(server.pid, resource.RLIMIT_NOFILE, (32, 32))
    crowd = [socket.create_connection(address) for _ in range(40)]
    server.wait_for_log("cannot accept connections")
    for connection in crowd:
        connection.close()
    wait_until(lambda: requests.get(f"{server.url}/v2/models/m/ready", timeout=10).ok)
