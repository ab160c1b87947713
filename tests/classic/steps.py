"""Steps such as a model's author writes. A served pickle needs this module beside it."""

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, TransformerMixin


def calendar(frame):
    return pd.concat(
        [
            pd.DataFrame({f"{name}_hour": it.dt.hour, f"{name}_day": it.dt.day_of_week})
            for name, it in frame.items()
        ],
        axis=1,
    ).fillna(-1)


def parsed_calendar(frame):
    return calendar(frame.apply(pd.to_datetime))


def lengths(frame):
    return frame.apply(lambda column: column.str.len()).astype(float).fillna(-1)


def negated(frame):
    return (~frame).astype(float)


def spelled_lengths(frame):
    """Tells 7 from 7.0."""
    return frame.map(lambda cell: len(str(cell)))


def kinds_of_missing(frame):
    return frame.map(lambda cell: 1 if cell is None else 2 if cell is pd.NA else 3 if cell != cell else 0)


def named_codes(frame):
    return frame.assign(plan=frame["plan"].map({10: "free", 20: "paid"}))


def large_only(rows):
    if (np.asarray(rows, float) < 5000).any():
        raise ValueError("amounts start at 5000")
    return rows


class Trip(TransformerMixin, BaseEstimator):
    """Works on the whole frame, and passes most of it on."""

    def fit(self, frame, target=None):
        self.feature_names_in_ = frame.columns.to_numpy(object)
        return self

    def transform(self, frame):
        nights = (frame["end"] - frame["start"]).dt.days
        city = frame["city"].str.lower().astype("category")
        return frame.drop(columns=["start", "end"]).assign(nights=nights, city=city)


class Stateless(TransformerMixin, BaseEstimator):
    """Keeps neither the names of its columns nor their number."""

    def fit(self, frame, target=None):
        return self

    def transform(self, frame):
        return frame.assign(city=frame["city"].str.len())


MERCHANT_KINDS = {"7995": "bets", "5411": "food"}


def is_gambling(frame):
    return frame.assign(code=frame["code"].isin(["7995", "6051"]), count=frame["count"] == 1)


def merchant_kinds(frame):
    return frame.assign(code=frame["code"].map(MERCHANT_KINDS), count=frame["count"] == 1)


def replaced_kinds(frame):
    return frame.assign(code=frame["code"].replace({"007": "1", "5411": "2"}))


def kinds_in_a_table(frame):
    """Its codes are within a longer text, out of sight."""
    return frame.assign(code=frame["code"].isin("007,6051".split(",")))  # noqa: SIM905


def count_alone(frame):
    return frame[["count"]]


class MeanByCode(TransformerMixin, BaseEstimator):
    def fit(self, frame, target):
        self.feature_names_in_ = frame.columns.to_numpy(object)
        self.means_ = pd.Series(target).groupby(frame["code"]).mean()
        return self

    def transform(self, frame):
        return frame.assign(code=frame["code"].map(self.means_).fillna(0))
