"""Whether a saturated heavy model delays a tiny one on the same core.

The tiny model gets 200 requests a second beside ResNet-18, and the load's core is kept from halting. A host
that takes 1% of a virtual core's time sets the p99 by itself, so the p95 is given too.
"""

import contextlib
import statistics
import subprocess
import time
from collections.abc import Iterator

from bench import generator, models, tiny
from bench.figures import Figure
from bench.process import Server, pinned
from bench.rig import Rig, Row

TINY_RATE = 200
HEAD_START = 0.4


@contextlib.contextmanager
def _load_core_awake(rig: Rig) -> Iterator[None]:
    """A virtual core that has halted can take milliseconds to wake, which would hide both servers."""
    spin = ["chrt", "--idle", "0", "sh", "-c", "while :; do :; done"]
    with subprocess.Popen(pinned(spin, rig.load_cpus)) as spinner:
        try:
            yield
        finally:
            spinner.kill()


def neighbours(rig: Rig) -> list[Figure]:
    heavy = models.resnet()
    ours = tiny.write_model(heavy.write(rig.folder / "ours"), "tiny", model=tiny.ADD_ONE)
    theirs = heavy.write_for_triton(rig.folder / "triton", "max_batch_size: 4 dynamic_batching {}")
    servers = [rig.infermux("serve", ours, models.ENGINE), rig.triton(tiny.write_echo(theirs, "tiny"))]

    def contend(server: Server) -> tuple[float, float, float]:
        flags = [*heavy.flags, "--connections=8", f"--duration={rig.seconds + HEAD_START}"]
        with generator.start(rig, server, heavy.name, *flags) as background:
            time.sleep(HEAD_START)
            light = generator.run(rig, server, "tiny", f"--rate={TINY_RATE}", f"--duration={rig.seconds}")
            p99, p95 = (1000 * light["latency_ms"][share] for share in ("p99", "p95"))
            return p99, p95, generator.finish(background)["answered_per_second"]

    for server, amount in zip(servers, (1, 0), strict=True):
        tiny.load(heavy.verified(server), ["tiny"], amount).verify()
    with _load_core_awake(rig):
        rounds = [(*contend(servers[0]), *contend(servers[1])) for _ in range(rig.repeats)]
    medians = map(statistics.median, zip(*rounds, strict=True))
    our_p99, our_p95, our_rate, their_p99, their_p95, their_rate = medians
    against = models.THROUGH_PYTHON
    return [
        Figure("Tiny model beside ResNet-18, p99", "µs", our_p99, their_p99, against),
        Figure("The same, p95", "µs", our_p95, their_p95, against),
        Figure("ResNet-18 meanwhile", "requests/s", our_rate, their_rate, against),
    ]


ROWS = [Row("neighbours", neighbours)]
