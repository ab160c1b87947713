"""What outlasts one request is seen to its end: connections, sequences and streams."""

import queue
import signal
import socket
import time

import numpy as np
import pytest

from harness import wait_until
from harness.inference import infer, refused, tensors
from harness.traffic import QUICK, wait_for_state
from scheduling.stateful import PATIENT, SUMMING, summing

PREFACE = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"
HEADERS, SETTINGS, GOAWAY = 1, 4, 7


@pytest.fixture
def serve(start, repository):
    repository.add("sum", summing(), SUMMING % (PATIENT, "zero_data: true"))
    return lambda *flags: start("serve", repository, *QUICK, *flags)


def step(client, sequence, x, **options):
    return infer(client, "sum", {"x": np.int32([[x]])}, sequence_id=sequence, **options)["y"].item()


def terminate(server):
    server.process.send_signal(signal.SIGTERM)
    wait_until(lambda: not server.get("/v2/health/ready").ok)


class Http2:
    """A connection that has made one request, and shows the frames that clients hide."""

    def __init__(self, server):
        def frame(kind, flags, stream, body):
            return len(body).to_bytes(3) + bytes([kind, flags]) + stream.to_bytes(4) + body

        self.socket = socket.create_connection(("127.0.0.1", server.http_port))
        get = b"\x82\x86\x01\x01x\x04\x03/v2"
        self.socket.sendall(PREFACE + frame(SETTINGS, 0, 0, b"") + frame(HEADERS, 5, 1, get))
        assert self.gets(HEADERS, 10)

    def gets(self, kind, seconds):
        self.socket.settimeout(seconds)
        try:
            while head := self.socket.recv(9):
                if length := int.from_bytes(head[:3]):
                    self.socket.recv(length)
                if head[3] == kind:
                    return True
        except TimeoutError:
            return False


def test_http2_is_asked_to_leave_at_once_and_may_come_back(serve):
    server = serve("--drain-delay-secs=60")
    connection, client = Http2(server), server.grpc_client()
    terminate(server)
    assert connection.gets(GOAWAY, 10)
    until = time.monotonic() + 1
    while time.monotonic() < until:
        assert client.is_server_live()
    connection.socket.close()
    server.process.send_signal(signal.SIGINT)
    wait_until(lambda: server.process.poll() == 0)


def test_a_live_sequence_keeps_its_connection_and_gets_its_steps_in(serve):
    server = serve("--drain-delay-secs=0.2")
    connection, client = Http2(server), server.grpc_client()
    assert step(client, 1, 1, sequence_start=True) == 1
    terminate(server)
    server.wait_for_log("waiting for live sequences")
    assert not connection.gets(GOAWAY, 0.5)
    assert "connection" not in server.get("/v2/health/live").headers
    assert step(client, 1, 2) == 3
    assert step(server.http_client(), 1, 4) == 7
    with refused("UNAVAILABLE", "starts no more sequences"):
        step(client, 2, 1, sequence_start=True)
    assert step(client, 1, 8, sequence_end=True) == 15
    assert connection.gets(GOAWAY, 10)
    connection.socket.close()
    assert server.process.wait(15) == 0
    assert "exit timeout" not in server.log


def test_an_abandoned_sequence_is_waited_for_only_until_the_exit_timeout(serve):
    server = serve("--drain-delay-secs=0", "--exit-timeout-secs=0.3")
    step(server.http_client(), 1, 1, sequence_start=True)
    assert server.stop(signal.SIGTERM, timeout=10) == 0
    assert "sequences still live" in server.log


def test_a_stream_is_served_after_the_ports_have_closed(serve):
    server = serve("--drain-delay-secs=0")
    client, answers = server.grpc_client(), queue.Queue()
    client.start_stream(lambda result, error: answers.put(error or result.as_numpy("y").item()))

    def ask(x):
        whole = {"sequence_id": x, "sequence_start": True, "sequence_end": True}
        client.async_stream_infer("sum", tensors({"x": np.int32([[x]])}), **whole)
        return answers.get(timeout=10)

    def is_closed():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", server.grpc_port)) != 0

    assert ask(1) == 1
    server.process.send_signal(signal.SIGTERM)
    wait_until(is_closed)
    assert ask(2) == 2
    client.stop_stream()
    assert server.process.wait(15) == 0
    assert "exit timeout" not in server.log


def test_a_sequence_that_names_its_version_goes_on_after_that_retires(serve, repository):
    server = serve()
    clients = [server.grpc_client(), server.http_client()]
    step(clients[0], 1, 1, sequence_start=True, model_version="1")
    repository.add("sum", summing(1000), version=2)
    wait_for_state(server, "sum", 1, "unloading")
    assert [step(client, 1, 1, model_version="1") for client in clients] == [2, 3]
    for client, status in zip(clients, ("NOT_FOUND", 404), strict=True):
        for sequence, starts in ((1, True), (2, True), (2, False)):
            with refused(status, "version 1 is not at ready state"):
                step(client, sequence, 1, sequence_start=starts, model_version="1")
    assert step(clients[0], 1, 1, sequence_end=True, model_version="1") == 4
    wait_for_state(server, "sum", 1, "unloaded")
