"""Decoupled models."""

import json
import queue
import textwrap

import numpy as np
import pytest
import tritonclient.grpc

from harness import wait_until
from python_backend.puppet import events, open_stream

COUNT = """
sender = request.get_response_sender()
def count():
    for number in range({}):
        sender.send(answer(number))
    sender.send(flags=FINAL)
threading.Thread(target=count).start()
"""


def stream(server, code, model="stream"):
    return list(events(open_stream(server, model, code)))


def evaluate(server, expression):
    return stream(server, f"request.get_response_sender().send(answer({expression}), FINAL)")[0]


@pytest.mark.parametrize("count", [0, 1, 700])
def test_a_thread_sends_after_execute_has_returned(server, count):
    assert stream(server, COUNT.format(count)) == list(range(count))


def test_the_official_client_reads_a_stream(server):
    results = queue.SimpleQueue()
    code = np.array([textwrap.dedent(COUNT.format(3))], dtype=object)
    tensor = tritonclient.grpc.InferInput("CODE", [1], "BYTES").set_data_from_numpy(code)
    with server.grpc_client() as client:
        client.start_stream(lambda result, error: results.put(result or error))
        client.async_stream_infer("stream", [tensor], enable_empty_final_response=True)
        *parts, last = (results.get(timeout=30) for _ in range(4))
    assert [json.loads(part.as_numpy("RESULT")[0]) for part in parts] == [0, 1, 2]
    assert last.get_response().parameters["triton_final_response"].bool_param


def test_generate_gives_the_one_answer(server):
    response = server.post("/v2/models/stream/generate", json={"CODE": COUNT.format(1)})
    assert response.json()["RESULT"] == "0"


def test_an_exception_ends_the_stream_with_its_error(server):
    first, last = stream(server, "request.get_response_sender().send(answer(1)); raise KeyError('gone')")
    assert first == 1
    assert "KeyError: 'gone'" in last["error"]


def test_a_dropped_sender_fails_its_request(server):
    response = open_stream(server, "stream", "del request")
    assert response.status_code == 500
    assert "dropped its response sender" in response.text


def test_a_closed_sender_refuses_more(server):
    code = """
        sender = request.get_response_sender()
        sender.send(flags=FINAL)
        try:
            sender.send(answer(1))
        except pb_utils.TritonModelException as error:
            self.refusal = str(error)
    """
    assert stream(server, code) == []
    assert "has been closed" in evaluate(server, "self.refusal")


def test_a_reader_that_stalls_holds_back_its_own_stream_until_it_leaves(server):
    code = """
        sender, self.sent, self.ended = request.get_response_sender(), 0, False
        def flood():
            while not sender.is_cancelled():
                sender.send(answer("x" * 100_000))
                self.sent += 1
            sender.send(flags=FINAL)
            self.ended = True
        threading.Thread(target=flood).start()
    """
    with open_stream(server, "stream", code):
        counts = []
        wait_until(lambda: counts.append(evaluate(server, "self.sent")) or counts[-20:] == counts[-1:] * 20)
        assert 0 < counts[-1] < 1000
    wait_until(lambda: evaluate(server, "self.ended"))


def test_calls_of_an_async_model_overlap(server):
    waits = """
        self.go, sender = asyncio.Event(), request.get_response_sender()
        sender.send(answer("waiting"))
        await self.go.wait()
        sender.send(answer("released"), FINAL)
    """
    first = events(open_stream(server, "async_stream", waits))
    assert next(first) == "waiting"
    assert (
        stream(server, "self.go.set(); request.get_response_sender().send(flags=FINAL)", "async_stream") == []
    )
    assert list(first) == ["released"]
