"""SavedModels over TensorFlow Serving's REST API, beside the real server if one is on PATH.

`tf-heavy` fails if a run of its model takes under 5 ms, and `tf-swaps` if a request fails in 100 swaps.
"""

import json
import shutil
import statistics
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from bench import tiny
from bench.figures import Figure, Rate, speedup
from bench.load import Check, Http
from bench.process import BenchError, Ports, Server, pinned
from bench.rig import Rig, Row

PEER = "tensorflow_model_server"
SCRIPT = [sys.executable, "-m", "bench.saved_models"]
ROOT = Path(__file__).resolve().parents[2]
PREDICT = "/v1/models/default:predict"


def _export(rig: Rig, name: str) -> Path:
    """Returns a base path that holds version 1."""
    base = rig.folder / "default"
    done = subprocess.run([*SCRIPT, name, base / "1"], cwd=ROOT, capture_output=True, text=True, check=False)
    if done.returncode:
        raise BenchError(f"cannot export {name}:\n{done.stderr[-2000:]}")
    return base


def _loads(rig: Rig, base: Path, body: bytes, check: Check, connections: int) -> dict[str, Http]:
    flag = f"--model_base_path={base}"
    servers = {"infermux": rig.infermux(PEER, flag)}
    if (peer := shutil.which(PEER)) and Path(peer).resolve() != rig.binary:
        ports = Ports()
        command = [peer, flag, f"--rest_api_port={ports.http}", f"--port={ports.grpc}"]
        servers["TensorFlow Serving"] = rig.start(command, ports, ready="/v1/models/default")
    return {name: Http(server, PREDICT, body, check, connections) for name, server in servers.items()}


def _predicts(expected: object) -> Check:
    return lambda answer: bool(json.loads(answer)["predictions"] == expected)


def half_plus_two(rig: Rig) -> list[Figure]:
    body = json.dumps({"instances": tiny.VALUES}).encode()
    loads = _loads(rig, _export(rig, "half_plus_two"), body, _predicts([2.5, 3, 3.5, 4]), 64)
    onnx = tiny.write_model(rig.folder / "onnx", "tiny", model=tiny.ADD_ONE)
    loads["tiny ONNX"] = tiny.load(rig.infermux("serve", onnx, tiny.EMBEDDED), ["tiny"], 1)
    return [speedup("half_plus_two, REST", rig.race(loads), "tiny ONNX", 0.5)]


def heavy_model(rig: Rig) -> list[Figure]:
    base, body = _export(rig, "convolutions"), json.dumps({"instances": [[1.0] * 16]}).encode()
    loads = _loads(rig, base, body, lambda answer: json.loads(answer)["predictions"][0] > 0, 4)
    command, pipe = pinned([*SCRIPT, "time", base / "1"], rig.server_cpus), subprocess.PIPE
    runs: dict[str, list[float]] = {name: [] for name in [*loads, "in-process"]}
    with subprocess.Popen(
        command, cwd=ROOT, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL, text=True
    ) as own:
        assert own.stdin and own.stdout
        # The first round is a warm-up.
        for seconds in [1, *[rig.seconds] * rig.repeats]:
            print(seconds, file=own.stdin, flush=True)
            runs["in-process"].append(float(own.stdout.readline()))
            for name, load in loads.items():
                run, _ = rig.measure(load, seconds)
                runs[name].append(run.requests / run.seconds)
    # Each has one core and keeps it busy, so its time for a request is its CPU time.
    rates = {name: Rate(each[1:], 1e6 / statistics.median(each[1:])) for name, each in runs.items()}
    if (milliseconds := 1e3 / rates["in-process"].per_second) < 5:
        raise BenchError(f"this row needs a model of 5 ms or more, and it took {milliseconds:.1f} ms")
    return [speedup("A model of 5 ms or more, served", rates, "in-process", 0.95)]


def json_image(rig: Rig) -> list[Figure]:
    """Times whole requests, so the socket and the model count against our decoding."""
    image = np.random.default_rng(1).random((1, 224, 224, 3), np.float32)
    body = json.dumps({"instances": image.tolist()}).encode()

    def check(answer: bytes) -> bool:
        return np.array_equal(np.array(json.loads(answer)["predictions"], np.float32), image[:, 0, 0])

    def in_python() -> float:
        started = time.perf_counter()
        np.array(json.loads(body)["instances"], np.float32)
        return time.perf_counter() - started

    rates = rig.race(_loads(rig, _export(rig, "first_pixel"), body, check, 4))
    megabytes = len(body) / 1e6
    ours, python = (
        rates["infermux"].per_second * megabytes,
        megabytes / statistics.median(in_python() for _ in range(15)),
    )
    return [
        Figure("224x224x3 floats as JSON", "MB/s", ours, at_least=300, rates=rates),
        Figure("The same", "MB/s", ours, python, "json.loads and numpy.array", at_least=5),
    ]


def _swap(server: Server, base: Path, version: int) -> None:
    shutil.copytree(base / str(version - 1), base / "draft")
    (base / "draft").rename(base / str(version))
    deadline = time.monotonic() + 30
    while (
        json.loads(server.call(f"/v1/models/default/versions/{version - 1}"))["model_version_status"][0][
            "state"
        ]
        != "END"
    ):
        if time.monotonic() > deadline:
            raise BenchError(f"version {version} did not take over:\n{server.log[-2000:]}")
        time.sleep(0.02)
    shutil.rmtree(base / str(version - 1))


def version_swaps(rig: Rig) -> list[Figure]:
    """A failed request fails the row, as in every other."""
    base = _export(rig, "four_megabytes")
    server = rig.infermux(PEER, f"--model_base_path={base}", "--file_system_poll_wait_seconds=0.05")
    load = Http(server, PREDICT, b'{"instances": [1.0]}', _predicts([1]), 8)

    def swap_all() -> list[float]:
        memory = []
        for version in range(2, 102):
            _swap(server, base, version)
            memory.append(server.resident_megabytes())
        return memory

    requests = 0
    with ThreadPoolExecutor(1) as pool:
        swaps = pool.submit(swap_all)
        while not swaps.done():
            requests += rig.measure(load, 5)[0].requests
        memory = swaps.result()
    if not requests:
        raise BenchError("no request was answered during the swaps")
    early, late = statistics.median(memory[10:20]), statistics.median(memory[-10:])
    return [Figure("Resident memory after swap 100", "MB", late, early, "after the first ten", at_most=1.05)]


ROWS = [
    Row("tf-tiny", half_plus_two),
    Row("tf-heavy", heavy_model),
    Row("tf-json", json_image),
    Row("tf-swaps", version_swaps),
]
