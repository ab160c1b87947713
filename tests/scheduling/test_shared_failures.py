"""A request that fails its batch: the others get their answers or a neutral error, and never its data."""

import io
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import requests

from harness import wait_until
from harness.configs import ensemble
from harness.graphs import model, node, value
from harness.inference import infer, refused, send
from python_backend.torch_models import script
from scheduling.spy import add_spy
from scheduling.stateful import PATIENT, SUMMING, summing

BAD = 987654
PORTS = """
input { name: "x" data_type: TYPE_INT32 dims: [1] }
output { name: "y" data_type: TYPE_INT32 dims: [1] }
"""
ONE = "instance_group { count: 1 }"
#: Both wait for four steps, for a time that no test lasts.
STRATEGIES = {
    "direct": "direct { minimum_slot_utilization: 1 max_queue_delay_microseconds: 100000000 }",
    "oldest": "oldest { max_candidate_sequences: 4 max_queue_delay_microseconds: 100000000 }",
}
PYTHON = """
import os
import numpy as np
import triton_python_backend_utils as pb_utils

class TritonPythonModel:
    totals = {}

    def execute(self, requests):
        return [self.answer(each, {it.name(): it.as_numpy() for it in each.inputs()}) for each in requests]

    def answer(self, request, inputs):
        x = inputs["x"]
        if x.item() > 9:
            raise ValueError(f"{x.item()} is no digit")
        %s
        return pb_utils.InferenceResponse([pb_utils.Tensor("y", x), pb_utils.Tensor("next", x)])
"""
SERVER_STATE = 'x += inputs["total"]'
OWN_STATE = "x = self.totals[request.correlation_id()] = x + self.totals.get(request.correlation_id(), 0)"
RELAY = """
import triton_python_backend_utils as pb_utils

class TritonPythonModel:
    def execute(self, requests):
        return [self.answer(each) for each in requests]

    def answer(self, request):
        step = {"correlation_id": request.correlation_id(), "flags": request.flags()}
        return pb_utils.InferenceRequest(model_name="%s", inputs=request.inputs(), **step).exec()
"""
SERVICE = """
import asyncio
import infermux
from infermux.exceptions import InvalidArgument

@infermux.service
class Inner:
    @infermux.api(batchable=True)
    async def check(self, numbers: list[int]) -> list[int]:
        if max(numbers) > 9:
            raise InvalidArgument(f"{max(numbers)} is no digit")
        return numbers

@infermux.service
class Outer:
    inner = infermux.depends(Inner)

    @infermux.api(batchable=True)
    async def check(self, numbers: list[int]) -> list[int]:
        await asyncio.sleep(0.2)
        return await self.inner.check(numbers)

    @infermux.api
    async def relay(self, numbers: list[int]) -> list[str]:
        async def one(number):
            try:
                return str(await self.inner.check([number]))
            except InvalidArgument as error:
                return str(error)

        return await asyncio.gather(*map(one, numbers))
"""


def digits(*nodes, inputs=("x",), outputs=("y",), **constants):
    """`digit` is x, which must be below 10."""
    ports = ([value(name, np.int32, ["n", 1]) for name in names] for names in (inputs, outputs))
    table = {"table": np.arange(10, dtype=np.int32), **constants}
    return model([node("Gather", ["table", "x"], ["digit"]), *nodes], *ports, table)


def summing_digits():
    nodes = node("Add", ["digit", "total"], ["next"]), node("Identity", ["next"], ["y"])
    return digits(*nodes, inputs=("x", "total"), outputs=("y", "next"))


def row_numbers():
    nodes = node("Div", ["digit", "ten"], ["zero"]), node("Add", ["zero", "one"], ["ones"])
    rows = node("CumSum", ["ones", "axis"], ["y"], exclusive=1)
    return digits(*nodes, rows, ten=np.int32(10), one=np.int32(1), axis=0)


