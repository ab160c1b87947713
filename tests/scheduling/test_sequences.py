"""Sequence batching: strategies, controls, implicit state, timeouts and versions."""

import queue
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from harness import wait_until
from harness.graphs import identity, model, node, value
from harness.inference import infer, refused, tensors
from scheduling.spy import add_spy, batches, report
from scheduling.stateful import PATIENT, SUMMING, add_countdown, summing

CONTROLS = """control_input [
  { name: "start" control { kind: CONTROL_SEQUENCE_START int32_false_true: [10, 11] } },
  { name: "end" control { kind: CONTROL_SEQUENCE_END fp32_false_true: [0.5, 1.5] } },
  { name: "ready" control { kind: CONTROL_SEQUENCE_READY bool_false_true: [false, true] } },
  { name: "id" control { kind: CONTROL_SEQUENCE_CORRID data_type: %s } }
]"""


def direct_rows():
    """Tells each request its row in the batch, and how many rows were marked ready."""
    nodes = [
        node("Add", ["x", "one"], ["ones"]),
        node("CumSum", ["ones", "axis"], ["y"], exclusive=1),
        node("ReduceSum", ["ready"], ["count"], keepdims=0),
        node("Mul", ["ones", "count"], ["ready_rows"]),
    ]
    inputs = [value("x", np.int32, ["n", 1]), value("ready", np.int32, None)]
    outputs = [value(name, np.int32, ["n", 1]) for name in ("y", "ready_rows")]
    config = f"""
        max_batch_size: 3
        input {{ name: "x" data_type: TYPE_INT32 dims: [1] }}
        instance_group {{ count: 1 }}
        sequence_batching {{
          {PATIENT}
          control_input {{ name: "ready" control {{
            kind: CONTROL_SEQUENCE_READY int32_false_true: [0, 1]
          }} }}
        }}"""
    return model(nodes, inputs, outputs, {"one": np.int32(1), "axis": 0}), config


@pytest.fixture(scope="module")
def server(module_repository, module_start):
    models = module_repository
    oldest = "oldest { max_candidate_sequences: 8 }"
    models.add("sum_direct", summing(), SUMMING % (PATIENT, "zero_data: true"))
    models.add("sum_oldest", summing(), SUMMING % (f"{PATIENT} {oldest}", "zero_data: true"))
    models.add("hasty", summing(), SUMMING % ("max_sequence_idle_microseconds: 200000", "zero_data: true"))
    hundred = {"initial_state/hundred": np.int32(100).tobytes()}
    models.add("seeded", summing(), SUMMING % (PATIENT, 'data_file: "hundred"'), files=hundred)
    models.add("swapped", summing(), SUMMING % (PATIENT, "zero_data: true"))
    for version in (1, 2):
        both = SUMMING % (PATIENT, "zero_data: true") + "version_policy { all {} }"
        models.add("both", summing(), both, version=version)
    models.add("rows", *direct_rows())
    add_spy(models, "oldest", f"sequence_batching {{ {PATIENT} {oldest} {CONTROLS % 'TYPE_UINT64'} }}")
    two_slots = f"sequence_batching {{ {PATIENT} {CONTROLS % 'TYPE_STRING'} }} instance_group {{ count: 2 }}"
    add_spy(models, "two_slots", two_slots, max_batch_size=1)
    add_countdown(models)
    return module_start("serve", models)


def step(client, name, sequence, x, start=False, end=False):
    options = {"sequence_id": sequence, "sequence_start": start, "sequence_end": end}
    return infer(client, name, {"x": np.int32([[x]])}, **options)["y"].item()


@pytest.mark.parametrize("name", ["sum_direct", "sum_oldest"])
def test_more_sequences_than_slots_each_keep_their_own_state(client, name):
    values = np.random.default_rng(0).integers(0, 1000, (48, 6))

    def feed(n):
        sequence = n + 1 if n % 2 else f"sequence {n}"
        return [step(client, name, sequence, x, at == 0, at == 5) for at, x in enumerate(values[n])]

    with ThreadPoolExecutor(48) as pool:
        assert list(pool.map(feed, range(48))) == values.cumsum(1).tolist()


@pytest.mark.parametrize("name", ["sum_direct", "sum_oldest"])
def test_steps_sent_without_waiting_run_in_order(server, name):
    answers = queue.Queue()
    with server.grpc_client() as client:
        client.start_stream(lambda result, error: answers.put(error or result.as_numpy("y").item()))
        for n in range(50):
            options = {"sequence_id": 7, "sequence_start": n == 0, "sequence_end": n == 49}
            client.async_stream_infer(name, tensors({"x": np.int32([[n]])}), **options)
        assert [answers.get(timeout=10) for _ in range(50)] == np.arange(50).cumsum().tolist()


def test_state_starts_from_its_file_is_hidden_and_restarts(server):
    client = server.http_client()
    assert [each["name"] for each in client.get_model_metadata("seeded")["inputs"]] == ["x"]
    assert list(infer(client, "seeded", {"x": np.int32([[1]])}, sequence_id=1, sequence_start=True)) == ["y"]
    assert step(client, "seeded", 1, 2) == 103
    assert step(client, "seeded", 1, 5, start=True, end=True) == 105


def test_bad_steps_are_refused_and_other_sequences_carry_on(server):
    client = server.http_client()
    step(client, "sum_direct", 1, 1, start=True)
    step(client, "sum_direct", 2, 1, start=True, end=True)
    with refused(400, "non-zero or non-empty correlation ID"):
        infer(client, "sum_direct", {"x": np.int32([[1]])})
    for never_started_or_ended in (3, 2, "1"):
        with refused(400, "must specify the START flag"):
            step(client, "sum_direct", never_started_or_ended, 1)
    with refused(400, "batch"):
        infer(client, "sum_direct", {"x": np.int32([[1], [2]])}, sequence_id=4, sequence_start=True)
    with refused(400, "unexpected inference input"):
        infer(client, "sum_direct", {"x": np.int32([[1]]), "total": np.int32([[1]])}, sequence_id=1)
    assert step(client, "sum_direct", 1, 1, end=True) == 2


