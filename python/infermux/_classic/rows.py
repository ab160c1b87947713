"""Turns a request's tensors into the matrix or frame that a model was fitted on."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from infermux._worker.arrays import Array

from .predictor import Predictor
from .schema import Column, by_name

#: How a missing value travels, where NaN cannot.
MISSING_TEXT = b"\xff"
MISSING_INTEGER = np.iinfo(np.int64).min


class RowReader:
    def __init__(self, predictor: Predictor) -> None:
        self._predictor = predictor
        self._readers = {
            name: ColumnReader(name, column, predictor.takes_frame)
            for name, column in by_name(predictor.columns).items()
        }
        self._read = {name: reader for name, reader in self._readers.items() if not reader.column.unread}
        self._takes_any_matrix = all(reader.takes_any_numbers for reader in self._read.values())
        self._varying = [name for name, reader in self._read.items() if reader.has_varying_dtype]
        self.has_varying_dtypes = bool(self._varying)

    def read(self, arrays: Mapping[str, Array]) -> Any:
        """From a tensor for each column that the model reads, or from one that holds them all."""
        if self._predictor.needs_fp32:
            arrays = {
                name: each.astype("f4") if each.dtype == "f8" else each for name, each in arrays.items()
            }
        if not self._has_columns(arrays):
            if len(arrays) != 1:
                raise ValueError("every column must have one value for each row")
            (matrix,) = arrays.values()
            needs_reading = matrix.dtype == object or (matrix.dtype == np.int64 and self._readers)
            if self._takes_any_matrix and not needs_reading:
                return matrix
            if not self._readers:
                # Only a configuration can have said that it takes texts.
                texts = ColumnReader("", Column(type="text"), False).read(matrix.ravel())
                return texts if matrix.shape[1:] in ((), (1,)) else texts.reshape(matrix.shape)
        columns = self._split(arrays)
        count = len(next(iter(columns.values())))
        # NaN is the one value that no step refuses to pass on or drop.
        absent = np.full(count, np.nan, "f4" if self._predictor.needs_fp32 else "f8")
        return self._predictor.gather(
            [
                reader.read(columns[name].ravel()) if name in self._read else absent
                for name, reader in self._readers.items()
            ]
        )

    def varying_dtypes(self, arrays: Mapping[str, Array]) -> tuple[str, ...]:
        """Of the columns whose dtype depends on their values. Requests that differ here are not joined."""
        columns = self._split(arrays)
        return tuple(self._read[name].dtype_of(columns[name].ravel()) for name in self._varying)

    def _has_columns(self, arrays: Mapping[str, Array]) -> bool:
        has_names = bool(self._read) and self._read.keys() <= arrays.keys() <= self._readers.keys()
        return has_names and len({arrays[name].size for name in self._read}) == 1

    def _split(self, arrays: Mapping[str, Array]) -> Mapping[str, Array]:
        if self._has_columns(arrays):
            return {name: arrays[name].ravel() for name in self._read}
        matrix, width = next(iter(arrays.values())), len(self._readers)
        if width == 1 and (matrix.ndim == 1 or self._predictor.takes_documents):
            matrix = matrix.reshape(-1, 1)
        if matrix.shape[1:] != (width,):
            raise ValueError(f"it takes rows of {width} features, and not the shape {list(matrix.shape)}")
        return dict(zip(self._readers, matrix.T))


class ColumnReader:
    """Gives a column's values the dtype and the sign for a missing value that it was fitted with."""

    def __init__(self, name: str, column: Column, is_for_frame: bool) -> None:
        self._name, self.column, self._is_for_frame = name, column, is_for_frame
        self._known = list(column.examples if column.dtype == "open category" else column.categories)
        #: By each category, and by the text that it travels as.
        self._places: dict[Any, int] = {str(each): place for place, each in enumerate(self._known)}
        self._places.update({each: place for place, each in enumerate(self._known)})
        self._is_blank_missing = "" not in self._places and (
            column.type in ("category", "date", "number") or "" in column.missing_values
        )
        kinds = {type(each) for each in column.categories}
        self._exact = {"integer": "int", "boolean": "bool"}.get(column.type, "int" if kinds == {int} else "")
        if not column.has_custom_reader and column.datatype != "INT64":
            # The libraries' own steps give the same answers for floats, which need no copy.
            self._exact = ""
        self._takes_none = column.is_text and column.missing == "none"
        is_exact = bool(self._exact) and column.missing == "nan" and not column.dtype
        self.has_varying_dtype = is_exact or self._takes_none
        is_plain = column.missing == "nan" and column.sentinel is None
        self.takes_any_numbers = is_plain and not (column.is_text or column.dtype or self._exact)

    def dtype_of(self, values: Array) -> str:
        if self._takes_none:
            # Between two steps, pandas 3 makes `str` of a column, and NaN of `None`, if any row has a text.
            return "object" if self._decoded(values)[1].all() else "str"
        # As in pandas, one missing value makes floats of integers and booleans.
        return str(self.read(values).dtype)

    def read(self, values: Array) -> Any:
        column = self.column
        if values.dtype.kind == "f" and self.takes_any_numbers:
            return values
        values, is_missing = self._decoded(values)
        if column.missing == "refused" and is_missing.any():
            raise ValueError(f"the column '{self._name}' takes no missing value")
        if column.dtype == "code":
            return np.array([self._places.get(each, np.nan) for each in values.tolist()], np.float64)
        if column.type == "date":
            return self._dates(values)
        if column.dtype in ("category", "open category") and self._is_for_frame:
            return self._categorical(values, is_missing)
        if column.is_text or column.dtype == "object" or column.missing == "none":
            return self._objects(values, is_missing)
        return self._numbers(values, is_missing)

    def _decoded(self, values: Array) -> tuple[Array, Array]:
        """Texts as `str`, with `None` for a missing one, and where values are missing."""
        if values.dtype != object:
            return values, values == MISSING_INTEGER if values.dtype == np.int64 else values != values
        missing = (MISSING_TEXT, b"") if self._is_blank_missing else (MISSING_TEXT,)
        texts = np.array([None if text in missing else text.decode() for text in values.tolist()], object)
        is_missing = texts == None  # noqa: E711
        # A configuration, or a matrix that also has texts, may spell numbers so.
        return (texts if self.column.is_text else np.where(is_missing, "nan", texts).astype("f8")), is_missing

    def _numbers(self, values: Array, is_missing: Array) -> Any:
        column = self.column
        if column.sentinel is not None:
            values, is_missing = np.where(is_missing, column.sentinel, values), np.zeros_like(is_missing)
        present = np.where(is_missing, 0, values)
        dtype = "float32" if column.dtype == "float32" else "float64"
        if self._exact == "bool" and np.isin(present, (0, 1)).all():
            dtype = "bool"
        elif self._exact and (abs(present) < 2.0**63).all() and (present == np.trunc(present)).all():
            dtype = "int64"
        if column.missing == "na" and self._is_for_frame:
            import pandas

            nullable = pandas.array(present.astype(dtype), "boolean" if dtype == "bool" else dtype.title())
            nullable[is_missing] = pandas.NA
            return nullable
        if not is_missing.any():
            return values.astype(dtype)
        return np.where(is_missing, np.nan, values).astype("float32" if dtype == "float32" else "float64")

    def _objects(self, values: Array, is_missing: Array) -> Any:
        column, known, places = self.column, self._known, self._places
        cells = values.tolist()
        if known:
            cells = [known[places[each]] if each in places else each for each in cells]
        objects = np.array(cells, object)
        if is_missing.any():
            objects[is_missing] = self._missing_object()
        if not self._is_for_frame:
            return objects
        import pandas

        # Left to itself, pandas 3 makes `str` of texts, and NaN of their `None`.
        if column.type != "text" or column.missing == "none" or not column.has_custom_reader:
            return pandas.Series(objects, dtype=object, copy=False)
        return pandas.Series(objects, dtype="string" if column.missing == "na" else pandas.Series([""]).dtype)

    def _missing_object(self) -> Any:
        if self.column.sentinel is not None:
            return self.column.sentinel
        if self.column.missing == "na":
            import pandas

            return pandas.NA
        return None if self.column.missing == "none" else np.nan

    def _categorical(self, values: Array, is_missing: Array) -> Any:
        import pandas

        cells, known, places = values.tolist(), self._known, self._places
        if self.column.dtype == "open category":
            others = [*dict.fromkeys(each for each in values[~is_missing].tolist() if each not in places)]
            places = {**places, **{each: place for place, each in enumerate(others, len(known))}}
            known = known + others
        codes = [places.get(each, -1) for each in cells]
        return pandas.Categorical.from_codes(codes, known, self.column.ordered)

    def _dates(self, texts: Array) -> Any:
        import pandas

        try:
            moments = pandas.to_datetime(texts, format="ISO8601", utc=True).as_unit("ns")
        except ValueError:
            raise ValueError(
                f"the column '{self._name}' takes dates in ISO 8601, such as 2024-05-01"
            ) from None
        if self.column.dtype != "utc":
            for text in filter(None, texts.tolist()):
                # Its hour and day depend on the zone, and the model does not say which it was fitted in.
                if any(sign in text[10:] for sign in "+-") and pandas.Timestamp(text).utcoffset():
                    raise ValueError(
                        f"the column '{self._name}' has a time zone in '{text}'; "
                        "hint: send the time as the training data had it, with no zone"
                    )
            moments = moments.tz_localize(None)
        return moments if self._is_for_frame else moments.to_numpy()
