"""The rate of texts of mixed lengths that a server sustains within a target for its p99.

Every run has the same texts and the same Poisson arrivals, stretched to its rate, so that short
runs can be compared.

Texts have 8 to 256 tokens, and the target is the time of eight average ones. The rate is interpolated
between runs, and Triton gets the best of four settings.
"""

import itertools
import math

from bench import generator, models
from bench.figures import Figure
from bench.process import BenchError, Server
from bench.rig import Rig, Row

# In runs of an average text, so that the target is as hard on any machine.
TARGET_RUNS = 8
FIRST_LOAD = 0.7
STEP = 1.25
MAX_STEPS = 6
BATCHES = "max_batch_size: 8 dynamic_batching { max_queue_delay_microseconds: %d }"
# Each with whether the model pads.
SETTINGS = {
    "no batching": ("max_batch_size: 1", False),
    "two instances": ("max_batch_size: 1 instance_group { kind: KIND_CPU count: 2 }", False),
    "batches of one length": (BATCHES % 0, False),
    "padded batches": (BATCHES % 5000, True),
}


def _crossing(p99_by_rate: dict[float, float], target: float) -> float | None:
    """The rate at which the p99 first passes `target`, if that lies between two of those measured."""
    for (low, below), (high, above) in itertools.pairwise(sorted(p99_by_rate.items())):
        if below <= target < above:
            return low + (high - low) * math.log(target / below) / math.log(above / below)
    return None


def mixed_lengths(rig: Rig) -> list[Figure]:
    model = models.minilm(8, 256)
    capacity = model.direct_rate(rig, 1, 1)
    target, requests = 1000 * TARGET_RUNS / capacity, 8 * rig.seconds * rig.repeats

    def warmed(server: Server) -> Server:
        generator.run(rig, model.verified(server), model.name, *model.flags, "--requests=16", "--seed=1")
        return server

    def p99(server: Server, rate: float, count: int) -> float:
        report = generator.run(rig, server, model.name, *model.flags, f"--rate={rate}", f"--requests={count}")
        return math.inf if report["refused"] else float(report["latency_ms"]["p99"])

    def triton(name: str) -> Server:
        # Triton's Python backend crashes on a path that has a space.
        folder = rig.folder / name.replace(" ", "-")
        return warmed(rig.triton(model.write_for_triton(folder, *SETTINGS[name])))

    peers = {name: triton(name) for name in SETTINGS}
    sweep = {name: p99(server, FIRST_LOAD * capacity, requests // 2) for name, server in peers.items()}
    best = min(sweep, key=sweep.__getitem__)
    print("Triton's p99 by setting:", ", ".join(f"{name} {time:.0f} ms" for name, time in sweep.items()))
    ours = warmed(rig.infermux("serve", model.write(rig.folder / "ours"), models.ENGINE))

    curves: dict[Server, dict[float, float]] = {ours: {}, peers[best]: {}}
    for _ in range(MAX_STEPS):
        for server, curve in curves.items():
            if not curve:
                curve[FIRST_LOAD * capacity] = p99(server, FIRST_LOAD * capacity, requests)
            elif _crossing(curve, target) is None:
                rate = max(curve) * STEP if curve[min(curve)] <= target else min(curve) / STEP
                curve[rate] = p99(server, rate, requests)
    our_rate, their_rate = (_crossing(curve, target) for curve in curves.values())
    if our_rate is None or their_rate is None:
        raise BenchError(f"the p99 never crossed {target:.0f} ms: {list(curves.values())}")
    what = f"MiniLM, 8 to 256 tokens, p99 within {target:.0f} ms"
    return [
        Figure(what, "requests/s", our_rate, their_rate, f"{models.THROUGH_PYTHON}, {best}", at_least=1.3)
    ]


ROWS = [Row("mixed-lengths", mixed_lengths)]
