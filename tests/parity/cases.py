"""Makes inference requests from a seed: sound ones, and ones with exactly one fault."""

import dataclasses
import math
from dataclasses import dataclass, field

import numpy as np

from parity.models import DATATYPES

WORDS = ["", "plain", "naïve 日本 😀", 'quote " slash \\ /', "line\nbreak\ttab", "nul\0byte"]
ERROR_CODES = [
    "INVALID_ARG",
    "NOT_FOUND",
    "INTERNAL",
    "UNAVAILABLE",
    "UNSUPPORTED",
    "ALREADY_EXISTS",
    "UNKNOWN",
]


@dataclass
class Input:
    """`name`, `datatype` and `shape` are what the request claims, and `values` is what it carries."""

    name: str
    datatype: str
    shape: list
    values: np.ndarray = field(repr=False)


@dataclass
class Case:
    model: str
    inputs: list
    outputs: dict = field(default_factory=dict)
    parameters: dict = field(default_factory=dict)
    version: str = ""
    id: str = ""
    fault: str = ""


def values(random, datatype, count):
    kind = DATATYPES[datatype]
    if datatype == "BYTES":
        return np.array([random.choice(WORDS).encode() for _ in range(count)], object)
    if datatype == "BOOL":
        pool = [False, True]
    elif datatype.startswith("FP"):
        limits = np.finfo(kind)
        pool = [0.0, -0.0, 0.1, limits.max, limits.smallest_subnormal, math.inf, -math.inf, math.nan]
        # With many more digits, Triton's JSON parser is sometimes one bit off.
        pool += [round(random.uniform(-1000, 1000), 6) for _ in range(8)]
    else:
        limits = np.iinfo(kind)
        pool = [0, limits.min, limits.max, *(random.randint(limits.min, limits.max) for _ in range(3))]
    return np.array(random.choices(pool, k=count), kind)


def _input(name, datatype, shape, data):
    return Input(name, datatype, shape, np.array(data, DATATYPES[datatype]))


def _some(random, names):
    return {name: {} for name in random.sample(names, random.randint(0, len(names)))}


def echo(random):
    datatypes = random.sample(list(DATATYPES), random.randint(1, 3))
    shapes = [[random.choice([0, 1, 1, 2, 3, 3]) for _ in range(2)] for _ in datatypes]
    inputs = [
        Input(f"in_{datatype}", datatype, shape, values(random, datatype, math.prod(shape)))
        for datatype, shape in zip(datatypes, shapes, strict=True)
    ]
    return Case("echo", inputs, _some(random, [f"out_{datatype}" for datatype in datatypes]))


def pair(random):
    rows, model = random.randint(1, 8), random.choice(["add_sub", "add_sub", "chain"])
    inputs = [
        _input(name, "FP32", [rows, 4], [random.uniform(-99, 99) for _ in range(rows * 4)])
        for name in random.sample("ab", 2)
    ]
    case = Case(model, inputs, _some(random, ["sum", "difference"]))
    for parameters in case.outputs.values():
        if random.random() < 0.4:
            parameters["classification"] = random.randint(1, 6)
    case.version = random.choice(["", "1", "2"] if model == "add_sub" else ["", "1"])
    case.parameters = random.choice([{}, {}, {"priority": random.randint(0, 3)}, {"timeout": 60_000_000}])
    return case


def reshaped(random):
    rows = random.randint(1, 4)
    x = _input("x", "INT32", [rows, 2, 3], [random.randint(-99, 99) for _ in range(rows * 6)])
    return Case("reshaped", [x], _some(random, ["sums", "rank"]))


def witness(random):
    choices = {
        "word": random.choice(WORDS[:3]),
        "whole": random.randint(-(2**63), 2**63 - 1),
        "flag": True,
        "share": 0.25,
    }
    parameters = dict(random.sample(list(choices.items()), random.randint(0, 4)))
    text = _input("text", "BYTES", [1], [random.choice(WORDS).encode()])
    return Case("witness", [text], _some(random, ["seen"]), parameters)


