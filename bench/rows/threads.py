"""Whether the default threads match the best split of two cores into instances and threads."""

import dataclasses
import statistics

from bench import generator, models
from bench.figures import Figure
from bench.rig import Rig, Row


def threads(rig: Rig) -> list[Figure]:
    # The load takes about 1% of a core here, so it shares the server's.
    rig = dataclasses.replace(rig, server_cpus=[*rig.server_cpus, *rig.load_cpus])
    model = models.resnet()
    server = model.verified(rig.infermux("serve", model.write(rig.folder / "models"), models.ENGINE))

    def compare(what: str, clients: int, splits: list[tuple[int, int]]) -> Figure:
        def served() -> float:
            flags = [*model.flags, f"--connections={clients}", f"--duration={rig.seconds}"]
            return float(generator.run(rig, server, model.name, *flags)["answered_per_second"])

        rounds = [
            (served(), *(model.direct_rate(rig, 1, rig.seconds, *split) for split in splits))
            for _ in range(rig.repeats)
        ]
        ours, *direct = map(statistics.median, zip(*rounds, strict=True))
        best, (instances, each) = max(zip(direct, splits, strict=True))
        return Figure(what, "rows/s", ours, best, f"ONNX Runtime, {instances} x {each} threads")

    return [
        compare("ResNet-18 on two cores, one client", 1, [(1, 2)]),
        compare("ResNet-18 on two cores, saturated", 8, [(1, 2), (2, 1)]),
    ]


ROWS = [Row("threads", threads)]
