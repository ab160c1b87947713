"""Lays what is declared of a model's columns over what was inferred.

MLflow's signature comes first, then a configuration's datatypes, then the settings file.
`crates/support/tensor/src/schema/settings.rs` does the same for models that need no Python.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from infermux._worker import LoadError, Source
from infermux._worker.configs import datatype_in

from .schema import Column, by_name, is_number

_NUMERIC = ("number", "integer", "boolean")


class Declared:
    def __init__(self, source: Source) -> None:
        self._signature: Sequence[dict[str, Any]] = source.table.get("signature", ())
        self._settings: Sequence[dict[str, Any]] = source.table.get("schema", ())
        self._inputs = source.config["input"]

    @property
    def names(self) -> list[str]:
        """Of all the columns, for a model that does not say how many it has."""
        return [entry.get("name", "") for entry in self._signature or self._settings]

    def categorical(self, names: Sequence[str]) -> list[int]:
        """The places, among columns of these names, that are declared to hold categories."""
        texts = [
            (place, entry) for place, entry in _matched(self._signature, names) if entry.get("type") == "text"
        ]
        listed = [
            (place, entry)
            for place, entry in _matched(self._settings, names)
            if entry.get("type") in ("category", "text") or entry.get("categories")
        ]
        return [place for place, _ in texts + listed]

    def apply(self, columns: Sequence[Column], takes_codes: bool) -> None:
        """With `takes_codes`, the model is a booster, and is given the places of declared categories."""
        for place, entry in _matched(self._signature, [column.name for column in columns]):
            column = columns[place]
            column.name = entry.get("name", column.name)
            column.optional = entry.get("optional", False)
            kind = entry.get("type")
            if kind and not column.categories and (kind in _NUMERIC or not takes_codes):
                column.source = "mlflow"
                _set_type(column, kind)
        self._apply_config(by_name(columns))
        matched = _matched(self._settings, [column.name for column in columns])
        if len(matched) != len(self._settings):
            raise LoadError(self._mismatch(columns))
        for place, entry in matched:
            _apply_setting(columns[place], entry, takes_codes)

    def _apply_config(self, columns: dict[str, Column]) -> None:
        """Only where the model leaves the type open: a configuration's texts may spell numbers."""
        for tensor in self._inputs:
            datatype = datatype_in(tensor)
            for name, column in columns.items():
                is_open = column.has_custom_reader and not column.has_known_reader
                if datatype and is_open and (name == tensor["name"] or len(self._inputs) == 1):
                    kinds = {"BYTES": "text", "BOOL": "boolean"}
                    _set_type(column, kinds.get(datatype, "integer" if "INT" in datatype else "number"))
                    column.source = "config"

    def _mismatch(self, columns: Sequence[Column]) -> str:
        names = [column.name for column in columns]
        if not any(names):
            return (
                f"`schema` lists {len(self._settings)} columns, but the model has {len(names)} and no names; "
                "hint: list them all, in order"
            )
        unknown = next(entry for entry in self._settings if not _matched([entry], names))
        return (
            f"`schema` names the column '{unknown.get('name', '')}', "
            f"but the model's columns are {', '.join(names)}"
        )


def _matched(entries: Sequence[dict[str, Any]], names: Sequence[str]) -> list[tuple[int, dict[str, Any]]]:
    """Each entry that is for one of the columns, with that column's place."""
    if not any(names) or not any(entry.get("name") for entry in entries):
        return list(enumerate(entries)) if len(entries) == len(names) else []
    places = {name: place for place, name in enumerate(names)}
    found = []
    for entry in entries:
        name = entry.get("name", "")
        # LightGBM stores spaces as underscores.
        place = places.get(name, places.get(name.replace(" ", "_")))
        if place is not None:
            found.append((place, entry))
    return found


def _set_type(column: Column, kind: str) -> None:
    was_text, column.type = column.is_text, kind
    if column.is_text != was_text or kind == "date":
        column.examples, column.missing_values = (), [each for each in column.missing_values if each]
        column.dtype = column.dtype if column.dtype == "utc" else ""


def _apply_setting(column: Column, entry: dict[str, Any], takes_codes: bool) -> None:
    column.name = entry.get("name", column.name)
    categories = entry.get("categories")
    kind = entry.get("type", "category" if categories else None)
    subject = f"`schema` does not fit the column '{column.name}'"
    if kind and column.categories:
        has_numbers = all(map(is_number, column.categories))
        if kind != "category" and (kind in _NUMERIC) != has_numbers:
            raise LoadError(
                f"{subject}: the model was fitted on categories such as {column.categories[0]!r}; "
                'hint: write `type = "category"`, or leave the type out'
            )
    elif kind:
        _set_type(column, kind)
    if categories and column.dtype in ("code", "category"):
        if set(map(str, categories)) != set(map(str, column.categories)):
            raise LoadError(f"{subject}: the model has other categories; hint: leave `categories` out")
    elif categories:
        column.type, column.categories = "category", categories
        column.examples = [each for each in column.examples if each in categories]
        if takes_codes or column.has_custom_reader or not column.examples:
            column.dtype = "code" if takes_codes else "category"
    if column.categories or kind in _NUMERIC:
        column.unlisted = False
    for key in "ordered", "optional", "missing":
        setattr(column, key, entry.get(key, getattr(column, key)))
    column.missing_values = entry.get("missing_values", column.missing_values)
    if kind:
        column.source = "settings"
