"""What it costs to be on a network: idle connections, and keys and traces on every request."""

import contextlib
import http.client
import http.server
import resource
import secrets
import threading
import time
from collections.abc import Callable
from dataclasses import replace

from bench import http2, tiny
from bench.figures import Figure, speedup
from bench.process import HOST, BenchError, Server
from bench.rig import Rig, Row

IDLE_CONNECTIONS = 10_000
PATH = "/v2/models/tiny/infer"

Connection = http.client.HTTPConnection | http2.Connection


def _used_http1(server: Server) -> tuple[Connection, bytes]:
    connection = http.client.HTTPConnection(server.address, timeout=60)
    connection.request("POST", PATH, tiny.body())
    return connection, connection.getresponse().read()


def _used_http2(server: Server) -> tuple[Connection, bytes]:
    connection = http2.Connection(server.ports.http)
    connection.request(PATH, tiny.body())
    return connection, connection.answer()


def _idle(rig: Rig, name: str, connect: Callable[[Server], tuple[Connection, bytes]]) -> list[Figure]:
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    repository = tiny.write_model(rig.folder / name.replace("/", ""), "tiny", model=tiny.ADD_ONE)
    crowded, quiet = (rig.infermux("serve", repository, tiny.EMBEDDED) for _ in range(2))
    tiny.load(crowded, ["tiny"], 1).verify()
    before = crowded.resident_megabytes()
    with contextlib.ExitStack() as connections:
        for _ in range(IDLE_CONNECTIONS):
            connection, answer = connect(crowded)
            connections.callback(connection.close)
            if not tiny.adds(1)(answer):
                raise BenchError(f"wrong answer: {answer[:500]!r}")
        time.sleep(1)
        megabytes = crowded.resident_megabytes() - before
        loads = {"infermux": tiny.load(crowded, ["tiny"], 1), "none": tiny.load(quiet, ["tiny"], 1)}
        rates = rig.race_at_once(loads)
    return [
        Figure(f"Memory for 10,000 idle {name} connections", "MB", megabytes, at_most=200),
        speedup(f"Tiny model beside 10,000 idle {name} connections", rates, "none", 0.95),
    ]


def idle_connections(rig: Rig) -> list[Figure]:
    """Each connection has served one request."""
    return [*_idle(rig, "HTTP/1", _used_http1), *_idle(rig, "HTTP/2", _used_http2)]


class _Discard(http.server.BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        self.rfile.read(int(self.headers["Content-Length"]))
        self.send_response_only(200)
        self.send_header("Content-Length", "0")
        self.end_headers()
        assert isinstance(self.server, _Collector)
        self.server.has_spans.set()


class _Collector(http.server.HTTPServer):
    """Takes OTLP over HTTP, and keeps nothing."""

    def __init__(self) -> None:
        super().__init__((HOST, 0), _Discard)
        self.has_spans = threading.Event()
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def server_close(self) -> None:
        self.shutdown()
        super().server_close()


def keys_and_traces(rig: Rig) -> list[Figure]:
    """The key is of the costliest kind, with models and a rate. Both servers are sent it."""
    repository = tiny.write_model(rig.folder / "models", "tiny", model=tiny.ADD_ONE)
    secret, keys = secrets.token_hex(32), rig.folder / "keys.toml"
    keys.write_text(f'[keys.a]\nsecret = "{secret}"\nscopes = ["infer"]\nmodels = ["tiny"]\nrate = 5000000\n')
    headers = {"Content-Type": "application/json", "Authorization": f"Bearer {secret}"}
    collector = rig.servers.enter_context(_Collector())
    tracing = [f"--otlp-endpoint=http://{HOST}:{collector.server_port}", "--trace-sample-rate=0.01"]
    flags = {"infermux": [f"--api-keys={keys}", *tracing], "neither": []}
    servers = {name: rig.infermux("serve", repository, tiny.EMBEDDED, *own) for name, own in flags.items()}
    rates = rig.race_at_once(
        {name: replace(tiny.load(it, ["tiny"], 1), headers=headers) for name, it in servers.items()}
    )
    if not collector.has_spans.wait(15):
        raise BenchError("no spans reached the collector")
    return [speedup("Tiny model with keys checked and 1% traced", rates, "neither", 0.95)]


ROWS = [Row("idle-connections", idle_connections), Row("keys-and-traces", keys_and_traces)]
