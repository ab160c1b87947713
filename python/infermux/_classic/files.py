"""Opens a model's file. Its contents say whose it is, since `.bst` and `.model` are used for all."""

from __future__ import annotations

import json
import os
import re
import sys
import warnings
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from infermux._optional import is_instance
from infermux._worker import LoadError, Source
from infermux._worker.errors import summary

from .boosters import LightGBM, XGBoost
from .declared import Declared
from .estimators import Estimator
from .predictor import Predictor

_PICKLES = (".joblib", ".pkl", ".pickle", ".skops")
#: A key of each estimator's state, and after a few of the pickle's codes its value.
_SAVED_VERSION = re.compile(rb"_sklearn_version.{1,12}?(\d+\.\d+(?:\.\d+)?)", re.DOTALL)


def open_predictor(source: Source) -> Predictor:
    declared = Declared(source)
    predictor = _open(source, declared)
    declared.apply(predictor.columns or (), predictor.takes_codes)
    return predictor


def _open(source: Source, declared: Declared) -> Predictor:
    # Only the name or the configuration makes a file a pickle: reading one runs code.
    if source.config["backend"] == "sklearn" or source.path.lower().endswith(_PICKLES):
        return _from_python_objects(source, declared)
    with open(source.path, "rb") as file:
        start = file.read(16).removeprefix(b"\xef\xbb\xbf")
    if start.startswith(b"\x80"):
        raise LoadError("the file is a pickle; hint: if you trust it, give it the extension .pkl")
    is_text = start.split()[:1] == [b"tree"]
    return LightGBM.read(source.path, declared) if is_text else XGBoost.read(source.path)


def _from_python_objects(source: Source, declared: Declared) -> Predictor:
    try:
        import joblib
    except ModuleNotFoundError:
        raise ModuleNotFoundError(
            "No module named 'joblib', which scikit-learn brings", name="sklearn"
        ) from None

    is_skops = source.path.lower().endswith(".skops")
    if not is_skops:
        _add_import_paths(source)
    # Starting a pool for each batch, as `n_jobs` would, takes longer than the batch.
    joblib.parallel_backend("sequential")
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            predictor = _wrap(_load_skops(source) if is_skops else joblib.load(source.path), declared)
        except LoadError:
            raise
        except Exception as error:
            if isinstance(error, ModuleNotFoundError) and "." not in (error.name or "."):
                raise
            kind = "skops file" if is_skops else "pickle"
            hint = _mismatch(caught, source.path) or _remedy(
                error, "skops" if is_skops else "joblib or pickle"
            )
            raise LoadError(f"the {kind} cannot be used: {summary(error)[:300]}; hint: {hint}") from None
    # Columns are matched to their names before the model sees them.
    warnings.filterwarnings("ignore", "X does not have valid feature names")
    predictor.mismatch = _mismatch(caught, None)
    return predictor


def _add_import_paths(source: Source) -> None:
    """For the classes and functions of the model's author. MLflow copies their modules to `code`."""
    folder = os.path.dirname(source.path)
    sys.path += [folder, source.model_dir, os.path.join(folder, "code")]


def _load_skops(source: Source) -> Any:
    import skops.io

    types = skops.io.get_untrusted_types(file=source.path)
    if refused := [name for name in types if name not in source.trusted_types]:
        raise LoadError(
            f"skops does not trust these types in the file: {', '.join(refused)}; hint: if you trust whoever "
            f"made it, write `trusted_types = {json.dumps(types)}` under [models.{source.name}] "
            "in the settings file"
        )
    # A module beside the file must not run unless a trusted type needs one.
    if not all(find_spec(name.partition(".")[0]) for name in types):
        _add_import_paths(source)
    return skops.io.load(source.path, trusted=types)


def _wrap(model: Any, declared: Declared) -> Predictor:
    if is_instance(model, "xgboost", "Booster"):
        return XGBoost(model)
    if is_instance(model, "lightgbm", "Booster"):
        return LightGBM(model, declared)
    return Estimator(model, declared)


def _mismatch(caught: list[warnings.WarningMessage], path: str | None) -> str:
    """By scikit-learn's warning, or by a search of the file if unpickling failed before that."""
    saved = next((v for each in caught if (v := getattr(each.message, "original_sklearn_version", ""))), "")
    if not saved and path and (found := _SAVED_VERSION.search(Path(path).read_bytes())):
        saved = found[1].decode()
    here = getattr(sys.modules.get("sklearn"), "__version__", saved)
    if not saved or saved == here:
        return ""
    return f"scikit-learn {saved} saved it, and this is {here}: `pip install scikit-learn=={saved}`"


def _remedy(error: Exception, writer: str) -> str:
    if "__main__" in str(error):
        return "move the script's own classes and functions to a module beside the file, and save it again"
    return f"check that it is whole, that {writer} wrote it, and that the same versions are installed"
