"""A model's columns. `crates/support/tensor/src/schema` reads the JSON that `Column.describe` writes."""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

#: FP64 holds every integer up to this size.
_LARGEST_EXACT = 2**53


@dataclass(eq=False)
class Column:
    #: Empty if the model was fitted on an array.
    name: str = ""
    #: `number`, `integer`, `boolean`, `text`, `date` or `category`.
    type: str = "number"
    #: The model's own objects, without those that mean missing.
    categories: Sequence[Any] = ()
    ordered: bool = False
    optional: bool = False
    unread: bool = False
    #: What the model is given for a missing value: `nan`, `none`, `na`, or `refused` for nothing.
    missing: str = "nan"
    #: Further cells that count as missing.
    missing_values: Sequence[str] = ()
    #: Whether it is served as numbers, though the model may have been fitted on texts.
    ambiguous: bool = False
    #: Whether the model takes its categories' codes, and has no list of them.
    unlisted: bool = False
    #: What gave the type: `model`, `mlflow`, `config` or `settings`.
    source: str = "model"

    #: What the model takes, if the type does not say: the pandas dtypes `object`, `float32`, `category`
    #: and `utc`; `open category`, which also keeps unknown values; or `code`, a category's place.
    dtype: str = ""
    #: An imputer's own sign for a missing value, such as -1, which then takes the place of `missing`.
    sentinel: Any = None
    #: Values that the model is known to take.
    examples: Sequence[Any] = ()
    #: Whether a step that cannot be inspected reads it.
    has_custom_reader: bool = False
    #: Whether a library's own step reads it as it is sent, which shows if it holds numbers or texts.
    has_known_reader: bool = False

    @classmethod
    def coded(cls, name: str, categories: Sequence[Any], ordered: bool = False) -> Column:
        return cls(name, "category", list(categories), ordered, dtype="code")

    @property
    def is_text(self) -> bool:
        """Whether it travels as BYTES."""
        if self.type == "category":
            return not self.categories or not all(map(is_number, self.categories))
        return self.type in ("text", "date")

    @property
    def datatype(self) -> str:
        if self.is_text:
            return "BYTES"
        # The libraries' own steps compute in floats, but a model's own code may need every digit of an id.
        is_exact = self.type == "integer" and self.has_custom_reader and self.source in ("mlflow", "settings")
        is_large = any(isinstance(each, int) and abs(each) > _LARGEST_EXACT for each in self.categories)
        return "INT64" if is_exact or is_large else "FP64"

    def describe(self) -> dict[str, Any]:
        listed = self.categories if self.type == "category" else ()
        spelled = map(str, listed) if self.is_text else filter(math.isfinite, listed)
        return {
            "name": self.name,
            "type": self.type,
            "categories": list(spelled),
            "ordered": self.ordered,
            "optional": self.optional,
            "unread": self.unread,
            "missing": self.missing,
            "missing_values": list(self.missing_values),
            "ambiguous": self.ambiguous,
            "unlisted": self.unlisted,
            "source": self.source,
        }


def by_name(columns: Sequence[Column] | None) -> dict[str, Column]:
    """By the names of their tensors."""
    return {column.name or f"x{place}": column for place, column in enumerate(columns or ())}


def is_number(value: Any) -> bool:
    return isinstance(value, float) or (isinstance(value, int) and abs(value) < 2**63)


def has_text(values: Collection[Any]) -> bool:
    return any(isinstance(value, str) for value in values)


def plain(value: Any) -> Any:
    """A NumPy scalar as Python's own."""
    return value.item() if isinstance(value, (np.number, np.bool_, np.str_)) else value


def missing_kind(value: Any) -> str:
    """The `Column.missing` that `value` is. Empty if it is an ordinary value."""
    if value is None:
        return "none"
    if type(value).__name__ == "NAType":
        return "na"
    return "nan" if value != value else ""
