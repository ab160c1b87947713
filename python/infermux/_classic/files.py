"""Opens a model's file. Its contents say whose it is, since `.bst` and `.model` are used for all."""

from __future__ import annotations

import os
import re
import sys
import warnings
from pathlib import Path
from typing import Any

from infermux._optional import is_instance
from infermux._worker import LoadError, Source
from infermux._worker.errors import summary

from .boosters import LightGBM, XGBoost
from .estimators import Estimator
from .predictor import Predictor

_PICKLES = (".joblib", ".pkl", ".pickle")
#: A key of each estimator's state, and after a few of the pickle's codes its value.
_SAVED_VERSION = re.compile(rb"_sklearn_version.{1,12}?(\d+\.\d+(?:\.\d+)?)", re.DOTALL)


def open_predictor(source: Source) -> Predictor:
    # Only the name or the configuration makes a file a pickle: reading one runs code.
    if source.config["backend"] == "sklearn" or source.path.lower().endswith(_PICKLES):
        return _from_pickle(source)
    with open(source.path, "rb") as file:
        start = file.read(16).removeprefix(b"\xef\xbb\xbf")
    if start.startswith(b"\x80"):
        raise LoadError("the file is a pickle; hint: if you trust it, give it the extension .pkl")
    is_text = start.split()[:1] == [b"tree"]
    return (LightGBM if is_text else XGBoost).read(source.path)


def _from_pickle(source: Source) -> Predictor:
    try:
        import joblib
    except ModuleNotFoundError:
        raise ModuleNotFoundError(
            "No module named 'joblib', which scikit-learn brings", name="sklearn"
        ) from None

    # For the classes and functions of the model's author.
    sys.path += [os.path.dirname(source.path), source.model_dir]
    # Starting a pool for each batch, as `n_jobs` would, takes longer than the batch.
    joblib.parallel_backend("sequential")
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            predictor = _wrap(joblib.load(source.path))
        except LoadError:
            raise
        except Exception as error:
            if isinstance(error, ModuleNotFoundError) and "." not in (error.name or "."):
                raise
            hint = _mismatch(caught, source.path) or _remedy(error)
            raise LoadError(f"the pickle cannot be used: {summary(error)[:300]}; hint: {hint}") from None
    # Columns are matched to their names before the model sees them.
    warnings.filterwarnings("ignore", "X does not have valid feature names")
    predictor.mismatch = _mismatch(caught, None)
    return predictor


def _wrap(model: Any) -> Predictor:
    if is_instance(model, "xgboost", "Booster"):
        return XGBoost(model)
    return LightGBM(model) if is_instance(model, "lightgbm", "Booster") else Estimator(model)


def _mismatch(caught: list[warnings.WarningMessage], path: str | None) -> str:
    """By scikit-learn's warning, or by a search of the file if unpickling failed before that."""
    saved = next((v for each in caught if (v := getattr(each.message, "original_sklearn_version", ""))), "")
    if not saved and path and (found := _SAVED_VERSION.search(Path(path).read_bytes())):
        saved = found[1].decode()
    here = getattr(sys.modules.get("sklearn"), "__version__", saved)
    if not saved or saved == here:
        return ""
    return f"scikit-learn {saved} saved it, and this is {here}: `pip install scikit-learn=={saved}`"


def _remedy(error: Exception) -> str:
    if "__main__" in str(error):
        return "move the script's own classes and functions to a module beside the file, and save it again"
    return "check that it is whole, from joblib.dump or pickle.dump, and that the same versions are installed"