def test_an_idle_sequence_is_forgotten(client):
    step(client, "hasty", 1, 1, start=True)
    time.sleep(0.5)
    with refused("INVALID_ARGUMENT", "must specify the START flag"):
        step(client, "hasty", 1, 1)


def test_a_live_sequence_stays_on_its_version(client, module_repository):
    step(client, "swapped", 1, 1, start=True)
    module_repository.add("swapped", summing(1000), version=2)
    wait_until(lambda: client.is_model_ready("swapped", "2"))
    assert step(client, "swapped", 2, 1, start=True, end=True) == 1000
    assert step(client, "swapped", 1, 1, end=True) == 2


def test_direct_keeps_a_sequence_in_its_row_and_fills_the_rows_below(client):
    rows = {sequence: step(client, "rows", sequence, 0, start=True) for sequence in (1, 2, 3)}
    assert sorted(rows.values()) == [0, 1, 2]
    for sequence in (3, 1, 2):
        answer = infer(client, "rows", {"x": np.int32([[0]])}, sequence_id=sequence, sequence_end=True)
        assert (answer["y"].item(), answer["ready_rows"].item()) == (rows[sequence], 1)


def test_controls_are_spelled_as_configured(spy):
    def controls(**flags):
        (seen,) = report(spy("oldest").send(1, sequence_id=2**63 - 1, **flags))["batch"]
        return [np.ravel(seen[name]).item() for name in ("start", "end", "ready", "id")]

    assert controls(sequence_start=True) == [11, 0.5, True, 2**63 - 1]
    assert controls() == [10, 0.5, True, 2**63 - 1]
    assert controls(sequence_end=True) == [10, 1.5, True, 2**63 - 1]


def test_an_id_of_the_wrong_type_is_refused(spy):
    with refused("INVALID_ARGUMENT", "data-type is 'BYTES', but model 'oldest' expects"):
        spy("oldest").send(1, sequence_id="text", sequence_start=True).result(10)


def test_oldest_never_puts_two_steps_of_a_sequence_in_one_batch(spy):
    model = spy("oldest")
    with model.held(sequence_id=9, sequence_start=True, sequence_end=True):
        sent = [
            model.queue(11, sequence_id=1, sequence_start=True),
            model.queue(12, sequence_id=1, sequence_end=True),
            model.queue(21, sequence_id=2, sequence_start=True),
            model.queue(22, sequence_id=2, sequence_end=True),
        ]
    assert batches(sent) == [[11, 21], [12, 22]]


def test_a_sequence_keeps_its_instance_and_the_backlog_waits_for_a_slot(spy):
    model = spy("two_slots")
    homes = {name: report(model.send(1, sequence_id=name, sequence_start=True))["instance"] for name in "ab"}
    assert homes["a"] != homes["b"]
    waiting = model.queue(1, sequence_id="c", sequence_start=True, sequence_end=True)
    with refused("UNAVAILABLE", "timeout of the corresponding sequence has been expired"):
        model.send(1, sequence_id="d", sequence_start=True, timeout=50_000).result(10)
    assert not waiting.done()
    assert report(model.send(1, sequence_id="b", sequence_end=True))["instance"] == homes["b"]
    assert report(waiting)["instance"] == homes["b"]
    assert np.ravel(report(waiting)["batch"][0]["id"]).tolist() == ["c"]
    assert report(model.send(1, sequence_id="a", sequence_end=True))["instance"] == homes["a"]


def test_an_iterative_sequence_is_put_back_until_it_ends(server):
    answers, seen = queue.Queue(), {"3": [], "5": []}
    with server.grpc_client() as client:
        client.start_stream(lambda result, error: answers.put(error or result))
        for name in seen:
            client.async_stream_infer("countdown", tensors({"x": np.int32([[int(name)]])}), request_id=name)
        for _ in range(8):
            result = answers.get(timeout=10)
            seen[result.get_response().id].append(result.as_numpy("y").item())
    assert seen == {"3": [3, 2, 1], "5": [5, 4, 3, 2, 1]}


def test_versions_side_by_side_keep_sequences_of_one_id_apart(server, client):
    def on(client, version, x, **flags):
        inputs = {"x": np.int32([[x]])}
        return infer(client, "both", inputs, model_version=version, sequence_id=5, **flags)["y"].item()

    assert on(client, "2", 100, sequence_start=True) == 100
    with refused("INVALID_ARGUMENT", "must specify the START flag"):
        on(client, "1", 1)
    assert on(client, "1", 10, sequence_start=True) == 10
    assert [on(client, version, 1) for version in ("2", "1", "")] == [101, 11, 102]
    assert [on(server.http_client(), version, 1) for version in ("2", "1", "")] == [103, 12, 104]


def test_a_model_with_a_live_sequence_is_not_the_one_evicted(repository, start):
    repository.add("summing", summing(), SUMMING % (PATIENT, "zero_data: true"))
    for name in "ab":
        repository.add(name, identity(np.int32, ["n", 1]))
    client = start("serve", repository, "--memory-budget=2MiB").http_client()
    step(client, "summing", 1, 5, start=True)
    for name in "ab":
        assert infer(client, name, {"x": np.int32([[3]])})["y"].item() == 3
    states = {row["name"]: row["state"] for row in client.get_model_repository_index()}
    assert states["summing"] == "READY" != states["a"]
    assert step(client, "summing", 1, 1, end=True) == 6
