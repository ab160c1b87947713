"""A real model on ONNX Runtime: how much of its speed survives serving, and whether memory returns."""

import json
import os
import statistics
import time
from pathlib import Path

import numpy as np
import onnxruntime
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray

from bench.figures import Figure
from bench.load import Http
from bench.process import Server
from bench.rig import Rig, Row

ENGINE = "--onnx-engine=onnxruntime"
CLIENTS = 16
CYCLES = 100
# Short inputs are the hard case, since the model's share of the time is least.
TOKENS = [101, 1996, 4248, 2829, 4419, 14523, 1012, 102]
ROW = {"input_ids": TOKENS, "attention_mask": [1] * len(TOKENS), "token_type_ids": [0] * len(TOKENS)}


class Direct:
    """ONNX Runtime called directly, on one thread."""

    def __init__(self) -> None:
        os.environ["ORT_DISABLE_TELEMETRY"] = "1"
        self.path = Path(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")).resolve()
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        self.session = onnxruntime.InferenceSession(self.path, options)

    def run(self, rows: int) -> NDArray[np.float32]:
        inputs = {name: np.array([values] * rows, np.int64) for name, values in ROW.items()}
        return np.asarray(self.session.run(None, inputs)[0])

    def rows_per_second(self, rows: int, rig: Rig) -> float:
        os.sched_setaffinity(0, rig.server_cpus)
        try:
            self.run(rows)
            done, started = 0, time.perf_counter()
            while (elapsed := time.perf_counter() - started) < rig.seconds:
                done += len(self.run(rows))
            return done / elapsed
        finally:
            os.sched_setaffinity(0, rig.load_cpus)

    def repository(self, rig: Rig) -> Path:
        (rig.folder / "models/minilm/1").mkdir(parents=True)
        (rig.folder / "models/minilm/1/model.onnx").symlink_to(self.path)
        return rig.folder / "models"

    def load(self, server: Server) -> Http:
        """Requests for binary output, as the official client sends by default."""
        expected = self.run(1).ravel()
        inputs = [
            {"name": name, "datatype": "INT64", "shape": [1, len(data)], "data": data}
            for name, data in ROW.items()
        ]
        body = json.dumps({"inputs": inputs, "parameters": {"binary_data_output": True}}).encode()

        def check(answer: bytes) -> bool:
            return np.allclose(
                np.frombuffer(answer[-expected.nbytes :], np.float32), expected, rtol=0, atol=1e-4
            )

        return Http(server, "/v2/models/minilm/infer", body, check, CLIENTS)


def _rows_and_batches(server: Server) -> NDArray[np.int64]:
    (totals,) = json.loads(server.call("/v2/models/minilm/stats"))["model_stats"]
    return np.array([totals["inference_count"], totals["execution_count"]])


def throughput(rig: Rig) -> list[Figure]:
    direct = Direct()
    load = direct.load(rig.infermux("serve", direct.repository(rig), ENGINE))
    rig.measure(load, 1)
    served, called, sizes = [], [], []
    for _ in range(rig.repeats):
        before = _rows_and_batches(load.server)
        run, _ = rig.measure(load, rig.seconds)
        rows, batches = _rows_and_batches(load.server) - before
        sizes.append(round(rows / batches))
        served.append(run.requests / run.seconds)
        called.append(direct.rows_per_second(sizes[-1], rig))
    what = f"MiniLM, {len(TOKENS)} tokens, {CLIENTS} clients"
    against = f"ONNX Runtime in batches of {statistics.median(sizes):g}"
    return [
        Figure(what, "rows/s", statistics.median(served), statistics.median(called), against, at_least=0.95)
    ]


def reloads(rig: Rig) -> list[Figure]:
    direct = Direct()
    repository = direct.repository(rig)
    server = rig.infermux(
        "tritonserver", f"--model-repository={repository}", "--model-control-mode=explicit", ENGINE
    )
    load = direct.load(server)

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
