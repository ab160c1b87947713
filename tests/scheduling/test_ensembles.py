"""Ensembles: graphs of models across runtimes, and the graphs that are refused."""

import queue

import numpy as np
import pytest

from harness import graphs, wait_until
from harness.inference import infer, refused, send, tensors
from scheduling.spy import add_spy
from scheduling.stateful import PATIENT, SUMMING, add_countdown, summing

ROWS = ["n", "m"]
ODD_ONLY = """
import triton_python_backend_utils as pb_utils

class TritonPythonModel:
    def execute(self, requests):
        x = requests[0].inputs()[0].as_numpy()
        return [pb_utils.InferenceResponse([pb_utils.Tensor("y", x)] if x.item() % 2 else [])]
"""
PORTS = """max_batch_size: 4
input { name: "x" data_type: TYPE_INT32 dims: [1] } output { name: "y" data_type: TYPE_INT32 dims: [1] }"""


def ensemble(inputs, outputs, *steps, datatype="TYPE_INT32", max_batch_size=4):
    """A step is a model's name, then its input and output maps."""

    def ports(kind, names):
        return "".join(
            f'{kind} {{ name: "{name}" data_type: {datatype} dims: [1] }}\n' for name in names.split()
        )

    def pairs(kind, mapping):
        return " ".join(f'{kind} {{ key: "{key}" value: "{value}" }}' for key, value in mapping.items())

    listed = "\n".join(
        f'step {{ model_name: "{name}" model_version: -1 {pairs("input_map", a)} {pairs("output_map", b)} }}'
        for name, a, b in steps
    )
    head = f'platform: "ensemble" max_batch_size: {max_batch_size}\n'
    return f"{head}{ports('input', inputs)}{ports('output', outputs)}ensemble_scheduling {{ {listed} }}"


def link(name, source, target):
    return name, {"x": source}, {"y": target}


def joining(a, b):
    return "add_sub", {"a": a, "b": b}, {"sum": "sum", "difference": "difference"}


GOOD = {
    "diamond": ensemble(
        "x",
        "left sum difference",
        joining("left", "right"),
        link("plus_one", "x", "left"),
        link("plus_ten", "x", "right"),
    ),
    "chain": ensemble(
        "x", "y", link("plus_one", "x", "a"), link("spy_a", "a", "b"), link("plus_one", "b", "y")
    ),
    "nested": ensemble("x", "y", link("chain", "x", "a"), link("chain", "a", "y")),
    "fork": ensemble("x", "a b", link("spy_a", "x", "a"), link("spy_b", "x", "b")),
    "stateful": ensemble("x", "y", link("plus_one", "x", "a"), link("summing", "a", "y")),
    "cached": ensemble("x", "y", link("summing", "x", "y")) + "response_cache { enable: true }",
    "streaming": ensemble("x", "y", link("countdown", "x", "a"), link("plus_ten", "a", "y")),
    "follows": ensemble("x", "y", link("changing", "x", "y")),
    "one_row": ensemble("x", "y", link("flat", "x", "a"), link("spy_a", "a", "b"), link("flat", "b", "y")),
    "no_rows": ensemble("x", "y", link("spy_a", "x", "y"), max_batch_size=0),
    "reshaped": ensemble("x", "y", link("cubes", "x", "y")).replace("[1]", "[1] reshape { shape: [1, 1] }"),
    "omits": ensemble("x", "y z", link("plus_one", "x", "y"), link("odd_only", "x", "z")),
    "needs_omitted": ensemble("x", "y", link("odd_only", "x", "a"), link("plus_one", "a", "y")),
}
BAD = {
    "cycle": (ensemble("x", "sum difference", joining("x", "a"), link("plus_one", "sum", "a")), "cycle"),
    "wrong_type": (ensemble("x", "y", link("plus_one", "x", "a"), link("floats", "a", "y")), "floats"),
    "wrong_shape": (ensemble("x", "y", link("wide", "x", "y")), "wide"),
    "missing_member": (ensemble("x", "y", link("nobody", "x", "y")), "nobody"),
    "unmapped_input": (ensemble("x", "sum", ("add_sub", {"a": "x"}, {"sum": "sum"})), "add_sub"),
    "two_producers": (ensemble("x", "y", link("plus_one", "x", "y"), link("plus_ten", "x", "y")), "'y'"),
    "unproduced": (ensemble("x", "y z", link("plus_one", "x", "y")), "'z'"),
    "reversed_map": (ensemble("text", "y", ("plus_one", {"text": "x"}, {"y": "y"})), "swap"),
    "too_many_rows": (ensemble("x", "y", link("spy_a", "x", "y"), max_batch_size=9), "max_batch_size"),
    "itself": (ensemble("x", "y", link("itself", "x", "y")), "itself"),
}


