"""Boosted trees: beside MLServer for one row, and beside their libraries and two compilers for a thousand.

MLServer has no worker pool, metrics or debug log, and the better of adaptive batching and none. Requests of
1,000 rows come on 8 connections, against the library in-process on one thread (XGBoost's `inplace_predict`
on FP32). tl2cgen has branch annotations and integer thresholds, and needs `gcc`. Its first compilation,
like lleaves', takes minutes and is cached. Memory is what each of 50 further copies of a model adds, once
each has answered 1,000 rows.
"""

import json
import os
import shutil
import statistics
import subprocess
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

from bench import trees
from bench.figures import Figure
from bench.load import Http
from bench.models import rows_per_second
from bench.peers import install
from bench.process import HOST, BenchError, Ports, Server, pinned
from bench.rig import Rig, Row

NAMES = {"xgboost": "XGBoost", "lightgbm": "LightGBM"}
LARGE_TARGETS = {"xgboost": 2, "lightgbm": 5}
COMPILERS = {"xgboost": ["tl2cgen"], "lightgbm": ["tl2cgen", "lleaves"]}
LIBRARIES = ["xgboost-cpu==3.2.0", "lightgbm==4.7.0"]
LARGE = 1000
COPIES = 50


def _add(repository: Path, library: str, name: str) -> Path:
    (repository / name / "1").mkdir(parents=True)
    shutil.copy(trees.model(library), repository / name / "1")
    return repository


def _serve(rig: Rig, library: str) -> Server:
    return rig.infermux("serve", _add(rig.folder / "ours", library, library))


def _json(rows: trees.Floats, output: str = "probabilities", missing: float | None = np.nan) -> bytes:
    data = [missing if np.isnan(value) else value for value in rows.ravel().tolist()]
    tensor = {"name": "input", "shape": rows.shape, "datatype": "FP64", "data": data}
    return json.dumps({"inputs": [tensor], "outputs": [{"name": output}]}, separators=(",", ":")).encode()


def _second_class(answer: bytes) -> trees.Floats:
    output = json.loads(answer)["outputs"][0]
    return np.array(output["data"]).reshape(output["shape"][0], -1)[:, -1]


def _agree(got: trees.Floats, wanted: trees.Floats) -> bool:
    return got.shape == wanted.shape and bool(np.allclose(got, wanted, rtol=0, atol=1e-5))


def _mlserver(rig: Rig, library: str) -> Server:
    """With the models `plain` and `batched`. On one core, a worker pool would only slow it."""

    def build(folder: Path) -> None:
        # pip finds no consistent versions of its requirements.
        uv = install.tool("uv", "run this through `scripts/test bench`")
        pip = [uv, "pip", "install", "--python", str(folder / "bin/python")]
        install.run(uv, "venv", "--python", sys.executable, folder)
        install.run(*pip, "mlserver==1.7.1", "scikit-learn", *LIBRARIES)
        # Their own requirements would bring XGBoost's build for GPUs.
        install.run(*pip, "--no-deps", "mlserver-xgboost==1.7.1", "mlserver-lightgbm==1.7.1")

    program, folder, ports = (
        install.cached("mlserver-1.7.1", build) / "bin/mlserver",
        rig.folder / "mlserver",
        Ports(),
    )
    for name, batching in {"plain": {}, "batched": {"max_batch_size": 64, "max_batch_time": 0.005}}.items():
        (folder / name).mkdir(parents=True)
        kind, parameters = f"mlserver_{library}.{NAMES[library]}Model", {"uri": str(trees.model(library))}
        model = {"name": name, "implementation": kind, "parameters": parameters, **batching}
        (folder / name / "model-settings.json").write_text(json.dumps(model))
    listeners = {"host": HOST, "http_port": ports.http, "grpc_port": ports.grpc, "metrics_endpoint": None}
    (folder / "settings.json").write_text(json.dumps({"debug": False, "parallel_workers": 0, **listeners}))
    return rig.start(
        [program, "start", folder],
        ports,
        env={"OMP_NUM_THREADS": "1"},
        cwd=folder,
        ready="/v2/models/plain/ready",
    )


def one_row(library: str, rig: Rig) -> list[Figure]:
    rows = trees.rows(64)
    answers = trees.predictor(library, rows)()

    def load(server: Server, model: str, encode: Callable[[trees.Floats], bytes]) -> Http:
        bodies = [encode(row[None]) for row in rows]
        for body, wanted in zip(bodies, answers, strict=True):
            got = server.call(f"/v2/models/{model}/infer", body, {"Content-Type": "application/json"})
            if not _agree(_second_class(got), wanted[None]):
                raise BenchError(f"wrong answer from {model}: {got!r}, and not {wanted}")
        return Http(
            server,
            f"/v2/models/{model}/infer",
            bodies,
            lambda it: bool(np.isclose(_second_class(it), answers).any()),
        )

    ours, theirs = _serve(rig, library), _mlserver(rig, library)
    encode = partial(_json, output="predict", missing=None)
    peers = {"MLServer": load(theirs, "plain", encode), "MLServer, batching": load(theirs, "batched", encode)}
    rates = rig.race({"infermux": load(ours, library, _json), **peers})
    best = max(peers, key=lambda name: rates[name].per_second)
    what, speeds = f"{NAMES[library]}, one row, JSON", (rates["infermux"].per_second, rates[best].per_second)
    return [Figure(what, "requests/s", *speeds, best, at_least=40, rates=rates)]


