"""What the three libraries' models have in common."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import numpy as np

from infermux._worker.arrays import Array

from .schema import Column


class CustomStep(NamedTuple):
    """A step of a pipeline that is not a library's own, with the model's columns that it receives."""

    step: Any
    columns: list[Column]


class Predictor:
    #: The library and its version.
    engine: str
    #: `None` if the model does not say how many it takes.
    columns: list[Column] | None = None
    #: Whether a row is one text, and no list of features.
    takes_documents = False
    #: Whether it is given a pandas frame, and not an array.
    takes_frame = False
    #: Whether it is a booster, which takes a category's place among the categories.
    takes_codes = False
    #: In the order in which they run.
    custom_steps: Sequence[CustomStep] = ()
    #: Whether it picks its columns by name.
    needs_names = False
    #: Whether it was fitted on FP32 and takes nothing else, as k-means then does.
    needs_fp32 = False
    outputs: Sequence[str]
    classes: Sequence[Any] = ()
    #: Whether a booster has trees for each class, as one with a multiclass objective has even for two.
    scores_each_class = False
    #: Says that another version of the library saved it, and how to install that.
    mismatch = ""

    def predict(self, rows: Any, wanted: Collection[str]) -> dict[str, Array]:
        """At least the `wanted` outputs. `rows` is a matrix, or what `gather` gives."""
        raise NotImplementedError

    def gather(self, values: Sequence[Any]) -> Any:
        """Rows, from each column's values."""
        return np.column_stack(values)


def softmax(margins: Array) -> Array:
    powers = np.exp(margins - margins.max(axis=1, keepdims=True))
    return np.asarray(powers / powers.sum(axis=1, keepdims=True))


def classified(probabilities: Array) -> dict[str, Array]:
    """From each class's probability, or from the second's alone."""
    if probabilities.ndim == 1:
        probabilities = np.column_stack([1 - probabilities, probabilities])
    return {"label": probabilities.argmax(axis=1), "probabilities": probabilities}
