"""What `commanded.py` runs: an HTTP server that says what it was asked. Its argument is its port."""

import gzip
import json
import os
import signal
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

released = threading.Event()


def note(event):
    with open(os.environ["EVENTS"], "a") as events:
        print(event, file=events)


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def answer(self, status, body=b"", *headers):
        self.send_response(status)
        for header in ("Content-Length", len(body)), *headers:
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(body)

    def stream(self, is_whole):
        self.send_response(200)
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        self.wfile.write(b"6\r\nfirst\n\r\n")
        if is_whole:
            released.wait(60)
            self.wfile.write(b"5\r\nlast\n\r\n0\r\n\r\n")
        self.close_connection = True

    def do_GET(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if self.path in ("/stream", "/broken"):
            return self.stream(is_whole=self.path == "/stream")
        if self.path == "/release":
            released.set()
        if self.path == "/login":
            cookies = ("Set-Cookie", "a=1"), ("Set-Cookie", "b=2")
            return self.answer(
                302, gzip.compress(b"in"), ("Location", "/"), ("Content-Encoding", "gzip"), *cookies
            )
        headers = {name.lower(): value for name, value in self.headers.items()}
        seen = {
            "line": f"{self.command} {self.path}",
            "headers": headers,
            "body": body.decode(),
            "pid": os.getpid(),
        }
        self.answer(404 if self.path == "/absent" else 200, json.dumps(seen).encode())

    do_POST = do_PUT = do_GET

    def log_message(self, *_):
        pass


def stop(*_):
    note("command stopped")
    os._exit(0)


signal.signal(signal.SIGTERM, stop)
server = ThreadingHTTPServer(("127.0.0.1", int(sys.argv[1])), Handler)
note("command started")
server.serve_forever()
