"""What the soak's bucket holds at the start."""

import functools
from pathlib import Path

from soak import kinds
from soak.language import Language
from soak.trial import Trial
from stores.samples import padded

from harness.calls import Http
from harness.configs import ensemble
from harness.graphs import add_constant
from scheduling.stateful import SUMMING, summing

WORKER = Path(__file__).with_name("worker_model.py").read_text()
WORKER_CONFIG = """
max_batch_size: 4
input { name: "x" data_type: TYPE_INT32 dims: [3] }
output { name: "y" data_type: TYPE_INT32 dims: [2] }
"""


def add(version, size=1 << 20):
    """Adds its own version's number."""
    return {f"add/{version}/model.onnx": padded(version, size)}


class Kinds:
    """The models that bring their own steps."""

    def __init__(self, folder):
        self.language, self.trial = Language(folder), Trial(folder)
        others = kinds.Trees(folder), kinds.Mlflow(), kinds.Embedder(), kinds.Reranker(), kinds.Photos()
        self.swapped = [self.language, *others]
        self.all = [*self.swapped, self.trial]

    def settings(self):
        return "".join(f"[models.{kind.name}]\n{kind.settings}\n" for kind in self.all)

    def steps(self, server):
        return {
            f"{kind.name}.{step}": functools.partial(getattr(kind, step), Http(server.address))
            for kind in self.all
            for step in kind.steps
        }


def first():
    return {
        **add(1),
        # It is never swapped, so its statistics cover the whole run.
        "counted/1/model.onnx": add_constant(0),
        "chain/config.pbtxt": ensemble("add", "add"),
        "chain/1/": b"",
        "sum/config.pbtxt": SUMMING
        % ("max_sequence_idle_microseconds: 10000000 oldest {}", "zero_data: true"),
        "sum/1/model.onnx": summing(),
        "work/config.pbtxt": WORKER_CONFIG + "dynamic_batching {}",
        "work/1/model.py": WORKER,
        "stream/config.pbtxt": WORKER_CONFIG + "model_transaction_policy { decoupled: true }",
        "stream/1/model.py": WORKER,
    }
