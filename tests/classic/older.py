"""Fills a folder as `trees.build` does, with the older XGBoost and LightGBM that run this module."""

import sys
import warnings
from pathlib import Path

import lightgbm
import numpy as np
import xgboost
from scipy.special import softmax

from classic import trees
from classic.trees import BY_CATEGORY, CODES, FRAME, HOLED, SCORE, SEVERAL, THREE, TWO


def add_xgboost(models):
    def add(name, target, rows=HOLED, asked=None, data=(), **settings):
        settings = {"nthread": 1, "max_depth": 4, "objective": "reg:squarederror", **settings}
        objective = settings["objective"]
        bounds = {"label_lower_bound": target, "label_upper_bound": target} if "aft" in objective else {}
        booster = xgboost.train(settings, xgboost.DMatrix(rows, target, **bounds, **dict(data)), 8)
        asked = trees.around(trees.xgboost_splits(booster), rows) if asked is None else asked
        scores = booster.predict(xgboost.DMatrix(asked, **dict(data)), output_margin="multi" in objective)
        scores = softmax(scores, axis=1) if "multi" in objective else scores
        has_classes = "multi" in objective or objective == "binary:logistic"
        answers = trees.classified(scores) if has_classes else {"prediction": scores}
        for extension in "json", "ubj":
            booster.save_model(models.add(f"{name}_{extension}", f"model.{extension}", asked, answers))

    for objective, target in trees.XGBOOST_TARGETS.items():
        classes = {"num_class": 3} if "multi" in objective else {}
        add(objective, target, objective=objective, base_score=0.3, **classes)
    add("dart", THREE, objective="multi:softprob", num_class=3, booster="dart", rate_drop=0.5)
    add("forest", THREE, objective="multi:softprob", num_class=3, num_parallel_tree=3, subsample=0.6)
    add("targets", SEVERAL)
    add("pruned", SCORE, tree_method="exact", gamma=8, max_depth=7)
    coded = {"feature_types": ["c", "c", "q"], "enable_categorical": True}
    add("codes", BY_CATEGORY, CODES, trees.with_odd_codes(CODES), coded, tree_method="hist")
    if not xgboost.__version__.startswith("1."):
        add("quantiles", SCORE, objective="reg:quantileerror", quantile_alpha=[0.1, 0.5, 0.9])
        add("vector_leaves", SEVERAL, multi_strategy="multi_output_tree")

    for name, target, settings in [
        ("two", TWO, {}),
        ("forest", THREE, {"num_parallel_tree": 2}),
        ("own_missing", TWO, {"missing": 0}),
    ]:
        wrapper = xgboost.XGBClassifier(early_stopping_rounds=5, n_jobs=1, **settings)
        rows = np.nan_to_num(HOLED) if name == "own_missing" else HOLED
        wrapper.fit(rows[:100], target[:100], eval_set=[(rows[100:], target[100:])], verbose=False)
        path = models.folder / "wrapper.json"
        wrapper.save_model(path)
        # From version 2.0 the file does not keep `missing`.
        loaded = xgboost.XGBClassifier()
        loaded.load_model(path)
        path.rename(models.add(f"stopped_{name}", "model.json", rows, trees.by_estimator(loaded, rows)))


def add_lightgbm(models):
    def add(name, target, rows=HOLED, **settings):
        settings = {"num_threads": 1, "verbose": -1, "min_data_per_group": 1, **settings}
        booster = lightgbm.train(settings, lightgbm.Dataset(rows, target), 8)
        asked = rows if rows is FRAME else trees.around(trees.lightgbm_splits(booster), rows)
        scores = booster.predict(asked)
        answers = trees.classified(scores) if "objective" in settings else {"prediction": scores}
        booster.save_model(models.add(f"lightgbm_{name}", "model.txt", asked, answers))

    add("binary", TWO, objective="binary")
    add("multiclass", THREE, objective="multiclass", num_class=3)
    add("linear", SCORE, linear_tree=True)
    add("categories", BY_CATEGORY, FRAME)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    cases = trees.Cases(Path(sys.argv[1]))
    add_xgboost(cases)
    add_lightgbm(cases)
    cases.close()