@pytest.fixture(scope="module")
def server(module_repository, module_start):
    add = module_repository.add
    for name, amount in {"plus_one": 1, "plus_ten": 10, "changing": 100}.items():
        add(name, graphs.add_constant(amount, np.int32, ROWS))
    add("add_sub", graphs.add_sub(np.int32, ROWS))
    add("floats", graphs.identity(np.float32, ROWS))
    add("wide", graphs.identity(np.int32, ["n", 7]))
    add("summing", summing(), SUMMING % (PATIENT, "zero_data: true"))
    add("flat", graphs.add_constant(1, np.int32, [1]), PORTS.replace("size: 4", "size: 0"))
    add("cubes", graphs.add_constant(1, np.int32, ["n", 1, 1]))
    add("odd_only", ODD_ONLY, PORTS)
    add_countdown(module_repository)
    add_spy(module_repository, "spy_a")
    add_spy(module_repository, "spy_b")
    for name, config in (GOOD | {name: config for name, (config, _) in BAD.items()}).items():
        add(name, config=config)
    return module_start("serve", module_repository, "--cache-size=1MiB")


def ask(client, name, x, outputs=None, **options):
    answer = infer(client, name, {"x": np.int32([[x]])}, outputs, **options)
    return {name: array.item() for name, array in answer.items()}


def test_steps_run_in_the_order_of_their_tensors(server, client):
    assert ask(client, "diamond", 5) == {"left": 6, "sum": 21, "difference": -9}
    assert ask(server.http_client(), "nested", 5) == {"y": 9}
    assert client.get_model_metadata("diamond").platform == "ensemble"


def test_steps_that_no_requested_output_needs_are_not_run(server, client):
    before = server.statistics("plus_ten")["inference_count"]
    assert ask(client, "diamond", 5, ["left"]) == {"left": 6}
    assert server.statistics("plus_ten")["inference_count"] == before
    assert ask(client, "diamond", 5, ["difference"]) == {"difference": -9}


def test_independent_steps_run_side_by_side(client, spy):
    with spy("spy_a").held(), spy("spy_b").held():
        future = send(client, "fork", {"x": np.int32([[3]])})
        wait_until(lambda: spy("spy_a").pending() == spy("spy_b").pending() == 1, 10, "both steps")
    assert {name: array.item() for name, array in future.result(10).items()} == {"a": 3, "b": 3}


def test_concurrent_requests_keep_their_own_tensors(client):
    sent = [send(client, "nested", {"x": np.int32([[n], [n + 1]])}) for n in range(200)]
    assert [future.result(30)["y"].tolist() for future in sent] == [[[n + 4], [n + 5]] for n in range(200)]


def test_a_members_error_names_the_ensemble_and_the_next_request_works(client):
    with refused("INTERNAL", "x is negative") as raised:
        ask(client, "chain", -5)
    assert "in ensemble 'chain'" in raised.value.message()
    assert ask(client, "chain", 5) == {"y": 7}


def test_a_request_that_fails_is_counted_as_other_and_as_no_execution(server, client):
    before = server.statistics("stateful")["execution_count"]
    with refused("INVALID_ARGUMENT", "START flag"):
        ask(client, "stateful", 1, sequence_id=404)
    ask(client, "stateful", 1, sequence_id=404, sequence_start=True, sequence_end=True)
    assert server.statistics("stateful")["execution_count"] == before + 1
    page = server.session.get(server.metrics_url).text
    assert 'nv_inference_request_failure{model="stateful",reason="BACKEND",version="1"} 0' in page
    assert 'nv_inference_request_failure{model="stateful",reason="OTHER",version="1"} 0' not in page


