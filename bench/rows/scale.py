"""Whether ten times the connections, the models or the bytes make each one dearer."""

import dataclasses
import json

import numpy as np

from bench import tiny
from bench.figures import Figure
from bench.load import Http
from bench.process import Server
from bench.rig import Rig, Row

# One image of 224x224x3, and ten.
FLOATS = 150_528
ANY_LENGTH = tiny.graph(
    "add (float[1, n] INPUT0) => (float[1, n] OUTPUT0) <float one = {1}> { OUTPUT0 = Add(INPUT0, one) }"
)


def _tenfold(
    rig: Rig, what: str, loads: dict[str, Http], sizes: tuple[float, float] = (1, 1)
) -> list[Figure]:
    # CPU time settles sooner than a rate does.
    rates = dataclasses.replace(rig, seconds=max(1, rig.seconds // 3)).race(loads)
    few, many = (rate.cpu_microseconds / size for rate, size in zip(rates.values(), sizes, strict=True))
    return [Figure(what, "µs", many, few, next(iter(loads)), at_most=1.2, rates=rates)]


def _tiny_models(rig: Rig, count: int) -> Http:
    names = [f"tiny{index}" for index in range(count)]
    for name in names:
        tiny.write_model(rig.folder / str(count), name, model=tiny.ADD_ONE)
    return tiny.load(rig.infermux("serve", rig.folder / str(count), tiny.EMBEDDED), names, 1)


def connections(rig: Rig) -> list[Figure]:
    load = _tiny_models(rig, 1)
    loads = {f"{count} connections": dataclasses.replace(load, connections=count) for count in (64, 640)}
    return _tenfold(rig, "640 connections, CPU per request", loads)


def models(rig: Rig) -> list[Figure]:
    loads = {f"{count} models": _tiny_models(rig, count) for count in (10, 100)}
    return _tenfold(rig, "100 models in turn, CPU per request", loads)


def _binary(server: Server, floats: int) -> Http:
    values = np.arange(floats, dtype=np.float32)
    size = {"binary_data_size": values.nbytes}
    inputs = [{"name": "INPUT0", "shape": [1, floats], "datatype": "FP32", "parameters": size}]
    head = json.dumps({"inputs": inputs, "parameters": {"binary_data_output": True}}).encode()
    headers, expected = {"Inference-Header-Content-Length": str(len(head))}, (values + 1).tobytes()
    body = head + values.tobytes()
    return Http(server, "/v2/models/add/infer", body, lambda answer: answer.endswith(expected), 8, headers)


def tensor_size(rig: Rig) -> list[Figure]:
    repository = tiny.write_model(rig.folder / "models", "add", model=ANY_LENGTH)
    server = rig.infermux("serve", repository, tiny.EMBEDDED)
    loads = {"0.6 MB tensors": _binary(server, FLOATS), "6 MB tensors": _binary(server, 10 * FLOATS)}
    return _tenfold(rig, "6 MB tensors, CPU per MB", loads, (4e-6 * FLOATS, 4e-5 * FLOATS))


ROWS = [Row("scale-connections", connections), Row("scale-models", models), Row("scale-tensors", tensor_size)]
