"""Small fitted estimators, with the rows to try them on."""

import numpy as np
import pandas as pd

_random = np.random.default_rng(0)
ROWS = _random.normal(size=(160, 4)).astype(np.float32)
SCORE = ROWS @ np.float32([2, -1, 0.5, 0]) + _random.normal(size=len(ROWS)).astype(np.float32) / 2
TWO = (SCORE > 0.4).astype(np.int64)
THREE = np.digitize(SCORE, [-1, 1])
#: Labels that are neither the classes' positions nor in their order.
ODD_TWO, ODD_THREE = np.int64([7, -3])[TWO], np.int64([30, 10, 20])[THREE]
TWO_WORDS, THREE_WORDS = np.array(["no", "sí"])[TWO], np.array(["low", "mid", "high"])[THREE]
HOLED = np.where(_random.random(ROWS.shape) < 0.2, np.float32("nan"), ROWS)
PEOPLE = pd.DataFrame(
    {
        "age": HOLED[:, 0],
        "income": ROWS[:, 1],
        "city": np.array(["Oslo", "Lima", "東京"], object)[THREE],
        "rooms": _random.integers(1, 4, len(ROWS)),
    }
)


def people_pipeline(last):
    """Imputes and scales two columns, and encodes one of texts and one of whole numbers."""
    from sklearn.compose import ColumnTransformer
    from sklearn.impute import SimpleImputer
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import OneHotEncoder, StandardScaler

    columns = [
        ("numbers", make_pipeline(SimpleImputer(), StandardScaler()), ["age", "income"]),
        ("texts", OneHotEncoder(handle_unknown="ignore"), ["city"]),
        ("counts", OneHotEncoder(handle_unknown="ignore"), ["rooms"]),
    ]
    return make_pipeline(ColumnTransformer(columns), last)
