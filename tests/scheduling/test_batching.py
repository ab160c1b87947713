"""Dynamic batching, priorities, queue policies and instances, as a model sees them."""

import queue
import time

import numpy as np
import pytest

from harness.inference import refused, tensors
from scheduling.spy import Spy, add_spy, batches, report

OPTIONAL = 'input [ { name: "extra" data_type: TYPE_INT32 dims: [ 1 ] optional: true } ]'
LEVELS = """dynamic_batching {
  priority_levels: 4
  default_priority_level: 2
  default_queue_policy { allow_timeout_override: true }
  priority_queue_policy { key: 3 value { max_queue_size: 2 } }
  priority_queue_policy { key: 4 value { default_timeout_microseconds: 100000 } }
}"""
DELAYING = """dynamic_batching {
  default_queue_policy {
    timeout_action: DELAY default_timeout_microseconds: 60000000 allow_timeout_override: true
  }
}"""


@pytest.fixture(scope="module")
def server(module_repository, module_start):
    models = module_repository
    add_spy(models, "plain")
    add_spy(models, "greedy", "dynamic_batching {}" + OPTIONAL)
    add_spy(
        models,
        "preferring",
        "dynamic_batching { preferred_batch_size: [2, 4] max_queue_delay_microseconds: 2000000 }",
    )
    add_spy(
        models,
        "patient",
        "dynamic_batching { preferred_batch_size: [2, 6] max_queue_delay_microseconds: 600000000 }",
    )
    add_spy(models, "levels", LEVELS, max_batch_size=1)
    add_spy(models, "delaying", DELAYING, max_batch_size=1)
    add_spy(models, "ordered", "dynamic_batching { preserve_ordering: true } instance_group { count: 2 }")
    add_spy(models, "pair", "instance_group { count: 2 }")
    return module_start("tritonserver", "--model-repository", models, "--request-log-errors")


def test_with_no_scheduler_named_requests_run_alone_and_in_order(spy):
    model = spy("plain")
    with model.held():
        sent = [model.queue(mark) for mark in (1, 2, 3)]
    assert batches(sent) == [[1], [2], [3]]


def test_a_batch_fills_to_the_maximum_and_splits_no_request(spy):
    model = spy("greedy")
    with model.held():
        sent = [model.queue(mark, rows=rows) for mark, rows in enumerate([3, 4, 2, 1, 5, 8], 1)]
    assert batches(sent) == [[1, 2], [3, 4, 5], [6]]
    assert sent[1].result()["y"].tolist() == [[2]] * 4


def test_too_many_rows_are_refused(spy):
    with refused("INVALID_ARGUMENT", "batch-size must be <= 8"):
        spy("greedy").send(1, rows=9).result()


def test_shapes_wait_apart_and_do_not_break_each_others_batches(spy):
    model = spy("greedy")
    with model.held():
        sent = [model.queue(mark, width=1 + mark % 2) for mark in range(1, 7)]
    assert batches(sent) == [[1, 3, 5], [2, 4, 6]]


def test_requests_batch_with_those_that_have_the_same_optional_inputs(spy):
    model = spy("greedy")
    with model.held():
        sent = [
            model.queue(mark, extra={"extra": np.int32([[9]])} if mark % 2 else None) for mark in range(1, 5)
        ]
    assert batches(sent) == [[1, 3], [2, 4]]
    assert report(sent[0])["batch"][0] == {"x": [[1]], "extra": [[9]]}


def test_a_request_whose_caller_left_is_not_run(spy):
    model = spy("greedy")
    with model.held():
        first, left, last = (
            model.queue(mark, headers={"x-request-id": f"mark-{mark}"}) for mark in (1, 2, 3)
        )
        left.call.cancel()
        model.server.wait_for_log("mark-2")
    assert batches([first, last]) == [[1, 3]]


def test_the_largest_preferred_size_runs_first(spy):
    model = spy("preferring")
    with model.held(rows=2):
        sent = [model.queue(mark) for mark in range(1, 8)]
    assert batches(sent) == [[1, 2, 3, 4], [5, 6], [7]]