def test_sequence_fields_reach_a_stateful_step(client):
    assert ask(client, "stateful", 1, sequence_id=1, sequence_start=True) == {"y": 2}
    assert ask(client, "stateful", 50, sequence_id=2, sequence_start=True, sequence_end=True) == {"y": 51}
    assert ask(client, "stateful", 2, sequence_id=1, sequence_end=True) == {"y": 5}
    with refused("INVALID_ARGUMENT", "must specify the START flag"):
        ask(client, "stateful", 2, sequence_id=1)


@pytest.mark.parametrize("sequence", [41, "named"])
def test_an_answer_repeats_the_sequence_fields_of_its_request(server, sequence):
    def parameters(**fields):
        inputs = [{"name": "x", "datatype": "INT32", "shape": [1, 1], "data": [1]}]
        answer = server.post("/v2/models/nested/infer", json={"inputs": inputs, "parameters": fields})
        assert answer.ok, answer.text
        return answer.json().get("parameters")

    for start, end in [(True, False), (False, False), (False, True)]:
        fields = {"sequence_id": sequence, "sequence_start": start, "sequence_end": end}
        assert parameters(**fields) == fields
    assert parameters() is None


def test_an_output_that_a_step_leaves_out_is_left_out_unless_another_step_needs_it(server, client):
    for each in (client, server.http_client()):
        assert ask(each, "omits", 1) == {"y": 2, "z": 1}
        assert ask(each, "omits", 2) == {"y": 3}
    assert ask(client, "needs_omitted", 1) == {"y": 2}
    with refused("INVALID_ARGUMENT", "model 'plus_one' needs 'a'"):
        ask(client, "needs_omitted", 2)


def test_each_answer_of_a_decoupled_step_goes_through_the_rest(server):
    answers = queue.Queue()
    with server.grpc_client() as client:
        assert client.get_model_config("streaming").config.model_transaction_policy.decoupled
        client.start_stream(lambda result, error: answers.put(error or result.as_numpy("y").item()))
        client.async_stream_infer("streaming", tensors({"x": np.int32([[20]])}))
        assert [answers.get(timeout=10) for _ in range(20)] == list(range(30, 10, -1))


def test_the_last_answer_of_a_stream_has_the_final_flag(server):
    answers = queue.Queue()
    with server.grpc_client() as client:
        client.start_stream(lambda result, error: answers.put(error or result.get_response()))
        client.async_stream_infer("streaming", tensors({"x": np.int32([[3]])}))
        flags = [answers.get(timeout=10).parameters["triton_final_response"].bool_param for _ in range(3)]
    assert flags == [False, False, True]


def test_one_row_passes_between_models_that_batch_and_those_that_do_not(client):
    assert infer(client, "one_row", {"x": np.int32([[5]])})["y"].tolist() == [[7]]
    assert infer(client, "no_rows", {"x": np.int32([5])})["y"].tolist() == [5]
    with refused("INVALID_ARGUMENT", "model 'flat'. Expected [1], got [2,1]"):
        infer(client, "one_row", {"x": np.int32([[5], [6]])})


def test_steps_see_the_shapes_of_the_ensembles_reshape(client):
    assert infer(client, "reshaped", {"x": np.int32([[5], [6]])})["y"].tolist() == [[6], [7]]


def test_an_ensemble_follows_its_members_new_version(client, module_repository):
    assert ask(client, "follows", 0) == {"y": 100}
    module_repository.add("changing", graphs.add_constant(200, np.int32, ROWS), version=2)
    wait_until(lambda: ask(client, "follows", 0) == {"y": 200}, 15, "the new version")


@pytest.mark.parametrize("name", BAD)
def test_a_faulty_graph_fails_at_load_and_says_where(client, name):
    (row,) = (row for row in client.get_model_repository_index().models if row.name == name)
    assert row.state == "UNAVAILABLE"
    assert BAD[name][1] in row.reason


def test_the_steps_of_a_sequence_are_not_answered_from_the_cache(client):
    flags = [{"sequence_start": True}, {}, {"sequence_end": True}]
    assert [ask(client, "cached", 2, sequence_id=77, **each)["y"] for each in flags] == [2, 4, 6]
