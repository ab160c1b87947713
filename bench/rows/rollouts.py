"""What rollouts and capture cost the requests that the stable version answers.

The idle rows use the tiny model. The shadow's is the p99 of a one-millisecond model at half the rate of one
core.
"""

import json
import statistics
import time
from dataclasses import replace
from typing import Any

from bench import generator, tiny
from bench.figures import Figure, speedup
from bench.process import BenchError, Server
from bench.rig import Rig, Row

ROLLOUT = '[models.tiny.rollout]\nstages = ["shadow"]\npromote = "manual"\nstable = 1\nmax_slowdown = 100\n'
CAPTURE = '[models.tiny.capture]\nto = "captured"\nshare = "1%"\n'
# It adds 1 as the tiny model does, after about a millisecond's work on one thread.
BUSY = tiny.graph(
    """busy (float[1, 4] INPUT0) => (float[1, 4] OUTPUT0) <float one = {1}, float end = {30000}> {
        steps = Range(one, end, one)
        total = ReduceSum(INPUT0)
        angles = Add(total, steps)
        waves = Sin(angles)
        peak = ReduceMax(waves)
        also_one = Max(peak, one)
        OUTPUT0 = Add(INPUT0, also_one)
    }"""
)


def _serve(rig: Rig, name: str, settings: str, *versions: bytes) -> Server:
    folder = rig.folder / name
    for number, model in enumerate(versions, 1):
        (folder / f"models/tiny/{number}").mkdir(parents=True)
        (folder / f"models/tiny/{number}/model.onnx").write_bytes(model)
    (folder / "settings.toml").write_text(settings)
    flags = ["--config=settings.toml", "--state=state"] if settings else []
    return rig.infermux("serve", "models", tiny.EMBEDDED, *flags, cwd=folder)


def _status(server: Server) -> Any:
    return json.loads(server.call("/_infermux/rollouts/tiny"))


def idle_rollout_and_capture(rig: Rig) -> list[Figure]:
    settings = {"rollout": ROLLOUT, "capture": CAPTURE, "neither": ""}
    servers = {name: _serve(rig, name, text, tiny.ADD_ONE) for name, text in settings.items()}
    loads = {name: tiny.load(server, ["tiny"], 1) for name, server in servers.items()}
    titles = {"rollout": "`rollout` set and no candidate", "capture": "1% captured"}
    # In pairs, since three loads on one core do not get equal turns.
    rates = {
        name: rig.race_at_once({"infermux": loads[name], "neither": loads["neither"]}) for name in titles
    }
    if _status(servers["rollout"])["stable"] != 1 or not any(rig.folder.glob("capture/captured/tiny/*")):
        raise BenchError("the rollout or the capture was not in effect")
    return [
        speedup(f"Tiny model with {title}", rates[name], "neither", 0.98) for name, title in titles.items()
    ]


def shadow(rig: Rig) -> list[Figure]:
    """The servers get a second core. On a machine with two, they share it with the load."""
    spare = [cpu for cpu in rig.all_cpus if cpu not in (*rig.server_cpus, *rig.load_cpus)]
    rig = replace(rig, server_cpus=[*rig.server_cpus, *(spare or rig.load_cpus)[:1]])
    shadowed, alone = _serve(rig, "shadowed", ROLLOUT, BUSY, BUSY), _serve(rig, "alone", "", BUSY)
    for server in (shadowed, alone):
        tiny.load(server, ["tiny"], 1).verify()
    peak = generator.run(rig, alone, "tiny", "--connections=1", "--duration=1")["answered_per_second"]
    deadline = time.monotonic() + 10
    while _status(shadowed)["state"] != "shadow" and time.monotonic() < deadline:
        time.sleep(0.1)

    def p99(server: Server, seed: int) -> float:
        flags = [f"--rate={peak / 2:.0f}", f"--duration={rig.seconds}", f"--seed={seed}"]
        return float(generator.run(rig, server, "tiny", *flags)["latency_ms"]["p99"])

    rounds = [(p99(shadowed, seed), p99(alone, seed)) for seed in range(rig.repeats)]
    evidence = _status(shadowed)["evidence"]
    if not evidence or evidence["agreement"] != 1:
        raise BenchError(f"the shadow stage did not run: {_status(shadowed)}")
    ours, theirs = (statistics.median(times) for times in zip(*rounds, strict=True))
    return [
        Figure("p99 at half load, while shadowed", "ms", ours, theirs, "no shadow", at_most=1.1),
        Figure(
            "Requests that were copied meanwhile",
            "%",
            100 * evidence["compared"] / evidence["stable"]["requests"],
        ),
    ]


ROWS = [Row("rollout-idle", idle_rollout_and_capture), Row("rollout-shadow", shadow)]
