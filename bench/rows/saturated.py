"""How much of the runtime's best speed is left once a model is served with no tuning.

The runtime is called directly, at its best batch size.
"""

import statistics

from bench import models
from bench.figures import Figure
from bench.rig import Rig, Row


def _saturated(rig: Rig, what: str, model: models.Model, sizes: list[int]) -> list[Figure]:
    server = model.verified(rig.infermux("serve", model.write(rig.folder / "models"), models.ENGINE))

    def served_rate() -> float:
        return model.served_rate(rig, server, 2 * sizes[-1])

    best = max(sizes, key=lambda rows: model.direct_rate(rig, rows, rig.seconds / 4))
    served_rate()
    rounds = [(served_rate(), model.direct_rate(rig, best, rig.seconds)) for _ in range(rig.repeats)]
    served, direct = (statistics.median(rates) for rates in zip(*rounds, strict=True))
    return [Figure(what, "rows/s", served, direct, f"ONNX Runtime in batches of {best}", at_least=0.98)]


def minilm(rig: Rig) -> list[Figure]:
    """Short texts are the hard case: batching matters most, and the model's share of the time is least."""
    return _saturated(rig, "MiniLM, 8 tokens, saturated", models.minilm(8), [1, 4, 8, 16, 32, 64])


def resnet(rig: Rig) -> list[Figure]:
    return _saturated(rig, "ResNet-18, saturated", models.resnet(), [1, 2, 4, 8])


ROWS = [Row("saturated-minilm", minilm), Row("saturated-resnet", resnet)]