def test_a_request_waits_out_the_delay_for_company(spy):
    model = spy("preferring")
    assert batches([model.queue(1), model.send(2)]) == [[1, 2]]
    began = time.monotonic()
    assert batches([model.send(3)]) == [[3]]
    assert time.monotonic() - began >= 2


def test_a_batch_that_can_reach_no_preferred_size_does_not_wait(spy):
    model = spy("patient")
    assert batches([model.queue(1, rows=3), model.send(2, rows=7)]) == [[1], [2]]


def test_a_request_of_another_shape_sends_the_waiting_batch_at_once(spy):
    model = spy("patient")
    first, wide = model.queue(1), model.send(2, width=2)
    assert batches([first]) == [[1]]
    assert batches([wide, model.send(3, width=2)]) == [[2, 3]]


def test_level_one_is_the_most_urgent_and_others_mean_the_default(spy):
    model = spy("levels")
    with model.held():
        sent = [model.queue(mark, priority=level) for mark, level in enumerate([3, 0, 99, 1, 2, 1], 1)]
    assert batches(sent) == [[4], [6], [2], [3], [5], [1]]


def test_a_flag_makes_the_highest_priority_the_most_urgent(start, repository):
    add_spy(repository, "levels", "dynamic_batching { priority_levels: 3 default_priority_level: 2 }", 1)
    server = start("serve", repository, "--priority-order=high-first")
    with server.grpc_client() as client:
        model = Spy(server, client, "levels")
        with model.held():
            sent = [model.queue(level, priority=level) for level in (1, 2, 3)]
        assert batches(sent) == [[3], [2], [1]]


def test_a_full_queue_refuses_at_once_and_other_levels_carry_on(spy):
    model = spy("levels")
    with model.held():
        sent = [model.queue(mark, priority=3) for mark in (1, 2)]
        with refused("UNAVAILABLE", "Exceeds maximum queue size"):
            model.send(3, priority=3).result(10)
        sent.append(model.queue(4, priority=1))
    assert batches(sent) == [[4], [1], [2]]


@pytest.mark.parametrize("options", [{"priority": 4}, {"timeout": 100_000}], ids=["policy", "request"])
def test_a_queue_timeout_fires_while_the_instance_is_busy(spy, options):
    model = spy("levels")
    with model.held():
        patient, began = model.queue(1), time.monotonic()
        with refused("UNAVAILABLE", "Request timeout expired"):
            model.send(2, **options).result(10)
        assert time.monotonic() - began >= 0.1
    assert batches([patient]) == [[1]]


def test_a_request_cannot_lengthen_the_timeout(spy):
    model = spy("levels")
    with model.held(), refused("UNAVAILABLE", "Request timeout expired"):
        model.send(1, priority=4, timeout=60_000_000).result(10)


def test_a_delayed_request_runs_after_those_still_in_time(spy):
    model = spy("delaying")
    with model.held():
        late = model.queue(1, timeout=50_000)
        time.sleep(0.1)
        fresh = model.queue(2)
    assert batches([late, fresh]) == [[2], [1]]


def test_each_instance_takes_one_batch_at_a_time(spy):
    model = spy("pair")
    with model.held() as first, model.held() as second:
        third = model.queue(3)
        assert not third.done()
    assert report(first)["instance"] != report(second)["instance"]
    assert batches([third]) == [[3]]


def test_answers_overtake_each_other_unless_order_is_preserved(spy):
    with spy("pair").held():
        spy("pair").send(1).result(10)
    with spy("ordered").held():
        second = spy("ordered").send(1)
        with pytest.raises(TimeoutError):
            second.result(0.3)
    assert batches([second]) == [[1]]


def test_a_stream_keeps_its_order_across_instances(server):
    answers = queue.Queue()
    with server.grpc_client() as client:
        client.start_stream(lambda result, error: answers.put(error or result.as_numpy("y")[0, 0]))
        for mark in range(100):
            client.async_stream_infer("pair", tensors({"x": np.int32([[mark]])}))
        assert [answers.get(timeout=10) for _ in range(100)] == list(range(100))
