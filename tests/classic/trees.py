"""Tree models saved as users save them, each with rows that test it and its library's own answers.

`boosters` holds XGBoost's and LightGBM's own files, and `pickles` the models that need Python to be read.
"""

import json
import pickle
import warnings

import numpy as np
import pandas as pd

RANDOM = np.random.default_rng(17)
COUNT = 600
WHOLE = RANDOM.normal(size=(COUNT, 5)).round(2)
WHOLE[:, 3] = RANDOM.integers(-2, 3, COUNT)
# The last feature is whole in training, and so has no branch for missing values.
HOLED = np.where(RANDOM.random(WHOLE.shape) < [0.1, 0.1, 0.1, 0.1, 0], np.nan, WHOLE)
SCORE = WHOLE @ [1, -1, 0.5, 0.5, 1] + RANDOM.normal(size=COUNT)
POSITIVE, TWO, THREE = np.exp(SCORE / 3), (SCORE > 0).astype(int), np.digitize(SCORE, [-1, 1])
SEVERAL = np.column_stack([SCORE, WHOLE[:, 0] * 2, POSITIVE])
WORDS = np.array(["low", "mid", "high"])[THREE]
FRAME = pd.DataFrame(
    {
        "amount": HOLED[:, 0],
        "shop": pd.Categorical([f"shop {each}" for each in RANDOM.integers(200, size=COUNT)]),
        "age": WHOLE[:, 1],
        "band": pd.cut(HOLED[:, 2], [-9, -0.5, 0.5, 9], labels=["low", "mid", "high"]),
        "floor": pd.Categorical(RANDOM.choice([-1, 3, 70, 500], COUNT)),
    }
)
BY_CATEGORY = SCORE + 3 * (FRAME.shop.cat.codes % 2) + 2 * FRAME.band.cat.codes + 4 * (FRAME.floor == 70)
CODES = np.column_stack([FRAME.shop.cat.codes, FRAME.band.cat.codes.replace(-1, np.nan), WHOLE[:, 1]])
#: What a library may read as a category, though it is none.
ODD_CODES = [-1, -0.5, 0.9, 1.5, 199.5, 200, 1e6, 1e12, np.nan]

XGBOOST_TARGETS = {
    **dict.fromkeys(["reg:squarederror", "reg:absoluteerror", "reg:pseudohubererror"], SCORE),
    **dict.fromkeys(["reg:squaredlogerror", "reg:gamma", "reg:tweedie", "count:poisson"], POSITIVE),
    **dict.fromkeys(["survival:cox", "survival:aft"], POSITIVE),
    **dict.fromkeys(["reg:logistic", "binary:logistic", "binary:logitraw", "binary:hinge"], TWO),
    **dict.fromkeys(["rank:pairwise", "rank:ndcg", "rank:map"], TWO),
    **dict.fromkeys(["multi:softmax", "multi:softprob"], THREE),
}
LIGHTGBM_TARGETS = {
    **dict.fromkeys(["regression", "regression_l1", "huber", "fair", "quantile", "mape"], SCORE),
    **dict.fromkeys(["poisson", "gamma", "tweedie"], POSITIVE),
    **dict.fromkeys(["binary", "cross_entropy", "cross_entropy_lambda", "lambdarank", "rank_xendcg"], TWO),
    **dict.fromkeys(["multiclass", "multiclassova"], THREE),
}


def around(splits, rows):
    """Rows, then rows whose values are thresholds or next to them in FP32 and FP64, zeros, or missing."""
    made = rows[:300].copy()
    for feature in range(rows.shape[1]):
        on = np.array([0.0, *(threshold for place, threshold in splits if place == feature)])
        on = on[abs(on) < 1e30]
        beside = [
            np.nextafter(each, each.dtype.type(side)) for each in (on, on.astype("f4")) for side in (-9, 9)
        ]
        made[:, feature] = RANDOM.choice(np.concatenate([on, on, *beside]), len(made))
    if np.isnan(rows).any():
        made[RANDOM.random(made.shape) < 0.1] = np.nan
    return np.concatenate([rows[:100], made])


