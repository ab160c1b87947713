"""Compiles a tree model with tl2cgen or lleaves, and times the result. It runs in their own environment.

The arguments are the compiler, the library that saved the model, the model's file, a folder for the
compiled code, and an .npz file of `rows` and their `answers`. With a sixth, a number of seconds, it
prints the rows a second.
"""

import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np


def _tl2cgen(library: str, file: str, folder: Path, rows: Any) -> Callable[[], Any]:
    import tl2cgen
    import treelite

    code, rows = folder / "model.so", rows.astype("float32" if library == "xgboost" else "float64")
    if not code.exists():
        model = getattr(treelite.frontend, f"load_{library}_model")(file)
        # Both are its guide's advice: hints from real rows for each branch, and integer thresholds.
        tl2cgen.annotate_branch(model, tl2cgen.DMatrix(rows), path=folder / "branches.json")
        settings = {"annotate_in": str(folder / "branches.json"), "quantize": 1, "parallel_comp": 30}
        tl2cgen.export_lib(model, "gcc", code, params=settings, nthread=1, options=["-march=native"])
    predictor = tl2cgen.Predictor(code, nthread=1)
    return lambda: predictor.predict(tl2cgen.DMatrix(rows))


def _lleaves(_: str, file: str, folder: Path, rows: Any) -> Callable[[], Any]:
    import lleaves

    model = lleaves.Model(model_file=file)
    model.compile(cache=str(folder / "model.o"))
    return lambda: model.predict(rows, n_jobs=1)


def main() -> None:
    compiler, library, file, folder, sample, *seconds = sys.argv[1:]
    data = np.load(sample)
    predict = {"tl2cgen": _tl2cgen, "lleaves": _lleaves}[compiler](library, file, Path(folder), data["rows"])
    np.testing.assert_allclose(predict().ravel(), data["answers"], atol=1e-5)
    if seconds:
        started, calls = time.perf_counter(), 0
        while (elapsed := time.perf_counter() - started) < float(seconds[0]):
            predict()
            calls += 1
        print(calls * len(data["rows"]) / elapsed)


if __name__ == "__main__":
    main()
