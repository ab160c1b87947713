"""A fitted model's schema, and the frames that are rebuilt from it. These run the worker's code in place."""

import pickle
from types import SimpleNamespace

import lightgbm
import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.ensemble import BaggingRegressor
from sklearn.feature_selection import SelectKBest, f_regression
from sklearn.impute import SimpleImputer
from sklearn.linear_model import Ridge
from sklearn.naive_bayes import CategoricalNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler

from classic import pipelines, steps
from infermux._classic import worker
from infermux._classic.rows import MISSING_INTEGER
from infermux._worker import LoadError, Source
from infermux._worker.joining import Request

RANDOM = np.random.default_rng(0)
TARGET = RANDOM.normal(size=60)
CITIES = pd.Series(RANDOM.choice(["Oslo", "Lima", "Bergen"], 60))
STARTS = pd.Series(pd.Timestamp("2024-01-01") + pd.to_timedelta(RANDOM.integers(0, 10**7, 60), "s"))


class Job:
    def __init__(self, arrays):
        self.meta, self.number, self.answer, self.arrays = {}, id(self), None, lambda: arrays

    def finish_arrays(self, outputs):
        self.answer = dict(outputs)


class Loaded:
    def __init__(self, folder, model, has_golden=False, **table):
        (folder / "model.pkl").write_bytes(pickle.dumps(model))
        config = {"backend": "sklearn", "input": [], "output": [], "instance_group": [], "max_batch_size": 0}
        path, self.log = str(folder / "model.pkl"), []
        source = Source(
            "m", 1, path, str(folder), config, True, 0, True, 1, {}, table=table, has_golden=has_golden
        )
        self.model = worker.load(source, SimpleNamespace(log=lambda _, text: self.log.append(text)))
        description = self.model.describe()
        self.inputs = description.signatures[-1 if description.signatures[0].name == "matrix" else 0].inputs
        self.columns = {each["name"]: each for each in description.schema["columns"]}
        self.types = {name: "unread" if it["unread"] else it["type"] for name, it in self.columns.items()}

    def job(self, frame):
        return Job(
            {it.name: pipelines.tensor(frame[it.name], it.datatype) for it in self.inputs if not it.optional}
        )

    def predict(self, frame, output="prediction"):
        job = self.job(frame)
        return self.model.run([Request(job, job.arrays())])[output]


@pytest.fixture
def load(tmp_path, monkeypatch):
    # Loading adds to the path, which must not outlast the test.
    monkeypatch.syspath_prepend(tmp_path)
    return lambda model, **options: Loaded(tmp_path, model, **options)


def custom(function, frame):
    return make_pipeline(FunctionTransformer(function), Ridge()).fit(frame, TARGET)


@pytest.mark.parametrize(
    "seed", [n if n < 8 or n == 71 else pytest.param(n, marks=pytest.mark.slow) for n in range(120)]
)
def test_a_random_pipeline_answers_as_its_library_does(load, seed):
    model, frame, types = pipelines.case(seed)
    loaded = load(model)
    assert list(loaded.types) == list(frame)
    assert {name: kind for name, kind in loaded.types.items() if kind not in types[name]} == {}
    assert loaded.log == []
    expected = model.predict_proba(frame)
    np.testing.assert_allclose(loaded.predict(frame, "probabilities"), expected, atol=1e-6)
    # Requests that share a batch get the answers that they would get alone.
    row = frame.isna().sum(axis=1).argmax()
    parts = [frame[row : row + 1], frame[:9]]
    jobs = [loaded.job(part) for part in parts]
    loaded.model.execute(jobs)
    for job, part in zip(jobs, parts, strict=True):
        np.testing.assert_allclose(job.answer["probabilities"], model.predict_proba(part), atol=1e-6)


def test_a_missing_value_in_a_matrix_of_integers_is_not_read_as_a_number(load):
    model = make_pipeline(SimpleImputer(), Ridge()).fit(np.arange(120).reshape(60, 2), TARGET)
    job = Job({"input": np.int64([[3, MISSING_INTEGER]])})
    load(model).model.execute([job])
    np.testing.assert_allclose(job.answer["prediction"], model.predict([[3, np.nan]]))


def test_columns_are_followed_through_two_column_transformers(load):
    frame = pd.DataFrame({"id": CITIES + "!", "city": CITIES, "a": TARGET, "b": TARGET**2})
    first = make_column_transformer((StandardScaler(), ["a"]), remainder="passthrough")
    second = make_column_transformer((pipelines.one_hot(), [2]), (SelectKBest(f_regression, k=1), [0, 3]))
    model = make_pipeline(first, second, BaggingRegressor(Ridge(), 2)).fit(frame, TARGET)
    loaded = load(model)
    assert loaded.types == {"id": "unread", "city": "category", "a": "number", "b": "number"}
    assert loaded.columns["city"]["categories"] == ["Bergen", "Lima", "Oslo"]
    np.testing.assert_allclose(loaded.predict(frame), model.predict(frame))