def torch_files():
    import torch

    class Stateless(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.table = torch.nn.Embedding.from_pretrained(torch.arange(10.0).reshape(10, 1))

        def forward(self, x: torch.Tensor, total: torch.Tensor):
            total = total + self.table(x[:, 0]).int()
            return {"y": total, "next": total}

    class Stateful(Stateless):
        def __init__(self):
            super().__init__()
            self.register_buffer("runs", torch.zeros(1))

        def forward(self, x: torch.Tensor, total: torch.Tensor):
            self.runs.add_(1)
            total = total + self.table(x[:, 0]).int()
            return {"y": total, "next": total}

    def saved(save, thing):
        save(thing, file := io.BytesIO())
        return file.getvalue()

    def exported(module):
        rows = {0: torch.export.Dim.DYNAMIC}
        example = tuple(torch.zeros(2, 1, dtype=torch.int32) for _ in range(2))
        return torch.export.export(module, example, dynamic_shapes=(rows, rows))

    with warnings.catch_warnings(action="ignore"):
        return {
            "script": (saved(lambda it, file: file.write(it.save_to_buffer()), script(Stateless())), "pt"),
            "own_script": (saved(lambda it, file: file.write(it.save_to_buffer()), script(Stateful())), "pt"),
            "exported": (saved(torch.export.save, exported(Stateless())), "pt2"),
            "own_exported": (saved(torch.export.save, exported(Stateful())), "pt2"),
        }


@pytest.fixture(scope="module")
def server(module_repository, module_start):
    add = module_repository.add

    def stateful(strategy):
        return SUMMING % (f"{PATIENT} {STRATEGIES[strategy]}", "zero_data: true") + ONE

    for strategy in STRATEGIES:
        add(f"onnx_{strategy}", summing_digits(), stateful(strategy))
        add(f"python_{strategy}", PYTHON % SERVER_STATE, stateful(strategy))
    add("replaced", PYTHON % f"x.item() == 0 and os._exit(1); {SERVER_STATE}", stateful("oldest"))
    add("own_python", PYTHON % OWN_STATE, stateful("oldest"))
    for name, (content, extension) in torch_files().items():
        add(name, content, 'backend: "pytorch"' + stateful("direct"), filename=f"model.{extension}")
    direct = f"max_batch_size: 4 {PORTS} {ONE} sequence_batching {{ {PATIENT} {STRATEGIES['direct']} }}"
    add("rows", row_numbers(), direct)
    full = "dynamic_batching { max_queue_delay_microseconds: 100000000 }"
    add("python", PYTHON % "", f"max_batch_size: 2 {PORTS} {full}")
    add("large", digits(node("Identity", ["digit"], ["y"])), f"max_batch_size: 200 {PORTS} {ONE} {full}")

    add("digit", digits(node("Identity", ["digit"], ["y"])))
    add("lone", summing_digits(), SUMMING % (PATIENT, "zero_data: true"))
    add("summing", summing(), SUMMING % (PATIENT, "zero_data: true"))
    add_spy(module_repository, "spy")
    add("echo", PYTHON % "", f"max_batch_size: 4 {PORTS} {ONE}")
    for name, callee in {"relay": "summing", "far_relay": "relay"}.items():
        add(name, RELAY % callee, f"max_batch_size: 4 {PORTS} {ONE}")
    for name, members in {
        "before": "digit summing",
        "after": "summing digit",
        "held": "spy summing",
        "python_before": "echo lone",
        "relayed": "relay digit",
        "far_relayed": "far_relay digit",
    }.items():
        add(name, config=ensemble(*members.split(), tensors=f"max_batch_size: 4 {PORTS}"))
    add("outer", config=ensemble("after", tensors=f"max_batch_size: 4 {PORTS}"))
    maps = 'input_map { key: "x" value: "x" } output_map { key: "y" value: "z" }'
    side = f'step {{ model_name: "digit" model_version: -1 {maps} }} '
    z = 'output { name: "z" data_type: TYPE_INT32 dims: [1] }'
    forked = ensemble("summing", tensors=f"max_batch_size: 4 {PORTS} {z}")
    add("forked", config=forked.replace("ensemble_scheduling {", "ensemble_scheduling { " + side))
    return module_start("serve", module_repository)


def outcomes(futures):
    return [each.exception(30) or each.result()["y"].item() for each in futures]


def together(client, name, values, **flags):
    """One step of each of the sequences 1, 2 and so on."""
    inputs = ({"x": np.int32([[x]])} for x in values)
    return outcomes([send(client, name, x, sequence_id=n, **flags) for n, x in enumerate(inputs, 1)])


def step(client, name, sequence, x, outputs=None, **flags):
    answer = infer(client, name, {"x": np.int32([[x]])}, outputs, sequence_id=sequence, **flags)
    return next(iter(answer.values())).item()


@pytest.mark.parametrize(
    "name", ["onnx_direct", "onnx_oldest", "python_direct", "python_oldest", "script", "exported"]
)
def test_only_the_bad_step_fails_and_it_leaves_its_state_alone(client, name):
    assert together(client, name, [1, 2, 3, 4], sequence_start=True) == [1, 2, 3, 4]
    first, second, bad, fourth = together(client, name, [1, 1, BAD, 1])
    assert [first, second, fourth] == [2, 3, 5]
    assert "shared" not in bad.message()
    assert together(client, name, [1, 1, 1, 1], sequence_end=True) == [3, 4, 4, 6]


def test_last_steps_run_again_on_a_worker_that_replaced_another(client):
    assert all(
        "exited" in error.message() for error in together(client, "replaced", [0] * 4, sequence_start=True)
    )
    assert together(client, "replaced", [1, 2, 3, 4], sequence_start=True) == [1, 2, 3, 4]
    assert together(client, "replaced", [BAD, 1, 1, 1], sequence_end=True)[1:] == [3, 4, 5]


def test_steps_that_run_again_keep_their_rows(client):
    rows = together(client, "rows", [1] * 4, sequence_start=True)
    assert sorted(rows) == [0, 1, 2, 3]
    assert together(client, "rows", [BAD, 1, 1, 1], sequence_end=True)[1:] == rows[1:]


@pytest.mark.parametrize("name", ["own_python", "own_script", "own_exported"])
def test_a_model_with_state_of_its_own_runs_no_step_twice_and_the_sequences_end(client, name):
    assert together(client, name, [1, 2, 3, 4], sequence_start=True) == [1, 2, 3, 4]
    for error in together(client, name, [1, 1, BAD, 1]):
        assert "ABORTED" in error.status() and "its sequence has ended" in error.message()
        assert str(BAD) not in error.message()
    assert all("START flag" in error.message() for error in together(client, name, [1] * 4))


def test_a_sequence_whose_start_failed_has_not_begun(client):
    with refused("INVALID_ARGUMENT", ""):
        step(client, "lone", 1, BAD, sequence_start=True)
    with refused("INVALID_ARGUMENT", "START flag"):
        step(client, "lone", 1, 1)


def test_an_exception_in_a_shared_python_batch_goes_to_the_log_alone(server, client):
    for error in outcomes([send(client, "python", {"x": np.int32([[x]])}) for x in (1, BAD)]):
        assert "shared with others" in error.message() and str(BAD) not in error.message()
    server.wait_for_log(f"{BAD} is no digit")


def test_past_the_search_for_bad_requests_nobody_sees_anothers_value(client):
    values = [BAD + n if n % 2 else 1 for n in range(200)]
    answers = outcomes([send(client, "large", {"x": np.int32([[x]])}) for x in values])
    assert any("shared with others" in str(answer) for answer in answers)
    for x, answer in zip(values, answers, strict=True):
        assert not any(str(other) in str(answer) for other in set(values) - {1, x})


def test_in_a_services_nested_batches_only_the_bad_call_fails(start, tmp_path):
    (tmp_path / "digits.py").write_text(SERVICE)
    server = start("serve", "digits:Outer", cwd=tmp_path)

    def post(path, *numbers):
        return requests.post(server.url + path, json={"numbers": numbers}, timeout=30)

    assert post("/relay", 1, BAD).json() == ["[1]", f"{BAD} is no digit"]
    with ThreadPoolExecutor(8) as pool:
        answers = list(pool.map(lambda x: post("/check", x), [1] * 4 + [BAD] + [1] * 3))
    assert f"{BAD} is no digit" in answers.pop(4).text
    assert [answer.json() for answer in answers] == [[1]] * 7


def test_an_ensembles_sequence_outlives_a_step_that_no_member_took(client):
    step(client, "before", 1, 1, sequence_start=True)
    with refused("INVALID_ARGUMENT", "in ensemble"):
        step(client, "before", 1, BAD)
    assert step(client, "before", 1, 1, sequence_end=True) == 2


def test_a_python_member_that_passes_nothing_on_has_not_taken_the_step(client):
    step(client, "python_before", 5, 1, sequence_start=True)
    with refused("INVALID_ARGUMENT", "in ensemble"):
        step(client, "python_before", 5, -BAD)
    assert step(client, "python_before", 5, 1, sequence_end=True) == 2


@pytest.mark.parametrize("name", ["after", "outer", "relayed", "far_relayed"])
def test_an_ensembles_sequence_ends_at_a_step_that_was_taken_in_part(client, name):
    step(client, name, 2, 1, sequence_start=True)
    with refused("INVALID_ARGUMENT", "in ensemble"):
        step(client, name, 2, BAD)
    with refused("INVALID_ARGUMENT", "START flag"):
        step(client, name, 2, -BAD)


def test_an_ensembles_sequence_ends_if_a_step_is_cancelled_on_its_way(client, spy):
    step(client, "held", 3, 1, sequence_start=True)
    with spy("spy").held():
        lost = send(client, "held", {"x": np.int32([[1]])}, sequence_id=3)
        wait_until(lambda: spy("spy").pending() == 1)
        lost.call.cancel()
        wait_until(lambda: spy("spy").pending() == 0)
    with refused("INVALID_ARGUMENT", "START flag"):
        step(client, "held", 3, 1)


def test_a_stateful_member_gets_a_step_that_asks_for_none_of_its_outputs(client):
    assert step(client, "forked", 4, 5, ["z"], sequence_start=True) == 5
    assert step(client, "forked", 4, 1, ["y"], sequence_end=True) == 6
