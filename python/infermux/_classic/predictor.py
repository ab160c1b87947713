"""What the three libraries' models have in common."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from infermux._worker.arrays import Array


@dataclass
class Column:
    """One feature. Its name is empty if the model was fitted on an array."""

    name: str = ""
    is_text: bool = False
    #: Those that the model knows, if it is categorical.
    categories: Sequence[Any] = ()
    #: If the model takes a category's place in `categories`, and not the category.
    codes: Mapping[Any, int] = field(default_factory=dict)

    @classmethod
    def coded(cls, name: str, categories: Sequence[Any]) -> Column:
        codes = {category: code for code, category in enumerate(categories)}
        return cls(name, has_text(categories), categories, codes)

    def read(self, values: Array) -> Array:
        """A request's values as the model takes them."""
        if values.dtype == object:
            # Only a category can be missing; an empty document is a document.
            blank = np.nan if len(self.categories) and "" not in self.categories else ""
            values = np.array([text.decode() or blank for text in values.tolist()], object)
        if self.codes:
            return np.array([self.codes.get(value, np.nan) for value in values.tolist()], np.float64)
        return values

    def examples(self, count: int) -> Array:
        """Made-up values, as a request would have them. They differ where the model allows."""
        known = [each for each in self.categories if each is not None and each == each]
        choices = known or (["a first text", "another one"] if self.is_text else range(1, count + 1))
        values = [choices[row % len(choices)] for row in range(count)]
        if self.is_text:
            return np.array([str(value).encode() for value in values], object)
        return np.array(values, np.float64)


def has_text(values: Collection[Any]) -> bool:
    return any(isinstance(value, str) for value in values)


class Predictor:
    #: The library and its version.
    engine: str
    #: `None` if the model does not say how many it takes.
    columns: list[Column] | None = None
    #: Whether a row is one text, and no list of features.
    takes_documents = False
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

    def gather(self, values: Sequence[Array]) -> Any:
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
