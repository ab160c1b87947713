"""What the server itself costs, shown with a model that costs next to nothing."""

import statistics
import struct
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from tritonclient.grpc import service_pb2

from bench import tiny
from bench.figures import Figure, Rate, speedup
from bench.load import Grpc, Load
from bench.process import Server
from bench.rig import Rig, Row

FLOOR = "bare HTTP server"
BASELINE = "baseline build"


def _repositories(rig: Rig) -> tuple[Path, Path]:
    ours = tiny.write_model(rig.folder / "ours", "tiny", model=tiny.ADD_ONE)
    return ours, tiny.write_echo(rig.folder / "triton", "tiny")


def _contenders(rig: Rig) -> list[tuple[str, Server, int]]:
    """Each one's name, its server, and what its model adds."""
    ours, theirs = _repositories(rig)
    return [("infermux", rig.infermux("serve", ours, tiny.EMBEDDED), 1), ("Triton", rig.triton(theirs), 0)]


def _beside_baseline(rig: Rig, what: str, load: Callable[[Server], Load]) -> list[Figure]:
    if not rig.baseline:
        return []
    repository = tiny.write_model(rig.folder / "builds", "tiny", model=tiny.ADD_ONE)
    binaries = {"infermux": rig.binary, BASELINE: rig.baseline}
    servers = {
        name: rig.infermux("serve", repository, tiny.EMBEDDED, binary=it) for name, it in binaries.items()
    }
    rates = rig.race_at_once({name: load(server) for name, server in servers.items()})
    return [speedup(what, rates, BASELINE, 0.95)]


def _json_race(rig: Rig, connections: int) -> dict[str, Rate]:
    loads = {name: tiny.load(server, ["tiny"], amount) for name, server, amount in _contenders(rig)}
    if floor := rig.floor():
        loads[FLOOR] = tiny.load(floor, ["tiny"], 0)
    return rig.race({name: replace(load, connections=connections) for name, load in loads.items()})


def over_json(rig: Rig) -> list[Figure]:
    what, rates = "Tiny model, JSON", _json_race(rig, 64)
    figures = [speedup(what, rates, "Triton", 4.5)]
    if FLOOR in rates:
        ours, floor = (rates[name].cpu_microseconds for name in ("infermux", FLOOR))
        figures.append(Figure(f"{what}, CPU per request", "µs", ours, floor, FLOOR))
    return figures + _beside_baseline(rig, what, lambda server: tiny.load(server, ["tiny"], 1))


def one_connection(rig: Rig) -> list[Figure]:
    return [speedup("Tiny model, one connection", _json_race(rig, 1), "Triton", None)]


def _grpc_load(server: Server, amount: int) -> Grpc:
    request = service_pb2.ModelInferRequest(
        model_name="tiny", raw_input_contents=[struct.pack("<4f", *tiny.VALUES)]
    )
    request.inputs.add(name="INPUT0", datatype="FP32", shape=[1, 4])
    expected = struct.pack("<4f", *(value + amount for value in tiny.VALUES))

    def check(reply: bytes) -> bool:
        return list(service_pb2.ModelInferResponse.FromString(reply).raw_output_contents) == [expected]

    return Grpc(server, "/inference.GRPCInferenceService/ModelInfer", request.SerializeToString(), check)


def over_grpc(rig: Rig) -> list[Figure]:
    loads = {name: _grpc_load(server, amount) for name, server, amount in _contenders(rig)}
    what = "Tiny model, gRPC"
    figure = speedup(what, rig.race(loads), "Triton", 3)
    return [figure, *_beside_baseline(rig, what, lambda server: _grpc_load(server, 1))]


def start_up(rig: Rig) -> list[Figure]:
    ours, theirs = _repositories(rig)
    our_times, their_times = [], []
    for _ in range(rig.repeats):
        with rig.infermux("serve", ours, tiny.EMBEDDED) as server:
            our_times.append(server.seconds_to_ready)
            tiny.load(server, ["tiny"], 1).verify()
        with rig.triton(theirs) as server:
            their_times.append(server.seconds_to_ready)
    our_time, their_time = (1000 * statistics.median(times) for times in (our_times, their_times))
    return [Figure("Start to ready", "ms", our_time, their_time, "Triton", at_most=0.5)]


def idle_memory(rig: Rig) -> list[Figure]:
    server = rig.infermux("serve", _repositories(rig)[0], tiny.EMBEDDED)
    tiny.load(server, ["tiny"], 1).verify()
    time.sleep(rig.seconds)
    return [Figure("Resident memory, idle", "MB", server.resident_megabytes())]


ROWS = [
    Row("tiny-json", over_json),
    Row("tiny-grpc", over_grpc),
    Row("tiny-one-connection", one_connection),
    Row("start-up", start_up),
    Row("idle-memory", idle_memory),
]
