"""A repository of scikit-learn, XGBoost and LightGBM files, with the libraries' own answers."""

import pickle
import sys
import warnings

from classic.estimators import HOLED, PEOPLE, ROWS, SCORE, THREE, THREE_WORDS, TWO, TWO_WORDS, people_pipeline

FEW = {"n_estimators": 5, "max_depth": 3}
REVIEWS = ["a fine film", "a dull film", "fine and funny", "dull and long"]
#: A step of the model's author, which makes each row depend on the others.
STEPS = "def centre(rows):\n    return rows - rows.mean(axis=0)\n"


def build(folder):
    import joblib
    import lightgbm
    import sklearn
    import xgboost
    from sklearn.cluster import KMeans
    from sklearn.ensemble import HistGradientBoostingRegressor, RandomForestClassifier
    from sklearn.feature_extraction.text import TfidfVectorizer
    from sklearn.linear_model import LogisticRegression, Ridge
    from sklearn.model_selection import GridSearchCV
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import FunctionTransformer, StandardScaler
    from sklearn.svm import LinearSVC

    answers = {}

    def place(name, filename):
        (folder / name / "1").mkdir(parents=True)
        return folder / name / "1" / filename

    def dump(name, estimator, rows, target, filename="model.joblib"):
        joblib.dump(estimator.fit(rows, target), place(name, filename), compress=filename == "model.joblib")
        return answer(name, estimator, rows)

    def answer(name, estimator, rows):
        methods = ("predict", "predict_proba" if hasattr(estimator, "predict_proba") else "decision_function")
        answers[name] = [getattr(estimator, each)(rows) for each in methods if hasattr(estimator, each)]
        return estimator

    dump("forest", RandomForestClassifier(**FEW, n_jobs=-1), HOLED, THREE_WORDS)
    dump("margins", make_pipeline(StandardScaler(), LinearSVC()), ROWS.astype(float), THREE, "any.pkl")
    dump("clusters", KMeans(3), ROWS, None)
    search = GridSearchCV(people_pipeline(LogisticRegression()), {"logisticregression__C": [1, 2]}, cv=2)
    dump("people", search, PEOPLE, TWO_WORDS)
    dump("reviews", make_pipeline(TfidfVectorizer(), LogisticRegression()), REVIEWS, [True, False] * 2)

    towns = PEOPLE.assign(city=PEOPLE.city.replace("東京", "Kyoto").astype("category"))
    dump("histogram", HistGradientBoostingRegressor(max_iter=5), towns, SCORE)
    dump("wrapped", lightgbm.LGBMClassifier(**FEW, verbose=-1), towns, THREE_WORDS)
    for name, filename, estimator, rows, target in [
        ("xgboost_two", "xgboost.json", xgboost.XGBClassifier(**FEW), HOLED, TWO),
        ("xgboost_three", "model.ubj", xgboost.XGBClassifier(**FEW, objective="multi:softmax"), HOLED, THREE),
        ("xgboost_towns", "model.bst", xgboost.XGBRegressor(**FEW, enable_categorical=True), towns, SCORE),
        ("lightgbm_two", "model.txt", lightgbm.LGBMClassifier(**FEW, verbose=-1), HOLED, TWO),
        ("lightgbm_towns", "model.bst", lightgbm.LGBMRegressor(**FEW, verbose=-1), towns, SCORE),
    ]:
        answer(name, estimator.fit(rows, target), rows)
        with warnings.catch_warnings(action="ignore"):
            getattr(estimator, "booster_", estimator).save_model(place(name, filename))

    path = place("centred", "model.pkl")
    path.with_name("own_steps.py").write_text(STEPS)
    sys.modules["own_steps"] = steps = type(sys)("own_steps")
    exec(STEPS, vars(steps))
    path.write_bytes(pickle.dumps(make_pipeline(FunctionTransformer(steps.centre), Ridge()).fit(ROWS, SCORE)))

    # As an earlier scikit-learn would have saved it: whole, and with a module that has since moved.
    version = sklearn.__version__.encode()
    older = pickle.dumps(Ridge().fit(ROWS, SCORE)).replace(version, b"0" + version[1:])
    place("older", "model.pkl").write_bytes(older)
    place("moved", "model.pkl").write_bytes(older.replace(b"._ridge", b"._gone_"))
    place("unfitted", "model.pkl").write_bytes(pickle.dumps(LogisticRegression()))
    (folder / "answers").write_bytes(pickle.dumps(answers))
