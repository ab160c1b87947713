"""Twice the load that a server can take: it should refuse half at once, and answer the rest on time.

The server has `--latency-target 250ms`.
"""

import statistics

from bench import generator, models
from bench.figures import Figure
from bench.rig import Rig, Row

TARGET = "--latency-target=250ms"


def overload(rig: Rig) -> list[Figure]:
    model = models.minilm(32)
    repository = model.write(rig.folder / "models")
    # The peak is that of a server with no target, which refuses nothing and batches as it likes.
    free = model.verified(rig.infermux("serve", repository, models.ENGINE))
    bounded = model.verified(rig.infermux("serve", repository, models.ENGINE, TARGET))
    flags = [model.name, *model.flags, f"--duration={rig.seconds}"]

    peaks, runs, megabytes = [], [], []
    for seed in range(1 + rig.repeats):
        peaks.append(generator.run(rig, free, *flags, "--connections=16")["answered_per_second"])
        runs.append(generator.run(rig, bounded, *flags, TARGET, f"--rate={2 * peaks[-1]}", f"--seed={seed}"))
        megabytes.append(bounded.resident_megabytes())
    del peaks[0], runs[0]

    on_time = statistics.median(run["on_time_per_second"] for run in runs)
    refusals = [run["refusal_latency_ms"]["p99"] for run in runs if run["refused"]]
    return [
        Figure("Twice the load, on time", "requests/s", on_time, statistics.median(peaks), "the peak", 0.95),
        Figure("Twice the load, memory", "MB", megabytes[-1], megabytes[0], "its first level", at_most=1.05),
        Figure("Twice the load, p99 of a refusal", "ms", statistics.median(refusals or [0])),
    ]


ROWS = [Row("overload", overload)]
