"""TLS on every listener of every command, and certificates that change under a running server."""

import http.client
import itertools
import json
import ssl

import pytest
import trustme

from harness import run, wait_until
from harness.graphs import add_constant

ENGINE = "--onnx-engine=embedded"


class Identity:
    """An authority, and a certificate from it that suits both a server and a client."""

    def __init__(self):
        self.authority = trustme.CA()
        self.leaf = self.authority.issue_cert("127.0.0.1")
        self.files = {
            "tls.crt": self.leaf.cert_chain_pems[0].bytes(),
            "tls.key": self.leaf.private_key_pem.bytes(),
            "ca.crt": self.authority.cert_pem.bytes(),
        }


OLD, NEW = Identity(), Identity()


class Secret:
    """A folder that changes as the kubelet changes a mounted Secret."""

    def __init__(self, path, files):
        self.path, self.numbers = path, itertools.count()
        path.mkdir()
        self.swap(files)
        for name in files:
            (path / name).symlink_to(f"..data/{name}")

    def swap(self, files):
        folder = self.path / f"..{next(self.numbers)}"
        folder.mkdir()
        for name, content in files.items():
            (folder / name).write_bytes(content)
        (self.path / "..new").symlink_to(folder.name)
        (self.path / "..new").replace(self.path / "..data")

    def flags(self, cert="--tls-cert", key="--tls-key", authority="--tls-client-ca"):
        return [
            f"{flag}={self.path / name}" for flag, name in zip((cert, key, authority), OLD.files, strict=True)
        ]


def connect(port, trusted, shown=None):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    trusted.authority.configure_trust(context)
    if shown:
        shown.leaf.configure_cert(context)
    return http.client.HTTPSConnection("127.0.0.1", port, context=context, timeout=10)


def answers(connection):
    try:
        connection.request("GET", "/_infermux/live")
        response = connection.getresponse()
        response.read()
        # A gRPC port with TLS of its own does not offer the route.
        return response.status in (200, 404)
    except (OSError, http.client.HTTPException):
        connection.close()
        return False


@pytest.fixture(scope="module")
def models(module_repository):
    module_repository.add("m", add_constant(1))
    return module_repository


@pytest.fixture
def secret(tmp_path):
    return Secret(tmp_path / "secret", OLD.files)


def test_every_listener_of_every_command_is_mutual_and_follows_its_files(start, models, secret, tmp_path):
    def ssl_config(identity):
        fields = zip(("server_cert", "server_key", "custom_ca"), identity.files.values(), strict=True)
        lines = [f"{name}: {json.dumps(text.decode())}" for name, text in fields]
        (tmp_path / "ssl").write_text("\n".join([*lines, "client_verify: true"]))

    ssl_config(OLD)
    (tmp_path / "service.py").write_text(
        "import infermux\n@infermux.service\nclass S:\n  @infermux.api\n  def f(self) -> int: return 1"
    )
    ours = [*secret.flags(), "--tls-metrics", ENGINE]
    tritons = [
        "--grpc-use-ssl-mutual=1",
        *secret.flags("--grpc-server-cert", "--grpc-server-key", "--grpc-root-cert"),
    ]
    bentomls = ["--ssl-cert-reqs=2", *secret.flags("--ssl-certfile", "--ssl-keyfile", "--ssl-ca-certs")]
    commands = [
        ["serve", models, *ours],
        ["tritonserver", "--model-repository", models, *tritons, *ours],
        [
            "tensorflow_model_server",
            f"--model_base_path={models / 'm'}",
            f"--ssl_config_file={tmp_path}/ssl",
            *ours,
        ],
        ["bentoml", "serve", "service:S", *bentomls],
    ]
    servers = [start(*command, cwd=tmp_path, wait=None) for command in commands]
    ports = {port for it in servers for port in (it.http_port, it.grpc_port, it.metrics_port)}
    assert len(ports) == 9
    kept = [connect(port, OLD, OLD) for port in ports]
    for connection in kept:
        wait_until(lambda connection=connection: answers(connection), 60)
        assert not answers(connect(connection.port, OLD))
        assert not answers(connect(connection.port, OLD, NEW))
        assert not answers(http.client.HTTPConnection("127.0.0.1", connection.port, timeout=10))

    secret.swap(NEW.files)
    ssl_config(NEW)
    for port in ports:
        wait_until(lambda port=port: answers(connect(port, NEW, NEW)))
        assert not answers(connect(port, NEW, OLD))
    assert all(answers(connection) for connection in kept)


def test_a_bad_change_is_logged_and_the_old_certificate_stays(start, models, secret):
    server = start("serve", models, *secret.flags()[:2], ENGINE, wait=None)
    wait_until(lambda: answers(connect(server.http_port, OLD)))
    assert server.session.get(server.metrics_url).ok
    secret.swap({**NEW.files, "tls.key": OLD.files["tls.key"]})
    server.wait_for_log(f"{secret.path}/tls.key: it is not the key of")
    assert answers(connect(server.http_port, OLD))
    secret.swap({name: b"\xef\xbb\xbf" + text.replace(b"\n", b"\r\n") for name, text in NEW.files.items()})
    wait_until(lambda: answers(connect(server.http_port, NEW)))


def test_grpc_is_not_offered_on_a_port_with_weaker_tls(start, models, secret):
    tritons = secret.flags("--grpc-server-cert", "--grpc-server-key", "--grpc-root-cert")
    flags = ["--grpc-use-ssl-mutual=1", *tritons, *secret.flags()[:2], ENGINE]
    connection = connect(
        start("tritonserver", "--model-repository", models, *flags, wait=None).http_port, OLD
    )
    wait_until(lambda: answers(connection))
    path = "/inference.GRPCInferenceService/ServerLive"
    connection.request("POST", path, bytes(5), {"content-type": "application/grpc"})
    assert "not%20served" in connection.getresponse().headers["grpc-message"]


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("tls.crt", b"", "no PEM certificate"),
        ("tls.crt", OLD.files["tls.crt"][:200], "has no end"),
        ("tls.crt", b"-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----\n", "certificate"),
        ("tls.key", OLD.files["tls.key"].replace(b"\n", b" "), "PEM"),
        ("tls.key", NEW.files["tls.key"], "not the key of"),
        ("tls.key", None, "No such file"),
        ("ca.crt", OLD.files["tls.key"], "no PEM certificate"),
        ("ca.crt", bytes((16 << 20) + 1), "16 MiB"),
    ],
    ids=itertools.count(),
)
def test_a_bad_file_stops_the_start_with_its_name_and_the_cause(models, secret, name, content, cause):
    secret.swap({key: text for key, text in {**OLD.files, name: content}.items() if text is not None})
    ended = run("serve", models, *secret.flags(), timeout=20)
    assert ended.returncode == 1
    assert f"{secret.path / name}: " in ended.stderr and cause in ended.stderr
    assert len(ended.stderr) < 600 and OLD.files["tls.key"].split(b"\n")[1].decode() not in ended.stderr
