"""A server without keys refuses other sites' origins and host names, under every command and protocol."""

import socket
import ssl
import subprocess

import grpc
import pytest
import trustme
from security import keys

from harness import run
from harness.graphs import add_constant

ENGINE = "--onnx-engine=embedded"
SITE = "https://site.test"
PREDICT, ROWS = "/v1/models/m:predict", {"instances": [[0] * 4]}
PATHS = ["/", "/v2", "/v2/health/live", "/v1/models/m", "/metrics", "/_infermux/models", "/livez", "/nowhere"]
SERVICE = """
import infermux

@infermux.service(http={"cors": {"enabled": True, "access_control_allow_origins": ["https://app.test"]}})
class Echo:
    @infermux.api
    def one(self) -> int:
        return 1
"""


@pytest.fixture(scope="module")
def models(module_repository):
    module_repository.add("m", add_constant(1))
    return module_repository


@pytest.fixture(scope="module")
def servers(module_start, models, tmp_path_factory):
    folder, allowed = tmp_path_factory.mktemp("service"), "--allow-host=proxy.test,*.team.test"
    (folder / "service.py").write_text(SERVICE)
    tensorflow = ["--model_name=m", f"--model_base_path={models}/m", "--rest_api_enable_cors_support"]
    return {
        "serve": module_start("serve", models, ENGINE, allowed),
        "triton": module_start("tritonserver", "--model-repository", models, ENGINE, allowed),
        "tensorflow": module_start("tensorflow_model_server", *tensorflow, ENGINE, allowed),
        "bentoml": module_start("bentoml", "serve", "service:Echo", allowed, cwd=folder),
    }


@pytest.fixture(params=["serve", "triton", "tensorflow", "bentoml"])
def server(request, servers):
    return servers[request.param]


def ports(server):
    return {server.http_port, server.grpc_port, server.metrics_port}


def over_http2(port, header):
    command = ["curl", "-s", "--noproxy", "*", "--http2-prior-knowledge", "-o", "/dev/null"]
    command += ["-w", "%{http_code}", "-H", header, f"http://127.0.0.1:{port}/_infermux/live"]
    return int(subprocess.run(command, capture_output=True, check=True, timeout=30).stdout)


def over_grpc(address, authority=None, origin=None):
    options = [("grpc.enable_http_proxy", 0), *([("grpc.default_authority", authority)] if authority else [])]
    with grpc.insecure_channel(address, options) as channel:
        call = channel.unary_unary("/inference.GRPCInferenceService/ServerLive")
        try:
            call(b"", timeout=30, metadata=[("origin", origin)] if origin else [])
        except grpc.RpcError as error:
            return f"{error.code().name}: {error.details()}"
    return "OK"


@pytest.mark.parametrize(
    ("header", "value", "flag"),
    [
        ("origin", SITE, "--cors-origin"),
        ("origin", "null", "--cors-origin"),
        ("sec-fetch-site", "cross-site", "--cors-origin"),
        ("host", "site.test:8000", "--allow-host"),
        ("host", "localhost.site.test", "--allow-host"),
    ],
)
def test_every_route_and_port_refuses_and_names_the_flag(server, servers, header, value, flag):
    for port in ports(server):
        for path in PATHS:
            if server is servers["tensorflow"] and path.startswith("/v1") and header != "host":
                continue  # Its CORS setting admits every origin.
            answer = server.session.get(f"http://127.0.0.1:{port}{path}", headers={header: value}, timeout=30)
            assert answer.status_code == 403 and flag in answer.json()["error"], (port, path)
        assert over_http2(port, f"{header}: {value}") == 403


def test_grpc_is_refused_alike(server):
    assert over_grpc(server.grpc_address) == "OK"
    for flag, foreign in (("--allow-host", {"authority": "site.test"}), ("--cors-origin", {"origin": SITE})):
        refusal = over_grpc(server.grpc_address, **foreign)
        assert refusal.startswith("PERMISSION_DENIED") and flag in refusal