def test_the_types_behind_a_step_over_the_whole_frame_are_found(load):
    frame = pd.DataFrame({"price": TARGET, "start": STARTS, "city": CITIES, "end": STARTS[::-1].to_numpy()})
    frame["room"] = pd.Categorical(np.where(TARGET > 0, "suite", "single"))
    trees = lightgbm.LGBMRegressor(
        n_estimators=5, min_child_samples=2, min_data_per_group=2, cat_smooth=0, verbose=-1
    )
    model = make_pipeline(steps.Trip(), trees).fit(frame, TARGET + 5 * (CITIES == "Oslo"))
    loaded = load(model)
    assert loaded.types == {"price": "number", "start": "date", "city": "text", "end": "date", "room": "text"}
    # The booster knows only `oslo`, but the step must be given `Oslo`.
    np.testing.assert_allclose(loaded.predict(frame), model.predict(frame))


@pytest.mark.parametrize(
    ("missing", "sign", "dtype"), [("nan", np.nan, "str"), ("none", None, object), ("na", pd.NA, "string")]
)
def test_the_settings_say_what_a_missing_value_is(load, missing, sign, dtype):
    frame = pd.DataFrame({"city": pd.Series([sign if it < 0 else "Oslo" for it in TARGET], dtype=dtype)})
    model = custom(steps.kinds_of_missing, frame)
    loaded = load(model, schema=[{"name": "city", "type": "text", "missing": missing}])
    np.testing.assert_allclose(loaded.predict(frame), model.predict(frame))


def test_a_column_that_takes_numbers_and_texts_alike_is_warned_of(load):
    (warning,) = load(custom(steps.kinds_of_missing, pd.DataFrame({"city": CITIES}))).log
    assert 'schema = [{ name = "city", type = "text" }]' in warning


def test_numbers_that_a_step_turns_into_texts_stay_numbers(load):
    frame = pd.DataFrame({"plan": np.where(TARGET > 0, 10, 20), "city": CITIES})
    model = make_pipeline(FunctionTransformer(steps.named_codes), pipelines.one_hot(), Ridge())
    loaded = load(model.fit(frame, TARGET))
    assert loaded.types == {"plan": "number", "city": "text"}
    np.testing.assert_allclose(loaded.predict(frame), model.predict(frame))


def test_a_missing_integer_does_not_make_floats_of_another_request(load):
    frame = pd.DataFrame({"count": RANDOM.integers(0, 200, 60)})
    model = custom(steps.spelled_lengths, frame)
    loaded = load(model, schema=[{"name": "count", "type": "integer"}])
    whole, holed = pd.DataFrame({"count": [7, 2**60 + 1]}), pd.DataFrame({"count": [7, np.nan]})
    jobs = [loaded.job(whole), loaded.job(holed)]
    loaded.model.execute(jobs)
    for job, rows in zip(jobs, (whole, holed), strict=True):
        np.testing.assert_allclose(job.answer["prediction"], model.predict(rows))


def test_a_time_zone_that_could_change_the_hour_is_refused(load):
    model = custom(steps.calendar, pd.DataFrame({"at": STARTS}))
    loaded, noon = load(model), model.predict(pd.DataFrame({"at": [pd.Timestamp("2024-05-01 12:00")] * 2}))
    assert loaded.predict(
        pd.DataFrame({"at": ["2024-05-01 12:00", "2024-05-01T12:00:00Z"]})
    ) == pytest.approx(noon)
    for text, reason in ("2024-05-01T12:00+02:00", "has a time zone"), ("1/5/2024", "ISO 8601"):
        with pytest.raises(ValueError, match=reason):
            loaded.predict(pd.DataFrame({"at": [text]}))


def test_a_model_that_does_not_know_its_columns_gets_them_from_the_settings(load):
    frame = pd.DataFrame({"price": TARGET, "city": CITIES})
    model = make_pipeline(steps.Stateless(), Ridge()).fit(frame, TARGET)
    loaded = load(model, schema=[{"name": "price", "type": "number"}, {"name": "city", "type": "text"}])
    np.testing.assert_allclose(loaded.predict(frame), model.predict(frame))


