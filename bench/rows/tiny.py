"""What the server itself costs, shown with a model that costs next to nothing."""

import statistics
import struct
import time
from dataclasses import replace
from pathlib import Path

from tritonclient.grpc import service_pb2

from bench import tiny
from bench.figures import Figure, Rate, speedup
from bench.load import Grpc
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
    binaries = {"infermux": rig.binary, BASELINE: rig.baseline}
    servers = {
        name: rig.infermux("serve", ours, tiny.EMBEDDED, binary=it) for name, it in binaries.items() if it
    }
    return [*((name, server, 1) for name, server in servers.items()), ("Triton", rig.triton(theirs), 0)]


def _speedups(what: str, rates: dict[str, Rate], over_triton: float | None) -> list[Figure]:
    targets = {"Triton": over_triton, BASELINE: 0.95 if over_triton else None}
    return [speedup(what, rates, name, target) for name, target in targets.items() if name in rates]


def _json_race(rig: Rig, connections: int) -> dict[str, Rate]:
    loads = {name: tiny.load(server, ["tiny"], amount) for name, server, amount in _contenders(rig)}
    if floor := rig.floor():
        loads[FLOOR] = tiny.load(floor, ["tiny"], 0)
    return rig.race({name: replace(load, connections=connections) for name, load in loads.items()})


def over_json(rig: Rig) -> list[Figure]:
    rates = _json_race(rig, 64)
    figures = _speedups("Tiny model, JSON", rates, 4.5)
    if FLOOR in rates:
        ours, floor = (rates[name].cpu_microseconds for name in ("infermux", FLOOR))
        figures.append(Figure("Tiny model, JSON, CPU per request", "µs", ours, floor, FLOOR, at_most=1.3))
    return figures


def one_connection(rig: Rig) -> list[Figure]:
    return _speedups("Tiny model, one connection", _json_race(rig, 1), None)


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
    return _speedups("Tiny model, gRPC", rig.race(loads), 3)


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
