"""`infermux score` beside pandas and the model's library: a file in and a file out, start-up included.

The peer is one process that reads the file on PyArrow, calls the library and writes the same columns. The
two outputs must agree to 1e-5. Ten million rows run once, and as CSV take 3 GB of disk.
"""

import contextlib
import statistics
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

from bench import trees
from bench.figures import Figure
from bench.process import BenchError, Words, pinned
from bench.rig import Rig, Row

MILLION = 1_000_000
NAMES = {"xgboost": "XGBoost", "lightgbm": "LightGBM", "csv": "CSV", "parquet": "Parquet"}
PEER = Path(__file__).parents[1] / "peers/pandas_score.py"


def _write(path: Path, millions: int) -> Path:
    """The same million rows each time, under new ids. A missing value is an empty cell, or a null."""
    features = {f"f{place}": pa.array(it, from_pandas=True) for place, it in enumerate(trees.rows(MILLION).T)}
    tables = [pa.table({"id": np.arange(MILLION) + at * MILLION, **features}) for at in range(millions)]
    writer = pyarrow.csv.CSVWriter if path.suffix == ".csv" else pyarrow.parquet.ParquetWriter
    with writer(path, tables[0].schema) as file:
        for table in tables:
            file.write_table(table)
    return path


def _measure(command: Words, rig: Rig) -> tuple[float, float]:
    """Seconds, and the most megabytes resident. `getrusage` would count this process's memory too."""
    started, kilobytes = time.perf_counter(), 0
    with subprocess.Popen(pinned(command, rig.server_cpus), stderr=subprocess.PIPE, text=True) as process:
        while process.poll() is None:
            with contextlib.suppress(OSError, IndexError):
                kilobytes = int(Path(f"/proc/{process.pid}/status").read_text().split("VmHWM:")[1].split()[0])
            time.sleep(0.01)
        seconds = time.perf_counter() - started
        if process.returncode:
            raise BenchError(f"{command[0]} failed: {process.communicate()[1]}")
    return seconds, kilobytes * 1024 / 1e6


def _answers(path: Path) -> pd.DataFrame:
    """The id, the label and both probabilities."""
    if path.suffix == ".csv":
        return pd.read_csv(path, engine="pyarrow")
    table = pyarrow.parquet.read_table(path)
    if "probabilities" not in table.column_names:
        return table.to_pandas()
    both = table["probabilities"].combine_chunks().flatten().to_numpy().reshape(-1, 2)
    return table.select(["id", "label"]).to_pandas().assign(p0=both[:, 0], p1=both[:, 1])


def score(library: str, form: str, millions: int, rig: Rig) -> list[Figure]:
    model, source = trees.model(library), _write(rig.folder / f"rows.{form}", millions)
    ours, theirs = rig.folder / f"ours.{form}", rig.folder / f"theirs.{form}"

    def command(rows: Path) -> Words:
        return [rig.binary, "score", model, rows, "--output", ours, "--keep", "id"]

    commands: list[Words] = [command(source), [sys.executable, PEER, library, model, source, theirs]]
    rounds = [[_measure(each, rig) for each in commands] for _ in range(rig.repeats if millions == 1 else 1)]
    got, wanted = _answers(ours).to_numpy(float), _answers(theirs).to_numpy(float)
    if got.shape != wanted.shape or not np.allclose(
        got[:, [0, 2, 3]], wanted[:, [0, 2, 3]], rtol=0, atol=1e-5
    ):
        raise BenchError("the two outputs differ")

    rates = [millions * MILLION / statistics.median(each[side][0] for each in rounds) for side in range(2)]
    what = f"`score`, {NAMES[library]}, {millions} million rows of {NAMES[form]}"
    figures = [Figure(what, "rows/s", rates[0], rates[1], "pandas and the library", at_least=2)]
    if millions > 1:
        _, small = _measure(command(_write(source, 1)), rig)
        figures.append(Figure(f"{what}, memory", "MB", rounds[0][0][1], small, "a million rows", at_most=1.2))
    return figures


ROWS = [
    Row(f"score-{millions}m-{form}-{library}", partial(score, library, form, millions))
    for millions in (1, 10)
    for form in ("csv", "parquet")
    for library in ("xgboost", "lightgbm")
]
