"""What a user gives up by installing nothing: the embedded engine, against ONNX Runtime called directly.

It has one client, and ONNX Runtime a thread for each core.
"""

import statistics

from bench import models, tiny
from bench.figures import Figure
from bench.rig import Rig, Row


def _compare(what: str, model: models.Model, rig: Rig) -> list[Figure]:
    """With one client, since it is harder to share one row among cores than to give each its own."""
    repository = model.write(rig.folder / "models")

    def on(cores: str, rig: Rig) -> Figure:
        with model.verified(rig.infermux("serve", repository, tiny.EMBEDDED)) as server:
            threads = len(rig.server_cpus)
            rounds = [
                (model.served_rate(rig, server, 1), model.direct_rate(rig, 1, rig.seconds, threads=threads))
                for _ in range(rig.repeats)
            ]
        ours, theirs = map(statistics.median, zip(*rounds, strict=True))
        return Figure(f"{what}, embedded, {cores}", "rows/s", ours, theirs, "ONNX Runtime", at_least=0.7)

    return [on("one core", rig), on("two cores", rig.on_two_cores())]


ROWS = [
    Row("embedded-resnet-18", lambda rig: _compare("ResNet-18", models.resnet(18), rig)),
    Row("embedded-resnet-50", lambda rig: _compare("ResNet-50", models.resnet(50), rig)),
    Row("embedded-minilm", lambda rig: _compare("MiniLM, 128 tokens", models.minilm(128), rig)),
]
