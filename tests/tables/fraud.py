"""A table with the usual troubles, and models of each kind that take it."""

import joblib
import lightgbm
import numpy as np
import pandas as pd
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

NUMBERS = ["amount", "age", "abroad"]
MIXED = [*NUMBERS, "country"]


def frame(rows, seed=1):
    random = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "id": [f"{row:05}" for row in range(rows)],
            "amount": random.uniform(1, 2000, rows).round(2),
            "age": np.where(np.arange(rows) % 5 == 1, np.nan, random.integers(18, 80, rows)),
            "abroad": random.random(rows) < 0.3,
            "country": pd.Categorical(
                np.where(np.arange(rows) % 7 == 2, None, random.choice(["BR", "DE", "NA"], rows)),
                ["BR", "DE", "NA"],
            ),
        }
    )


class Models:
    """Two of LightGBM, and `picky`: a pipeline that drops `id`, and refuses a missing amount."""

    def __init__(self, folder):
        table = frame(600, seed=0)
        risk = table.amount / 500 - 2 + table.abroad + 2 * (table.country == "BR") - 2 * table.age.isna()
        target = risk + np.random.default_rng(0).logistic(size=len(table)) > 0
        self.paths, self.predict = {}, {}
        for name, columns in {"numbers": NUMBERS, "mixed": MIXED}.items():
            settings = {"objective": "binary", "verbose": -1, "num_threads": 1}
            booster = lightgbm.train(settings, lightgbm.Dataset(table[columns], target), 20)
            self.paths[name] = folder / f"{name}.txt"
            booster.save_model(self.paths[name])
            self.predict[name] = lambda rows, it=booster, columns=columns: it.predict(rows[columns])
        steps = make_column_transformer((StandardScaler(), ["amount"]), (OneHotEncoder(), ["country"]))
        picky = make_pipeline(steps, LogisticRegression()).fit(table, np.where(target, "fraud", "fine"))
        self.paths["picky"] = folder / "picky.joblib"
        joblib.dump(picky, self.paths["picky"])
        self.predict["picky"] = lambda rows: picky.predict_proba(rows)[:, 1]

    def check(self, name, rows, got):
        np.testing.assert_allclose(np.asarray(got, float), self.predict[name](rows), atol=1e-6)
