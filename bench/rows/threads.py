"""How well more than one core is used: by a real model, by one large request, and by the server itself.

A real model has one client and then eight, against the runtime called directly with the best of three
splits into batches, instances and threads. The load shares the server's two cores if there is no third. The
tiny model runs on 2, 4 and 8 cores, as far as the machine has them.
"""

import statistics
import subprocess
from dataclasses import replace

from bench import models, tiny
from bench.figures import Figure
from bench.process import pinned
from bench.rig import Rig, Row

TOKENS = 128
MANY_ROWS = 32
MOST_CORES = 8


def real_model(what: str, model: models.Model, rig: Rig) -> list[Figure]:
    rig = rig.on_two_cores()
    server = model.verified(rig.infermux("serve", model.write(rig.folder / "models"), models.ENGINE))

    def compare(load: str, clients: int, splits: list[tuple[int, int, int]], target: float) -> Figure:
        def direct(split: tuple[int, int, int], seconds: float) -> float:
            rows, instances, threads = split
            return model.direct_rate(rig, rows, seconds, instances, threads)

        best = max(splits, key=lambda split: direct(split, rig.seconds / 2))
        model.served_rate(rig, server, clients)
        rounds = [
            (model.served_rate(rig, server, clients), direct(best, rig.seconds)) for _ in range(rig.repeats)
        ]
        ours, theirs = map(statistics.median, zip(*rounds, strict=True))
        against = "ONNX Runtime in batches of {}, {} x {} threads".format(*best)
        return Figure(f"{what} on two cores, {load}", "rows/s", ours, theirs, against, at_least=target)

    return [
        compare("one client", 1, [(1, 1, 2)], 0.96),
        compare("saturated", 8, [(1, 2, 1), (4, 2, 1), (4, 1, 2)], 0.95),
    ]


def _on_two_and_one(rig: Rig, model: models.Model, engine: str, rows: int) -> tuple[float, float]:
    """One client's rows a second, from a server with two cores and from one with only the first."""
    repository = model.write(rig.folder / engine)
    servers = [each.infermux("serve", repository, engine) for each in (rig.on_two_cores(), rig)]
    # Only once the server knows their cost are the rows cut into pieces.
    _warm_up, *rounds = (
        [model.served_rate(rig, it, 1, rows) for it in servers] for _ in range(1 + rig.repeats)
    )
    model.verified(servers[0], rows)
    two, one = map(statistics.median, zip(*rounds, strict=True))
    return two, one


def many_rows(rig: Rig) -> list[Figure]:
    def compare(engine: str, flag: str) -> Figure:
        two, one = _on_two_and_one(rig, models.minilm(TOKENS // 4), flag, MANY_ROWS)
        what = f"MiniLM, one request of {MANY_ROWS} rows, two cores, {engine}"
        return Figure(what, "rows/s", two, one, "one core", at_least=1.8)

    return [compare("ONNX Runtime", models.ENGINE), compare("embedded engine", tiny.EMBEDDED)]


def busy_neighbour(rig: Rig) -> list[Figure]:
    """A second core that another process wants too should not make a run slower than none."""
    model = models.resnet()
    with subprocess.Popen(pinned(["sh", "-c", "while :; do :; done"], rig.all_cpus[1:2])) as neighbour:
        try:
            two, one = _on_two_and_one(rig, model, tiny.EMBEDDED, 1)
        finally:
            neighbour.kill()
    return [Figure("ResNet-18, embedded, two cores of which one is busy", "rows/s", two, one, "one core")]


def tiny_model(rig: Rig) -> list[Figure]:
    """What all threads share shows as more CPU time for each request, even where the load limits the rate."""
    repository = tiny.write_model(rig.folder / "models", "tiny", model=tiny.ADD_ONE)
    counts = [count for count in (1, 2, 4, MOST_CORES) if count <= len(rig.all_cpus)]
    loads = {}
    for count in counts:
        server = replace(rig, server_cpus=rig.all_cpus[:count]).infermux("serve", repository, tiny.EMBEDDED)
        loads[f"{count} of the cores"] = replace(tiny.load(server, ["tiny"], 1), connections=64 * counts[-1])
    # Where the largest server leaves no core, it shares one with the load.
    rates = replace(rig, load_cpus=rig.all_cpus[counts[-1] :][:MOST_CORES] or rig.all_cpus[-1:]).race(loads)
    (_, one), *others = rates.items()
    figures = []
    for name, rate in others:
        what, spent = f"Tiny model on {name}", (rate.cpu_microseconds, one.cpu_microseconds)
        figures.append(Figure(what, "requests/s", rate.per_second, one.per_second, "one core"))
        figures.append(Figure(f"{what}, CPU per request", "µs", *spent, "one core"))
    return figures


ROWS = [
    Row("threads-resnet", lambda rig: real_model("ResNet-18", models.resnet(), rig)),
    Row("threads-minilm", lambda rig: real_model(f"MiniLM, {TOKENS} tokens,", models.minilm(TOKENS), rig)),
    Row("threads-rows", many_rows),
    Row("threads-neighbour", busy_neighbour),
    Row("threads-tiny", tiny_model),
]