def test_addresses_and_the_machines_and_listed_names_are_answered(server):
    for name in ("localhost", "[::1]", "10.1.2.3", socket.gethostname(), "Proxy.Test", "a.team.test"):
        host = f"{name}:{server.http_port}"
        assert server.get("/v2", headers={"host": host, "origin": f"http://{host}"}).ok, name
        assert over_grpc(server.grpc_address, authority=host) == "OK", name


def test_a_link_and_a_page_behind_a_proxy_that_rewrites_host_are_answered(servers):
    link = {"sec-fetch-site": "cross-site", "sec-fetch-dest": "document"}
    assert servers["serve"].get("/", headers=link).ok
    page = {"origin": "https://models.test", "sec-fetch-site": "same-origin"}
    assert servers["serve"].post(PREDICT, json=ROWS, headers=page).ok


def test_a_cors_setting_admits_to_its_own_routes_alone(servers):
    for command, path, body in (("tensorflow", PREDICT, ROWS), ("bentoml", "/one", {})):
        server, page = servers[command], {"origin": "https://app.test"}
        assert server.post(path, json=body, headers=page).ok
        assert server.post(path, json=body, headers={**page, "host": "site.test"}).status_code == 403
        for other in ("/v2/repository/index", "/v2/logging"):
            assert server.post(other, headers=page).status_code == 403
        assert "--cors-origin" in over_grpc(server.grpc_address, **page)
    assert servers["bentoml"].post("/one", json={}, headers={"origin": SITE}).status_code == 403


def test_a_listener_on_every_address_takes_any_name_from_a_proxy_on_its_machine(start, models):
    server = start("serve", models, ENGINE, "--allow-host=proxy.test", host="0.0.0.0")
    name, browser = {"host": "models.team.svc:8000"}, {"accept-language": "en"}
    assert server.get("/v2", headers=name).ok and server.post(PREDICT, json=ROWS, headers=name | browser).ok
    assert over_grpc(server.grpc_address, authority=name["host"]) == "OK"
    assert server.get("/v2", headers=name | browser | {"sec-fetch-mode": "cors"}).ok
    assert server.get("/v2", headers=browser | {"host": "proxy.test"}).ok
    assert "--allow-host" in server.get("/v2", headers=name | browser).json()["error"]


def test_a_unix_socket_takes_any_name(start, models, tmp_path):
    start("serve", models, ENGINE, "--unix-socket", tmp_path / "s", wait=None).wait_for_log("listening")
    assert over_grpc(f"unix:{tmp_path}/s") == over_grpc(f"unix:{tmp_path}/s", "site.test") == "OK"


def test_tls_takes_the_name_that_the_client_checked_the_certificate_for(start, models, tmp_path):
    authority, pem, context = trustme.CA(), tmp_path / "tls.pem", ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    authority.issue_cert("models.test").private_key_and_cert_chain_pem.write_to_path(pem)
    authority.configure_trust(context)
    server = start("serve", models, ENGINE, "--tls-cert", pem, "--tls-key", pem, wait=None)
    server.wait_for_log("listening")
    for host, status in ((b"models.test:1", b"200"), (b"site.test", b"403")):
        plain = socket.create_connection(("127.0.0.1", server.http_port), timeout=30)
        with context.wrap_socket(plain, server_hostname="models.test") as connection:
            connection.sendall(b"GET /v2 HTTP/1.1\r\nHost: %s\r\n\r\n" % host)
            assert connection.recv(4096).split()[1] == status


def test_with_keys_any_name_and_origin_is_taken(start, models, tmp_path):
    path = keys.write(tmp_path / "keys.toml", web={"scopes": ["infer"]})
    server = start("serve", models, ENGINE, "--api-keys", path, "--allow-host=proxy.test")
    foreign = {"host": "site.test", "origin": SITE}
    assert server.post(PREDICT, json=ROWS, headers=foreign).status_code == 401
    assert server.post(PREDICT, json=ROWS, headers=foreign | keys.bearer("web")).ok
    assert "--allow-host has no effect" in server.log


def test_a_url_is_no_host_name(models):
    assert "no scheme or path" in run("serve", models, "--allow-host=https://proxy.test").stderr
