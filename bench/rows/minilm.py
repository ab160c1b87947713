"""A real model on ONNX Runtime: how much of its speed survives serving, and whether memory returns.

There are 16 clients, against ONNX Runtime called directly at the same batch size.
"""

import json
import statistics
import time

import numpy as np
from numpy.typing import NDArray

from bench import models
from bench.figures import Figure
from bench.load import Http
from bench.process import Server
from bench.rig import Rig, Row

CLIENTS = 16
CYCLES = 100
# Short inputs are the hard case, since the model's share of the time is least.
TOKENS = 8


def _load(model: models.Model, server: Server) -> Http:
    """Requests for binary output, as the official client sends by default."""
    arrays = model.inputs(1)
    expected = model.run(arrays).ravel()
    inputs = [
        {"name": name, "datatype": "INT64", "shape": array.shape, "data": array.ravel().tolist()}
        for name, array in arrays.items()
    ]
    body = json.dumps({"inputs": inputs, "parameters": {"binary_data_output": True}}).encode()

    def check(answer: bytes) -> bool:
        return np.allclose(np.frombuffer(answer[-expected.nbytes :], np.float32), expected, rtol=0, atol=1e-4)

    return Http(server, "/v2/models/minilm/infer", body, check, CLIENTS)


def _rows_and_batches(server: Server) -> NDArray[np.int64]:
    (totals,) = json.loads(server.call("/v2/models/minilm/stats"))["model_stats"]
    return np.array([totals["inference_count"], totals["execution_count"]])


def throughput(rig: Rig) -> list[Figure]:
    model = models.minilm(TOKENS)
    load = _load(model, rig.infermux("serve", model.write(rig.folder / "models"), models.ENGINE))
    rig.measure(load, 1)
    served, called, sizes = [], [], []
    for _ in range(rig.repeats):
        before = _rows_and_batches(load.server)
        run, _ = rig.measure(load, rig.seconds)
        rows, batches = _rows_and_batches(load.server) - before
        sizes.append(round(rows / batches))
        served.append(run.requests / run.seconds)
        called.append(model.direct_rate(rig, sizes[-1], rig.seconds))
    what = f"MiniLM, {TOKENS} tokens, {CLIENTS} clients"
    against = f"ONNX Runtime in batches of {statistics.median(sizes):g}"
    return [
        Figure(what, "rows/s", statistics.median(served), statistics.median(called), against, at_least=0.95)
    ]


def reloads(rig: Rig) -> list[Figure]:
    model = models.minilm(TOKENS)
    repository = model.write(rig.folder / "models")
    server = rig.infermux(
        "tritonserver", f"--model-repository={repository}", "--model-control-mode=explicit", models.ENGINE
    )
    load = _load(model, server)

    def megabytes_after(cycles: int) -> float:
        for _ in range(cycles):
            server.call("/v2/repository/models/minilm/load", b"")
            load.verify()
            server.call("/v2/repository/models/minilm/unload", b"")
        # An unload is answered before it is done.
        time.sleep(2)
        return server.resident_megabytes()

    first, last = megabytes_after(1), megabytes_after(CYCLES - 1)
    what = f"Resident memory after {CYCLES} loads and unloads of MiniLM"
    return [Figure(what, "MB", last, first, "its level after the first", at_most=1.1)]


ROWS = [Row("minilm", throughput), Row("reloads", reloads)]