def sound(random):
    case = random.choice([echo, echo, pair, pair, reshaped, witness])(random)
    case.id = random.choice(["", "7", "naïve id"])
    return case


def sequence_step(random):
    """Steps of a few sequences in any order, so that many come before a start or after an end."""
    parameters = {"sequence_id": random.choice([0, 1, 2, 3, 2**40])}
    parameters |= {f"sequence_{edge}": True for edge in ("start", "end") if random.random() < 0.25}
    return Case(
        "total", [_input("x", "INT32", [1, 1], [random.randint(-99, 99)])], parameters=parameters, id="step"
    )


def count(n, **parameters):
    return Case("count", [_input("n", "INT32", [1], [n])], parameters=parameters, id="counting")


def _resize(tensor, shape):
    tensor.shape, tensor.values = shape, np.resize(tensor.values, math.prod(shape))


def _retype(tensor):
    tensor.datatype, tensor.values = "INT64", np.arange(tensor.values.size)


def _rows(case, rows):
    for tensor in case.inputs:
        _resize(tensor, [rows, *tensor.shape[1:]])


# Each takes a sound case for `add_sub` or `chain` and one of its inputs, and spoils it.
FAULTS = {
    "unknown model": lambda case, _: setattr(case, "model", "absent"),
    "unknown version": lambda case, _: setattr(case, "version", "9"),
    "version that is no number": lambda case, _: setattr(case, "version", "latest"),
    "missing input": lambda case, tensor: setattr(case, "inputs", [tensor]),
    "no inputs": lambda case, _: case.inputs.clear(),
    "unknown input": lambda _, tensor: setattr(tensor, "name", "c"),
    "extra input": lambda case, tensor: case.inputs.append(dataclasses.replace(tensor, name="c")),
    "repeated input": lambda case, tensor: case.inputs.append(tensor),
    "unknown output": lambda case, _: case.outputs.update(product={}),
    "other datatype": lambda _, tensor: _retype(tensor),
    "no such datatype": lambda _, tensor: setattr(tensor, "datatype", "FLOAT"),
    "wrong rank": lambda _, tensor: _resize(tensor, [*tensor.shape, 1]),
    "wrong dimension": lambda _, tensor: _resize(tensor, [tensor.shape[0], 5]),
    "negative dimension": lambda _, tensor: setattr(tensor, "shape", [tensor.shape[0], -4]),
    "too many rows": lambda case, _: _rows(case, 9),
    "no rows": lambda case, _: _rows(case, 0),
    "rows that differ": lambda _, tensor: _resize(tensor, [tensor.shape[0] % 8 + 1, 4]),
    "too few values": lambda _, tensor: setattr(tensor, "values", tensor.values[:-1]),
    "too many values": lambda _, tensor: setattr(tensor, "values", np.tile(tensor.values, 2)),
    "reserved parameter": lambda case, _: case.parameters.update(triton_own=1),
    "priority as text": lambda case, _: case.parameters.update(priority="high"),
    "negative priority": lambda case, _: case.parameters.update(priority=-1),
    "start flag as text": lambda case, _: case.parameters.update(sequence_id=1, sequence_start="yes"),
    "no classes": lambda case, _: case.outputs.update(sum={"classification": 0}),
    "unknown region": lambda case, _: case.outputs.update(
        sum={"shared_memory_region": "absent", "shared_memory_byte_size": 128}
    ),
}


def faulty(random):
    """One case for each fault, and for each error that a model can give."""
    for fault, spoil in FAULTS.items():
        case = dataclasses.replace(pair(random), fault=fault, id="faulty")
        spoil(case, random.choice(case.inputs))
        yield case
    for code in ERROR_CODES:
        yield Case(
            "witness",
            [_input("text", "BYTES", [1], [code.encode()])],
            fault=f"the model's {code}",
            id="faulty",
        )
    yield dataclasses.replace(count(1), fault="one answer from a decoupled model")
