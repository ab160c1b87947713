"""Requests whose clients have left give up their places while the model is still busy."""

import socket

import numpy as np
import pytest

from harness import wait_until
from harness.inference import refused
from scheduling.spy import add_spy, batches
from scheduling.stateful import PATIENT

BODY = b'{"inputs": [{"name": "x", "datatype": "INT32", "shape": [1, 1], "data": [1]}]}'


@pytest.fixture(scope="module")
def server(module_repository, module_start):
    add_spy(module_repository, "short", "dynamic_batching { default_queue_policy { max_queue_size: 2 } }")
    add_spy(module_repository, "steps", f"sequence_batching {{ {PATIENT} }}", max_batch_size=1)
    return module_start("serve", module_repository)


def cancel(model):
    return model.queue(1).call.cancel


def hang_up(model):
    before, link = model.pending(), socket.create_connection(model.server.address.split(":"))
    head = f"POST /v2/models/short/infer HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(BODY)}\r\n\r\n"
    link.sendall(head.encode() + BODY)
    wait_until(lambda: model.pending() > before)
    return link.close


@pytest.mark.parametrize("join", [cancel, hang_up])
def test_a_full_queue_has_room_once_its_clients_have_left(spy, join):
    model = spy("short")
    with model.held():
        departures = [join(model), join(model)]
        with refused("UNAVAILABLE", "Exceeds maximum queue size"):
            model.send(2).result(10)
        for leave in departures:
            leave()
        wait_until(lambda: model.pending() == 0, 10, "the places")
        sent = [model.queue(3), model.queue(4)]
    assert batches(sent) == [[3, 4]]


def test_a_cancelled_step_leaves_at_once_and_takes_the_later_ones_with_it(spy):
    model = spy("steps")
    with model.held(sequence_id=1, sequence_start=True):
        kept, cancelled, later = (model.queue(mark, sequence_id=1) for mark in (1, 2, 3))
        unplaced = model.queue(4, sequence_id=2, sequence_start=True)
        cancelled.call.cancel()
        unplaced.call.cancel()
        with refused("ABORTED", "an earlier step was cancelled"):
            later.result(10)
        wait_until(lambda: model.pending() == 1, 10, "the places")
    assert kept.result(10)["y"] == np.int32([[1]])
    for sequence in (1, 2):
        with refused("INVALID_ARGUMENT", "START flag"):
            model.send(5, sequence_id=sequence).result(10)
    assert model.send(6, sequence_id=3, sequence_start=True, sequence_end=True).result(10)["y"].item() == 6
