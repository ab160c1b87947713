"""Operators, alone and together, get ONNX Runtime's answers from the embedded engine, or a refusal."""

import pickle
import re

import onnx
import pytest
from agreement import backend, compositions, edges

from harness import ROOT, cached

# The forms that each family may refuse. All others must run.
REFUSED = {
    edges.datatypes: r"Mean_|MatMul_|Reduce\w+_int|Sign_uint|\w+_(bool|uint32|uint64)_",
    edges.windows: r"ConvTranspose_(SAME|VALID)|\w+Pool_(SAME|VALID).*(ceil_mode|dilations)",
    edges.lengths: "reshape$",
}
SLOW = (edges.datatypes, edges.windows)


def sample(cases, step):
    return {name: cases[name] for name in sorted(cases)[::step]}


@pytest.mark.parametrize(
    ("family", "step"),
    [
        *((family, 7 if family in SLOW else 1) for family in edges.FAMILIES),
        *(pytest.param(family, 1, marks=pytest.mark.slow) for family in SLOW),
    ],
)
def test_edge_cases(verdicts, family, step):
    refused = verdicts(sample(edges.cases(family), step)).refused
    assert {name: why for name, why in refused.items() if not re.match(REFUSED.get(family, "$"), name)} == {}


@pytest.mark.parametrize("count", [200, pytest.param(5000, marks=pytest.mark.slow)])
def test_random_graphs(verdicts, count):
    assert len(verdicts(compositions.cases(count)).agreed) > 0.99 * count


@pytest.fixture(scope="module")
def backend_cases():
    return pickle.loads((cached("onnx-backend", backend.collect) / "cases").read_bytes())


def test_a_sample_of_the_backend_tests(verdicts, backend_cases):
    assert len(verdicts(sample(backend_cases, 13)).agreed) > 200


@pytest.mark.slow
def test_the_backend_tests_and_that_no_operator_goes_untested(verdicts, backend_cases):
    cases = backend_cases | edges.cases(edges.optimised)
    agreed = verdicts(cases).agreed
    assert len(agreed) > 3000
    tested = {node.op_type for name in agreed for node in onnx.load_from_string(cases[name].model).graph.node}
    table = (ROOT / "crates/runtimes/onnx/src/embedded/operators/table.rs").read_text()
    admitted = {name for row in re.findall(r'(?:ours|engine)\(\s*"([^"]+)"', table) for name in row.split()}
    assert len(admitted) > 100
    assert admitted - tested == set()
