"""An OTLP receiver on loopback, over HTTP or gRPC, built on OpenTelemetry's own protocol package."""

import http.server
import ssl
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import grpc
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2 as messages
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2_grpc as services

from harness import wait_until
from harness.loopback import LoopbackServer


@dataclass
class Span:
    name: str
    trace: str
    id: str
    parent: str
    attributes: dict
    resource: dict
    raw: object


def _values(pairs):
    return {pair.key: getattr(pair.value, pair.value.WhichOneof("value")) for pair in pairs}


class Collector:
    """With `authority`, a `trustme.CA`, it speaks TLS and demands a certificate of each client."""

    def __init__(self, protocol="http", authority=None, port=0):
        self.spans, self.headers, self.paths = [], {}, set()
        #: While it is clear, exports get no answer.
        self.answering = threading.Event()
        self.answering.set()
        port = getattr(self, f"_serve_{protocol}")(port, authority)
        self.url = f"{'https' if authority else 'http'}://127.0.0.1:{port}"

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.answering.set()
        self._stop()

    def _take(self, request, headers):
        self.headers = {name.lower(): value for name, value in headers}
        self.answering.wait()
        for group in request.resource_spans:
            resource = _values(group.resource.attributes)
            for span in (span for scope in group.scope_spans for span in scope.spans):
                ids = (each.hex() for each in (span.trace_id, span.span_id, span.parent_span_id))
                self.spans.append(Span(span.name, *ids, _values(span.attributes), resource, span))
        return messages.ExportTraceServiceResponse()

    def _serve_http(self, port, authority):
        collector = self

        class Handler(http.server.BaseHTTPRequestHandler):
            def do_POST(self):
                body = self.rfile.read(int(self.headers["Content-Length"]))
                collector.paths.add(self.path)
                collector._take(messages.ExportTraceServiceRequest.FromString(body), self.headers.items())
                self.send_response(200)
                self.send_header("Content-Length", "0")
                self.end_headers()

            def log_message(self, *_):
                pass

        context = None
        if authority:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.verify_mode = ssl.CERT_REQUIRED
            authority.issue_cert("127.0.0.1").configure_cert(context)
            authority.configure_trust(context)
        server = LoopbackServer(Handler, context, port)
        self._stop = server.server_close
        return server.server_port

    def _serve_grpc(self, port, authority):
        server = grpc.server(ThreadPoolExecutor(2))
        services.add_TraceServiceServicer_to_server(self, server)
        if authority:
            own = authority.issue_cert("127.0.0.1")
            pair = own.private_key_pem.bytes(), own.cert_chain_pems[0].bytes()
            credentials = grpc.ssl_server_credentials([pair], authority.cert_pem.bytes(), True)
            port = server.add_secure_port(f"127.0.0.1:{port}", credentials)
        else:
            port = server.add_insecure_port(f"127.0.0.1:{port}")
        server.start()
        self._stop = lambda: server.stop(0)
        return port

    def Export(self, request, context):
        return self._take(request, context.invocation_metadata())

    def of(self, caller, count):
        """The spans of a caller's trace, once `count` have come."""
        found = lambda: [span for span in self.spans if span.trace == caller.trace]  # noqa: E731
        wait_until(lambda: len(found()) >= count, what=f"{count} spans")
        return found()

    def tree(self, caller, count):
        """The names of those spans, each indented under its parent."""
        spans = sorted(self.of(caller, count), key=lambda span: span.raw.start_time_unix_nano)

        def under(parent, depth):
            for span in (span for span in spans if span.parent == parent):
                yield " " * depth + span.name
                yield from under(span.id, depth + 1)

        return list(under(caller.span, 0))