def with_odd_codes(rows):
    made = rows[:200].copy()
    made[:, :2] = RANDOM.choice(ODD_CODES, (len(made), 2))
    return np.concatenate([rows, made])


def classified(probabilities):
    if probabilities.ndim == 1:
        probabilities = np.column_stack([1 - probabilities, probabilities])
    return {"label": probabilities.argmax(axis=1), "probabilities": probabilities}


def by_estimator(estimator, rows):
    if hasattr(estimator, "predict_proba"):
        return {"label": estimator.predict(rows), "probabilities": estimator.predict_proba(rows)}
    return {"prediction": estimator.predict(rows)}


def tensors(rows):
    if isinstance(rows, np.ndarray):
        return {"input": rows}
    texts = ("shop", "band")
    return {
        name: rows[name].astype(object).fillna("").to_numpy(object)
        if name in texts
        else rows[name].to_numpy(float)
        for name in rows
    }


class Cases:
    """A model repository, and for each of its models a request and the answer."""

    def __init__(self, folder):
        self.folder, self.cases = folder, {}

    def add(self, name, filename, rows, answers):
        name = name.replace(":", "_")
        (self.folder / name / "1").mkdir(parents=True)
        self.cases[name] = tensors(rows), answers
        return self.folder / name / "1" / filename

    def close(self):
        self.folder.with_suffix(".cases").write_bytes(pickle.dumps(self.cases))


def xgboost_splits(booster):
    model = json.loads(booster.save_raw("json"))["learner"]["gradient_booster"]
    trees = model.get("gbtree", model)["model"]["trees"]
    nodes = (
        zip(it["split_indices"], it["split_conditions"], it["left_children"], strict=True) for it in trees
    )
    return [
        (feature, float(np.float32(limit))) for tree in nodes for feature, limit, left in tree if left >= 0
    ]


def lightgbm_splits(booster):
    def splits(node):
        if "threshold" in node:
            yield node["split_feature"], node["threshold"]
            yield from (*splits(node["left_child"]), *splits(node["right_child"]))

    return [split for tree in booster.dump_model()["tree_info"] for split in splits(tree["tree_structure"])]


def stopped_early(estimator, target, **options):
    return estimator.fit(HOLED[:100], target[:100], eval_set=[(HOLED[100:], target[100:])], **options)


