"""ONNX exports of scikit-learn, XGBoost and LightGBM models, each with the library's own answers."""

import pickle
import warnings

import numpy as np

from classic.estimators import (
    HOLED,
    ODD_THREE,
    ODD_TWO,
    PEOPLE,
    ROWS,
    SCORE,
    THREE,
    THREE_WORDS,
    TWO,
    TWO_WORDS,
    people_pipeline,
)

FEW = {"n_estimators": 5, "max_depth": 3, "random_state": 0}
TARGETS = {"two": ODD_TWO, "three": ODD_THREE, "two_words": TWO_WORDS, "three_words": THREE_WORDS}
PAIRS = np.stack([SCORE, ROWS[:, 3]], axis=1)


def _classifiers():
    from sklearn import ensemble, linear_model, naive_bayes, neural_network, svm, tree

    kinds = {
        "logistic": linear_model.LogisticRegression,
        "ridge": linear_model.RidgeClassifier,
        "sgd": lambda: linear_model.SGDClassifier(loss="log_loss", alpha=0.1, random_state=0),
        "linear_svc": svm.LinearSVC,
        "svc": svm.SVC,
        "svc_probabilities": lambda: svm.SVC(kernel="poly", coef0=1, probability=True, random_state=0),
        "tree": lambda: tree.DecisionTreeClassifier(max_depth=3, random_state=0),
        "forest": lambda: ensemble.RandomForestClassifier(**FEW),
        "boosting": lambda: ensemble.GradientBoostingClassifier(**FEW),
        "histogram": lambda: ensemble.HistGradientBoostingClassifier(max_iter=5),
        "ada": lambda: ensemble.AdaBoostClassifier(n_estimators=3, random_state=0),
        "bayes": naive_bayes.GaussianNB,
        "perceptrons": lambda: neural_network.MLPClassifier((4,), max_iter=20, random_state=0),
    }
    for kind, make in kinds.items():
        for name, target in TARGETS.items():
            yield f"{kind}_{name}", make().fit(ROWS, target), ROWS
    yield (
        "tied_forest",
        ensemble.RandomForestClassifier(10, random_state=0).fit(ROWS, TWO),
        ROWS[::-1, ::-1].copy(),
    )
    yield "histogram_holed", ensemble.HistGradientBoostingClassifier(max_iter=5).fit(HOLED, TWO), HOLED
    yield "logistic_double", linear_model.LogisticRegression().fit(ROWS, THREE), ROWS.astype(float)
    yield "forest_double", ensemble.RandomForestClassifier(**FEW).fit(ROWS, TWO), ROWS.astype(float)
    yield "people_logistic", people_pipeline(linear_model.LogisticRegression()).fit(PEOPLE, TWO_WORDS), PEOPLE
    yield "people_forest", people_pipeline(ensemble.ExtraTreesClassifier(**FEW)).fit(PEOPLE, THREE), PEOPLE


def _regressors():
    from sklearn import cluster, ensemble, linear_model, svm, tree

    for name, estimator, target in [
        ("linear", linear_model.LinearRegression(), SCORE),
        ("linear_pairs", linear_model.Ridge(), PAIRS),
        ("poisson", linear_model.PoissonRegressor(), np.abs(SCORE)),
        ("linear_svr", svm.LinearSVR(random_state=0), SCORE),
        ("svr", svm.SVR(), SCORE),
        ("svr_linear", svm.SVR(kernel="linear"), SCORE),
        ("svr_sigmoid", svm.NuSVR(kernel="sigmoid", gamma=0.05), SCORE),
        ("one_class", svm.OneClassSVM(nu=0.3), None),
        ("tree", tree.DecisionTreeRegressor(max_depth=4, random_state=0), SCORE),
        ("forest", ensemble.RandomForestRegressor(**FEW), SCORE),
        ("forest_pairs", ensemble.ExtraTreesRegressor(**FEW), PAIRS),
        ("boosting", ensemble.GradientBoostingRegressor(**FEW), SCORE),
        ("isolation", ensemble.IsolationForest(n_estimators=3, random_state=0), None),
        ("clusters", cluster.KMeans(3, random_state=0), None),
    ]:
        yield name, estimator.fit(ROWS, target), ROWS
    yield "histogram", ensemble.HistGradientBoostingRegressor(max_iter=5).fit(HOLED, SCORE), HOLED
    yield "people_ridge", people_pipeline(linear_model.Ridge()).fit(PEOPLE, SCORE), PEOPLE


