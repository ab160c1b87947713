"""Scores a file with pandas and a tree library, on one thread: LIBRARY MODEL INPUT OUTPUT."""

import sys

import pandas as pd
import pyarrow

library, model, source, target = sys.argv[1:]
pyarrow.set_cpu_count(1)
is_csv = source.endswith(".csv")
rows = pd.read_csv(source, engine="pyarrow") if is_csv else pd.read_parquet(source)
ids = rows.pop("id")
if library == "xgboost":
    import xgboost

    scores = xgboost.Booster({"nthread": 1}, model_file=model).inplace_predict(rows.to_numpy("float32"))
else:
    import lightgbm

    scores = lightgbm.Booster(model_file=model).predict(rows.to_numpy(), num_threads=1)
answers = pd.DataFrame({"id": ids, "label": (scores > 0.5).astype(int), "p0": 1 - scores, "p1": scores})
if is_csv:
    answers.to_csv(target, index=False)
else:
    answers.to_parquet(target, index=False)