def add_xgboost(models, in_library):
    import xgboost
    from scipy.special import softmax

    def add(name, target, rows=HOLED, asked=None, data=(), models=models, **settings):
        settings = {"nthread": 1, "max_depth": 4, "objective": "reg:squarederror", **settings}
        objective, data = settings["objective"], {"enable_categorical": True, **dict(data)}
        bounds = {"label_lower_bound": target, "label_upper_bound": target} if "aft" in objective else {}
        booster = xgboost.train(settings, xgboost.DMatrix(rows, target, **bounds, **data), 8)
        asked = around(xgboost_splits(booster), rows) if asked is None else asked
        scores = booster.predict(xgboost.DMatrix(asked, **data), output_margin=objective == "multi:softmax")
        scores = softmax(scores, axis=1) if objective == "multi:softmax" else scores
        has_classes = objective.startswith("multi") or (objective == "binary:logistic" and scores.ndim == 1)
        answers = classified(scores) if has_classes else {"prediction": scores}
        for extension in "json", "ubj":
            booster.save_model(
                models.add(f"xgboost_{name}_{extension}", f"model.{extension}", asked, answers)
            )

    for objective, target in XGBOOST_TARGETS.items():
        add(objective, target, objective=objective, **({"num_class": 3} if "multi" in objective else {}))
    add("quantiles", SCORE, objective="reg:quantileerror", quantile_alpha=[0.1, 0.5, 0.9])
    add("two_classes", TWO, objective="multi:softprob", num_class=2)
    add("labels", SEVERAL > 1, objective="binary:logistic")
    add("dart", THREE, objective="multi:softprob", num_class=3, booster="dart", rate_drop=0.5)
    add("forest", THREE, objective="multi:softprob", num_class=3, num_parallel_tree=3, subsample=0.6)
    add("targets", SEVERAL)
    add("vector_leaves", SEVERAL, multi_strategy="multi_output_tree")
    add("vector_classes", THREE, objective="multi:softprob", num_class=3, multi_strategy="multi_output_tree")
    add("pruned", SCORE, tree_method="exact", gamma=8, max_depth=7)
    add("deep", RANDOM.normal(size=COUNT), tree_method="exact", max_depth=30, reg_lambda=0)
    add("categories", BY_CATEGORY, FRAME, FRAME)
    add("one_hot", BY_CATEGORY, FRAME, FRAME, max_cat_to_onehot=500)
    add("codes", BY_CATEGORY, CODES, with_odd_codes(CODES), {"feature_types": ["c", "c", "q"]})
    add("linear", SCORE, asked=HOLED, booster="gblinear", models=in_library)

    for name, target, settings in [("two", TWO, {}), ("forest", THREE, {"num_parallel_tree": 2})]:
        wrapper = xgboost.XGBClassifier(early_stopping_rounds=5, n_jobs=1, **settings)
        booster = stopped_early(wrapper, target, verbose=False).get_booster()
        to_best, to_end = by_estimator(wrapper, HOLED), classified(booster.predict(xgboost.DMatrix(HOLED)))
        assert not np.allclose(to_best["probabilities"], to_end["probabilities"], atol=1e-3)
        for saver, model, answers in ("wrapper", wrapper, to_best), ("booster", booster, to_end):
            path = models.add(f"stopped_{name}_{saver}", "model.json", HOLED, answers)
            model.save_model(path)
            # The library reads a later version's file, which the server leaves to it.
            later = json.dumps({**json.loads(path.read_text()), "version": [9, 0, 0]})
            if name == "two":
                in_library.add(f"stopped_{saver}", "model.json", HOLED, answers).write_text(later)


def add_lightgbm(models):
    import lightgbm

    def add(name, target, rows=HOLED, asked=None, data=(), **settings):
        settings = {"num_threads": 1, "verbose": -1, "num_leaves": 15, "min_data_in_leaf": 3, **settings}
        settings |= {"min_data_per_group": 1, "cat_smooth": 1}
        booster = lightgbm.train(settings, lightgbm.Dataset(rows, target, group=[COUNT], **dict(data)), 8)
        asked = around(lightgbm_splits(booster), rows) if asked is None else asked
        has_classes = settings.get("objective") in ("binary", "multiclass", "multiclassova")
        answers = (
            classified(booster.predict(asked)) if has_classes else {"prediction": booster.predict(asked)}
        )
        booster.save_model(models.add(f"lightgbm_{name}", "model.txt", asked, answers))

    for objective, target in LIGHTGBM_TARGETS.items():
        add(objective, target, objective=objective, num_class=3 if "multi" in objective else 1)
    add("sigmoid", TWO, objective="binary", sigmoid=2.5)
    add("square_root", SCORE, reg_sqrt=True)
    add("custom", SCORE, objective=lambda scores, data: (scores - data.get_label(), np.ones(COUNT)))
    add("dart", TWO, objective="binary", boosting="dart", drop_rate=0.5, skip_drop=0)
    add(
        "forest",
        THREE,
        objective="multiclass",
        num_class=3,
        boosting="rf",
        bagging_freq=1,
        bagging_fraction=0.6,
    )
    add("linear", SCORE, linear_tree=True)
    add("linear_classes", THREE, objective="multiclass", num_class=3, linear_tree=True)
    add("zero_as_missing", SCORE, zero_as_missing=True)
    add("nothing_missing", SCORE, use_missing=False)
    add("no_splits", SCORE, min_gain_to_split=1e9)
    add("large", SCORE, num_leaves=400, min_data_in_leaf=1, min_data_in_bin=1, max_bin=1000)
    add("categories", BY_CATEGORY, FRAME, FRAME, max_cat_threshold=200)
    add("codes", BY_CATEGORY, CODES, with_odd_codes(CODES), {"categorical_feature": [0, 1]})

    stop = [lightgbm.early_stopping(5, verbose=False)]
    wrapper = lightgbm.LGBMClassifier(learning_rate=0.5, n_jobs=1, verbose=-1)
    stopped_early(wrapper, TWO, callbacks=stop)
    wrapper.booster_.save_model(
        models.add("lightgbm_stopped", "model.txt", HOLED, by_estimator(wrapper, HOLED))
    )


