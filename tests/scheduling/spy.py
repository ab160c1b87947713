"""Drives `spy_model.py`. Holding an instance lets a test fill a queue without racing the scheduler."""

import contextlib
import json
import tempfile
from pathlib import Path

import numpy as np
from prometheus_client.parser import text_string_to_metric_families

from harness import wait_until
from harness.inference import send

CONFIG = """
backend: "python"
max_batch_size: %d
input [ { name: "x" data_type: TYPE_INT32 dims: [ -1 ] } ]
output [
  { name: "y" data_type: TYPE_INT32 dims: [ -1 ] },
  { name: "report" data_type: TYPE_STRING dims: [ 1 ] }
]
"""


def add_spy(repository, name, settings="", max_batch_size=8):
    repository.add(name, Path(__file__).with_name("spy_model.py"), CONFIG % max_batch_size + settings)


def report(future):
    return json.loads(future.result(30)["report"][0, 0])


def batches(futures):
    """The marks of the requests in each batch that `futures` were part of, in the order of running."""
    by_execution = {each["execution"]: each["batch"] for each in map(report, futures)}
    return [[request["x"][0][0] for request in batch] for _, batch in sorted(by_execution.items())]


class Spy:
    def __init__(self, server, client, model):
        self.server, self.client, self.model = server, client, model

    def send(self, mark, rows=1, width=1, extra=None, **options):
        inputs = {"x": np.full((rows, width), mark, np.int32), **(extra or {})}
        return send(self.client, self.model, inputs, **options)

    def pending(self):
        families = text_string_to_metric_families(self.server.session.get(self.server.metrics_url).text)
        (gauge,) = (each for each in families if each.name == "nv_inference_pending_request_count")
        return sum(sample.value for sample in gauge.samples if sample.labels["model"] == self.model)

    def queue(self, mark, **options):
        """Sends a request that will have to wait, and returns once it is waiting."""
        before = self.pending()
        future = self.send(mark, **options)
        wait_until(lambda: self.pending() > before or future.done(), 10, f"request {mark} to be queued")
        return future

    @contextlib.contextmanager
    def held(self, mark=0, **options):
        """Keeps one instance busy for the length of the block, and gives the request that does so."""
        with tempfile.TemporaryDirectory() as folder:
            gate = Path(folder, "gate")
            gate.touch()
            future = self.send(mark, parameters={"gate": str(gate)}, **options)
            wait_until(lambda: Path(f"{gate}.reached").exists() or future.done(), 10, "the gate")
            assert not future.done(), future.result()
            yield future
        future.result(30)