def compiled(compiler: str, library: str) -> list[str | Path]:
    """The command that times the compiled model, once a number of seconds is added."""
    requirements = ["tl2cgen==1.0.0", "treelite==4.8.1", "lleaves==1.3.0", "llvmlite==0.44.0", *LIBRARIES]
    python = install.environment("tree-compilers-1", *requirements) / "bin/python"
    script = Path(install.__file__).with_name("tree_compilers.py")

    def command(folder: Path) -> list[str | Path]:
        return [python, script, compiler, library, trees.model(library), folder, folder / "sample.npz"]

    def build(folder: Path) -> None:
        folder.mkdir()
        rows = trees.rows(LARGE)
        np.savez(folder / "sample.npz", rows=rows, answers=trees.predictor(library, rows)())
        install.run(*command(folder))

    return command(install.cached(f"{trees.NAME}-{library}-{compiler}", build))


def _large_loads(server: Server, library: str, rows: trees.Floats, answers: trees.Floats) -> dict[str, Http]:
    path = f"/v2/models/{library}/infer"
    tensor = {
        "name": "input",
        "shape": rows.shape,
        "datatype": "FP64",
        "parameters": {"binary_data_size": rows.nbytes},
    }
    head = json.dumps({"inputs": [tensor], "parameters": {"binary_data_output": True}}).encode()

    def is_right(answer: bytes) -> bool:
        return _agree(np.frombuffer(answer[-16 * len(rows) :])[1::2], answers)

    return {
        "binary": Http(
            server,
            path,
            head + rows.tobytes(),
            is_right,
            8,
            {"Inference-Header-Content-Length": str(len(head))},
        ),
        "JSON": Http(server, path, _json(rows), lambda it: _agree(_second_class(it), answers), 8),
    }


def many_rows(library: str, rig: Rig) -> list[Figure]:
    rows = trees.rows(LARGE)
    predict = trees.predictor(library, rows)
    commands = {compiler: compiled(compiler, library) for compiler in COMPILERS[library]}
    loads = _large_loads(_serve(rig, library), library, rows, predict())

    def served(load: Http) -> float:
        run, _ = rig.measure(load, rig.seconds)
        return LARGE * run.requests / run.seconds

    def direct() -> float:
        os.sched_setaffinity(0, rig.server_cpus)
        try:
            return rows_per_second(predict, rig.seconds)
        finally:
            os.sched_setaffinity(0, rig.load_cpus)

    def by_compiler(command: list[str | Path]) -> float:
        return float(subprocess.check_output(pinned([*command, str(rig.seconds)], rig.server_cpus)))

    turns: dict[str, Callable[[], float]] = {name: partial(served, load) for name, load in loads.items()}
    turns |= {NAMES[library]: direct, **{name: partial(by_compiler, it) for name, it in commands.items()}}
    for load in loads.values():
        load.verify()
        rig.measure(load, 1)
    rounds = [{name: turn() for name, turn in turns.items()} for _ in range(rig.repeats)]
    rate = {name: statistics.median(each[name] for each in rounds) for name in turns}

    def figure(form: str, peer: str, at_least: float | None) -> Figure:
        what = f"{NAMES[library]}, 1,000 rows, {form}"
        return Figure(what, "rows/s", rate[form], rate[peer], f"{peer} in-process", at_least=at_least)

    against_library = [figure(form, NAMES[library], LARGE_TARGETS[library]) for form in loads]
    return against_library + [figure("binary", compiler, None) for compiler in commands]


def memory(library: str, rig: Rig) -> list[Figure]:
    rows = trees.rows(LARGE)
    answers = trees.predictor(library, rows)()

    def megabytes(count: int) -> float:
        repository = rig.folder / f"models-{count}"
        names = [f"{library}{index}" for index in range(count)]
        for name in names:
            _add(repository, library, name)
        with rig.infermux("serve", repository) as server:
            for name in names:
                _large_loads(server, name, rows, answers)["binary"].verify()
            return server.resident_megabytes()

    each, file = (megabytes(1 + COPIES) - megabytes(1)) / COPIES, trees.model(library).stat().st_size / 1e6
    return [
        Figure(f"{NAMES[library]}, memory for each further model", "MB", each, file, "its file", at_most=2)
    ]


KINDS = {"one-row": one_row, "many-rows": many_rows, "memory": memory}
ROWS = [
    Row(f"trees-{kind}-{library}", partial(run, library)) for kind, run in KINDS.items() for library in NAMES
]