def add_pickles(models, in_library):
    import joblib
    import lightgbm
    import xgboost
    from sklearn import ensemble, tree
    from sklearn.linear_model import Ridge
    from sklearn.model_selection import GridSearchCV

    def add(name, estimator, rows, target, models=models):
        if target is not None:
            estimator.fit(rows, target)
        members = np.ravel(np.array(list(getattr(estimator, "estimators_", [estimator])), object))
        trees = [each.tree_ for each in members if hasattr(each, "tree_")]
        splits = [split for each in trees for split in zip(each.feature, each.threshold, strict=True)]
        nodes = [each.nodes for stage in getattr(estimator, "_predictors", ()) for each in stage]
        splits += [(node["feature_idx"], node["num_threshold"]) for each in nodes for node in each]
        asked = rows if rows is FRAME else around(splits, rows)
        joblib.dump(estimator, models.add(name, "model.joblib", asked, by_estimator(estimator, asked)))

    few = {"n_estimators": 6, "random_state": 0}
    add("tree", tree.DecisionTreeClassifier(), HOLED, TWO == 1)
    add("forest", ensemble.RandomForestClassifier(**few), HOLED, WORDS)
    add("extra_trees", ensemble.ExtraTreesRegressor(**few), WHOLE, SEVERAL)
    add(
        "search",
        GridSearchCV(ensemble.RandomForestRegressor(**few), {"max_depth": [2, 3]}, cv=2),
        HOLED,
        SCORE,
    )
    add("boosted_two", ensemble.GradientBoostingClassifier(loss="exponential", **few), WHOLE, TWO * 2**60 + 1)
    add("boosted_three", ensemble.GradientBoostingClassifier(**few), WHOLE, THREE)
    add("histogram_categories", ensemble.HistGradientBoostingClassifier(max_iter=6), FRAME, BY_CATEGORY > 4)
    add(
        "histogram_poisson",
        ensemble.HistGradientBoostingRegressor(loss="poisson", max_iter=6),
        HOLED,
        POSITIVE,
    )
    add("lightgbm_wrapper", lightgbm.LGBMClassifier(verbose=-1, n_jobs=1, **few), FRAME, WORDS)
    wrapper = stopped_early(xgboost.XGBClassifier(early_stopping_rounds=5, n_jobs=1), TWO, verbose=False)
    add("xgboost_wrapper", wrapper, HOLED, None)
    add("own_start", ensemble.GradientBoostingRegressor(init=Ridge(), **few), WHOLE, SCORE, in_library)
    add("own_missing", xgboost.XGBRegressor(missing=0, n_jobs=1, **few), WHOLE, SCORE, in_library)


def build(folder):
    boosters, pickles, in_library = (Cases(folder / name) for name in ("boosters", "pickles", "in_library"))
    with warnings.catch_warnings(action="ignore"):
        add_xgboost(boosters, in_library)
        add_lightgbm(boosters)
        add_pickles(pickles, in_library)
    for models in boosters, pickles, in_library:
        models.close()
