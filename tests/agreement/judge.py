"""Holds the embedded engine to its promise: ONNX Runtime's answer, or a refusal at load."""

from dataclasses import dataclass, field

import ml_dtypes
import numpy as np
import onnxruntime
from onnxruntime.capi import onnxruntime_pybind11_state as state
from tritonclient.utils import InferenceServerException

from harness import Repository
from harness.inference import infer

REMEDY = "pip install onnxruntime"
ERRORS = (state.Fail, state.InvalidArgument, state.InvalidGraph, state.NotImplemented, state.RuntimeException)
# Relative, and absolute as a share of the largest value.
TOLERANCES = {
    np.float64: (1e-5, 1e-7),
    np.float32: (1e-4, 1e-5),
    np.float16: (4e-3, 2e-3),
    ml_dtypes.bfloat16: (2e-2, 1e-2),
}


@dataclass
class Case:
    model: bytes
    # Pairs of inputs and the outputs that they should get.
    exchanges: list


def case(model, requests):
    """With those of the requests that ONNX Runtime answers, or None if there are none."""
    model = model if isinstance(model, bytes) else model.SerializeToString()
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    try:
        session = onnxruntime.InferenceSession(model, options)
    except ERRORS:
        return None
    names, exchanges = [each.name for each in session.get_outputs()], []
    for inputs in requests:
        try:
            exchanges.append((inputs, dict(zip(names, session.run(None, inputs), strict=True))))
        except ERRORS:
            continue
    return Case(model, exchanges) if exchanges else None


def difference(answer, expected):
    if expected.dtype.kind in "OU":
        expected = np.array(
            [each if isinstance(each, bytes) else each.encode() for each in expected.flat], object
        ).reshape(expected.shape)
    if (answer.dtype, answer.shape) != (expected.dtype, expected.shape):
        return f"{answer.dtype}{answer.shape}, not {expected.dtype}{expected.shape}"
    if expected.dtype.type in TOLERANCES:
        relative, absolute = TOLERANCES[expected.dtype.type]
        answer, expected = answer.astype(np.float64), expected.astype(np.float64)
        scale = np.clip(np.abs(expected[np.isfinite(expected)]).max(initial=0), 1, 100)
        wrong = ~np.isclose(answer, expected, relative, absolute * scale, equal_nan=True)
    else:
        wrong = answer != expected
    return f"{answer[wrong][:4]}, not {expected[wrong][:4]}" if wrong.any() else None


def fault(client, name, exchanges):
    for inputs, expected in exchanges:
        shapes = [each.shape for each in inputs.values()]
        try:
            answers = infer(client, name, inputs)
        except InferenceServerException as error:
            return f"for {shapes}: {error.message()}"
        for output, values in expected.items():
            if found := difference(answers[output], values):
                return f"for {shapes}, '{output}' is {found}"
    return None


@dataclass
class Verdicts:
    agreed: set = field(default_factory=set)
    refused: dict = field(default_factory=dict)
    faults: dict = field(default_factory=dict)


def judge(start, folder, cases, at_once=400):
    verdicts, names = Verdicts(), list(cases)
    for first in range(0, len(names), at_once):
        repository = Repository(folder / str(first))
        for name in names[first : first + at_once]:
            repository.add(name, cases[name].model)
        with start("serve", repository, "--onnx-engine=embedded") as server, server.http_client() as client:
            for row in client.get_model_repository_index():
                name = row["name"]
                if row["state"] != "READY":
                    (verdicts.refused if REMEDY in row["reason"] else verdicts.faults)[name] = row["reason"]
                elif found := fault(client, name, cases[name].exchanges):
                    verdicts.faults[name] = found
                else:
                    verdicts.agreed.add(name)
    assert len(verdicts.agreed) + len(verdicts.refused) + len(verdicts.faults) == len(cases)
    return verdicts