def _transformers():
    from sklearn import decomposition, feature_selection, impute, preprocessing

    texts, counts = PEOPLE[["city"]], PEOPLE[["rooms"]]
    for name, estimator, rows in [
        ("standard", preprocessing.StandardScaler(), HOLED),
        ("standard_double", preprocessing.StandardScaler(), ROWS.astype(float)),
        ("min_max", preprocessing.MinMaxScaler(), ROWS),
        ("max_abs", preprocessing.MaxAbsScaler(), ROWS),
        ("robust", preprocessing.RobustScaler(), ROWS),
        ("unit_length", preprocessing.Normalizer(), ROWS),
        ("unit_sum", preprocessing.Normalizer("l1"), ROWS),
        ("binarizer", preprocessing.Binarizer(threshold=0.3), ROWS),
        ("bins", preprocessing.KBinsDiscretizer(3, encode="onehot-dense"), ROWS),
        ("polynomial", preprocessing.PolynomialFeatures(), ROWS),
        ("imputer", impute.SimpleImputer(strategy="median"), HOLED),
        ("one_hot_texts", preprocessing.OneHotEncoder(sparse_output=False), texts),
        ("one_hot_dropped", preprocessing.OneHotEncoder(sparse_output=False, drop="first"), counts),
        ("one_hot_matrix", preprocessing.OneHotEncoder(sparse_output=False), (ROWS > 0).astype(np.int64)),
        ("ordinal_texts", preprocessing.OrdinalEncoder(), texts),
        ("ordinal_counts", preprocessing.OrdinalEncoder(), counts),
        ("components", decomposition.PCA(2), ROWS),
        ("selection", feature_selection.SelectKBest(k=2), ROWS),
    ]:
        yield name, estimator.fit(rows, TWO), rows


def _boosted():
    import lightgbm
    import onnxmltools
    import xgboost
    from onnxmltools.convert.common.data_types import FloatTensorType

    quiet = {"verbose": -1, **FEW}
    for name, estimator, target in [
        ("xgboost_two", xgboost.XGBClassifier(**FEW), TWO),
        ("xgboost_three", xgboost.XGBClassifier(**FEW), THREE),
        ("xgboost", xgboost.XGBRegressor(**FEW), SCORE),
        ("lightgbm_two", lightgbm.LGBMClassifier(**quiet), ODD_TWO),
        ("lightgbm_two_words", lightgbm.LGBMClassifier(**quiet), TWO_WORDS),
        ("lightgbm_three", lightgbm.LGBMClassifier(**quiet), ODD_THREE),
        ("lightgbm", lightgbm.LGBMRegressor(**quiet), SCORE),
    ]:
        convert = onnxmltools.convert_xgboost if "xgboost" in name else onnxmltools.convert_lightgbm
        graph = convert(estimator.fit(HOLED, target), initial_types=[("X", FloatTensorType([None, 4]))])
        yield name, estimator, HOLED, graph


def _answers(estimator, rows):
    """The library's answer for each of the export's first outputs."""
    methods = ["predict", "predict_proba"] if hasattr(estimator, "predict") else ["transform"]
    return [getattr(estimator, method)(rows) for method in methods if hasattr(estimator, method)]


def build(folder):
    """A repository, and beside it each model's inputs and expected outputs."""
    from skl2onnx import to_onnx

    cases = {}
    with warnings.catch_warnings(action="ignore"):
        fitted = [*_classifiers(), *_regressors(), *_transformers()]
        opsets = {"": 17, "ai.onnx.ml": 3}
        exported = [
            (name, each, rows, to_onnx(each, rows[:1], target_opset=opsets)) for name, each, rows in fitted
        ]
        for name, estimator, rows, graph in [*exported, *_boosted()]:
            assert name not in cases
            (folder / "models" / name / "1").mkdir(parents=True)
            (folder / "models" / name / "1/model.onnx").write_bytes(graph.SerializeToString())
            is_table = hasattr(rows, "columns")
            inputs = {key: rows[[key]].to_numpy() for key in rows} if is_table else {"X": rows}
            cases[name] = inputs, _answers(estimator, rows)
    (folder / "cases.pickle").write_bytes(pickle.dumps(cases))