def test_a_model_that_refuses_made_up_rows_needs_a_golden_request(load):
    model = custom(steps.large_only, pd.DataFrame({"amount": TARGET + 9000}))
    with pytest.raises(
        LoadError, match=r"amount: number\): ValueError: amounts start.*schema = .*models.m.golden"
    ):
        load(model)
    assert load(model, has_golden=True).types == {"amount": "number"}


def test_other_made_up_values_are_tried(load):
    model = CategoricalNB().fit(pd.DataFrame({"flag": TARGET > 0}), TARGET > 1)
    assert load(model).log == []


@pytest.mark.parametrize(
    ("entry", "reason"),
    [
        ({"name": "town", "type": "text"}, "names the column 'town', but the model's columns are city"),
        ({"name": "city", "type": "number"}, "fitted on categories such as 'Bergen'"),
    ],
)
def test_settings_that_contradict_the_model_are_refused(load, entry, reason):
    model = make_pipeline(SimpleImputer(strategy="most_frequent"), pipelines.one_hot(), Ridge())
    with pytest.raises(LoadError, match=reason):
        load(model.fit(pd.DataFrame({"city": CITIES}), TARGET), schema=[entry])


def test_an_ordered_category_that_could_be_either_column_is_named_in_the_settings(load):
    band = pd.cut(TARGET, [-9, -0.5, 0.5, 9], labels=["low", "mid", "high"])
    frame = pd.DataFrame({"rooms": np.arange(60) % 3, "price band": band})
    model = lightgbm.LGBMRegressor(n_estimators=3, min_child_samples=2, verbose=-1).fit(frame, TARGET)
    with pytest.raises(LoadError, match="does not say which columns"):
        load(model)
    loaded = load(model, schema=[{"name": "price band", "type": "category"}])
    assert loaded.columns["price band"]["ordered"]
    np.testing.assert_allclose(loaded.predict(frame), model.predict(frame))


@pytest.mark.parametrize("channels", [3, 5])
def test_a_marked_column_of_integers_is_not_taken_for_another_category(load, channels):
    stars = pd.cut(TARGET, [-9, -1, -0.3, 0.3, 1, 9], labels=[1, 2, 3, 4, 5])
    frame = pd.DataFrame({"channel": np.arange(60) % channels, "stars": stars})
    model = lightgbm.LGBMRegressor(n_estimators=3, min_child_samples=2, verbose=-1)
    model.fit(frame, TARGET, categorical_feature=["channel"])
    with pytest.raises(LoadError, match="does not say which columns"):
        load(model)
    loaded = load(model, schema=[{"name": "stars", "type": "category"}])
    np.testing.assert_allclose(loaded.predict(frame), model.predict(frame))


@pytest.mark.parametrize("function", [steps.is_gambling, steps.merchant_kinds])
def test_digits_that_a_step_compares_as_texts_stay_texts(load, function):
    frame = pd.DataFrame({"code": np.where(TARGET > 0, "7995", "5411"), "count": np.arange(60) % 3})
    encoder = make_column_transformer((pipelines.one_hot(), ["code"]), remainder="passthrough")
    model = make_pipeline(FunctionTransformer(function), encoder, Ridge()).fit(frame, TARGET)
    loaded = load(model)
    assert loaded.types == {"code": "text", "count": "number"}
    assert [name for name, column in loaded.columns.items() if column["ambiguous"]] == []
    np.testing.assert_allclose(loaded.predict(frame), model.predict(frame))


@pytest.mark.parametrize(
    ("step", "codes", "kind"),
    [
        (steps.MeanByCode(), ("007", "5411"), "text"),
        (steps.MeanByCode(), (7, 5411), "number"),
        (FunctionTransformer(steps.count_alone), (7, 5411), "number"),
        (FunctionTransformer(steps.kinds_in_a_table), ("007", "5411"), "ambiguous"),
        (FunctionTransformer(steps.replaced_kinds), ("007", "5411"), "ambiguous"),
    ],
)
def test_a_column_of_digits_has_the_type_that_its_step_shows_or_is_ambiguous(load, step, codes, kind):
    frame = pd.DataFrame({"code": np.where(TARGET > 0, *codes), "count": np.arange(60) % 3})
    model = make_pipeline(step, Ridge()).fit(frame, TARGET)
    loaded = load(model)
    assert ["ambiguous" if it["ambiguous"] else it["type"] for it in loaded.columns.values()] == [
        kind,
        "number",
    ]
    if kind == "ambiguous":
        loaded = load(model, schema=[{"name": "code", "type": "text"}])
    np.testing.assert_allclose(loaded.predict(frame), model.predict(frame))
