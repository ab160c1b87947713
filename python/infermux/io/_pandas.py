from __future__ import annotations

import io
from importlib.util import find_spec
from typing import Any

from .._body import FORM, Body
from .._csv import read_csv
from .._optional import require
from ..exceptions import BadInput, InternalServerError, InvalidArgument, MissingDependencyException
from ._base import BuiltIn, shape_fits

_MIME_TYPES = {"json": "application/json", "csv": "text/csv", "parquet": "application/vnd.apache.parquet"}
_FORMATS = {
    **{mime_type: name for name, mime_type in _MIME_TYPES.items()},
    "application/octet-stream": "parquet",
    "application/csv": "csv",
    "application/vnd.ms-excel": "csv",
    "text/tab-separated-values": "csv",
}


def _read_json(pandas: Any, body: Body, **options: Any) -> Any:
    try:
        return pandas.read_json(io.StringIO(body.text()), **options)
    except (ValueError, TypeError, AttributeError, OverflowError, RecursionError) as error:
        raise BadInput(
            f"Invalid JSON input received: {error} (expected orient {options['orient']!r})"
        ) from None


def _dtype_spec(dtype: Any) -> Any:
    if isinstance(dtype, dict):
        return {str(column): _dtype_spec(each) for column, each in dtype.items()}
    return dtype if dtype is None or isinstance(dtype, bool) else getattr(dtype, "__name__", str(dtype))


class _Pandas(BuiltIn[Any]):
    def __init__(
        self,
        orient: str = "records",
        dtype: Any = None,
        enforce_dtype: bool = False,
        shape: tuple[int, ...] | None = None,
        enforce_shape: bool = False,
    ) -> None:
        self._pandas = require("pandas", type(self).__name__)
        self._orient = orient
        self._dtype = dtype
        self._enforce_dtype = enforce_dtype
        self._shape = shape
        self._enforce_shape = enforce_shape

    def openapi_schema(self) -> Any:
        return {"type": "array", "items": {}} if self._orient in ("records", "values") else {"type": "object"}

    def _spec_args(self) -> dict[str, Any]:
        return {
            "orient": self._orient,
            "dtype": _dtype_spec(self._dtype),
            "shape": self._shape,
            "enforce_dtype": self._enforce_dtype,
            "enforce_shape": self._enforce_shape,
        }


class PandasDataFrame(_Pandas):
    """A table as JSON, CSV or Parquet, told apart by content type. Answers are in `default_format`."""

    def __init__(
        self,
        orient: str = "records",
        columns: list[str] | None = None,
        apply_column_names: bool = False,
        dtype: Any = None,
        enforce_dtype: bool = False,
        shape: tuple[int, ...] | None = None,
        enforce_shape: bool = False,
        default_format: str = "json",
    ) -> None:
        super().__init__(orient, dtype, enforce_dtype, shape, enforce_shape)
        self._default_format = str(default_format).lower()
        if self._default_format not in _MIME_TYPES:
            raise InvalidArgument(f"default_format is {default_format!r}; it must be json, csv or parquet")
        if self._default_format == "parquet" and not (find_spec("pyarrow") or find_spec("fastparquet")):
            raise MissingDependencyException("Parquet needs pyarrow; install it with `pip install pyarrow`")
        self._mime_type = _MIME_TYPES[self._default_format]
        self._columns = columns
        self._apply_column_names = apply_column_names

    def input_type(self) -> Any:
        return self._pandas.DataFrame

    def _from_sample(self, sample: Any) -> Any:
        sample = self._pandas.DataFrame(sample)
        self._shape = sample.shape if self._shape is None else self._shape
        self._columns = [str(name) for name in sample.columns] if self._columns is None else self._columns
        self._dtype = sample.dtypes.to_dict() if self._dtype is None else self._dtype
        return sample

    def to_spec(self) -> dict[str, Any]:
        args = {**self._spec_args(), "columns": self._columns, "default_format": self._default_format}
        return {"id": "bentoml.io.PandasDataFrame", "args": args}

    def decode(self, body: Body) -> Any:
        if body.media_type == FORM:
            files = [part for part in body.parts() if part.filename is not None]
            if not files:
                raise BadInput("the form has no file to read a table from")
            body = files[0]
        extension = (body.filename or "").rpartition(".")[2].lower()
        format = (
            extension if extension in _MIME_TYPES else _FORMATS.get(body.media_type, self._default_format)
        )
        dtype = self._dtype if self._enforce_dtype else None
        if format == "json":
            frame = _read_json(
                self._pandas, body, orient=self._orient, dtype=True if dtype is None else dtype
            )
        elif format == "csv":
            frame = read_csv(body.text(), None if isinstance(dtype, bool) else dtype)
        else:
            try:
                frame = self._pandas.read_parquet(io.BytesIO(body.data))
            except (ValueError, OSError) as error:
                raise BadInput(f"Invalid Parquet input received: {error}") from None
        return self.validate_dataframe(frame)

    def validate_dataframe(self, frame: Any, exception_cls: type[Exception] = BadInput) -> Any:
        if not isinstance(frame, self._pandas.DataFrame):
            raise exception_cls(f"PandasDataFrame: Expecting a DataFrame, but got {type(frame).__name__}")
        if self._apply_column_names:
            columns = self._columns or []
            if len(columns) != frame.shape[1]:
                raise exception_cls(
                    f"length of 'columns' ({len(columns)}) does not match the # of columns of incoming data "
                    f"({frame.shape[1]})."
                )
            frame = frame.set_axis(columns, axis=1)
        if self._enforce_shape and self._shape is not None and not shape_fits(self._shape, frame.shape):
            raise exception_cls(
                f'PandasDataFrame: Expecting DataFrame of shape "{self._shape}", '
                f'but "{frame.shape}" was received.'
            )
        return frame

    def encode(self, obj: Any) -> bytes:
        frame = self.validate_dataframe(obj, InternalServerError)
        if self._default_format == "parquet":
            return bytes(frame.to_parquet())
        text: str = frame.to_csv() if self._default_format == "csv" else frame.to_json(orient=self._orient)
        return text.encode()


class PandasSeries(_Pandas):
    """One column, as JSON."""

    def input_type(self) -> Any:
        return self._pandas.Series

    def _from_sample(self, sample: Any) -> Any:
        sample = self._pandas.Series(sample)
        self._dtype = sample.dtype if self._dtype is None else self._dtype
        self._shape = sample.shape if self._shape is None else self._shape
        return sample

    def to_spec(self) -> dict[str, Any]:
        return {"id": "bentoml.io.PandasSeries", "args": self._spec_args()}

    def decode(self, body: Body) -> Any:
        dtype = self._dtype if self._enforce_dtype and self._dtype is not None else True
        return self.validate_series(
            _read_json(self._pandas, body, typ="series", orient=self._orient, dtype=dtype)
        )

    def validate_series(self, series: Any, exception_cls: type[Exception] = BadInput) -> Any:
        if not isinstance(series, self._pandas.Series):
            raise exception_cls(f"PandasSeries: Expecting a Series, but got {type(series).__name__}")
        if self._enforce_shape and self._shape is not None and not shape_fits(self._shape, series.shape):
            raise exception_cls(
                f"PandasSeries: Expecting Series of shape '{self._shape}', but '{series.shape}' was received."
            )
        if self._dtype is None or series.dtype == self._dtype:
            return series
        try:
            castable = require("numpy", "PandasSeries").can_cast(
                series.dtype, self._dtype, casting="same_kind"
            )
        except TypeError:  # One of pandas' own dtypes.
            castable = False
        if not castable and self._enforce_dtype:
            raise exception_cls(
                f'PandasSeries: Expecting series of dtype "{self._dtype}", but "{series.dtype}" was received.'
            )
        return series.astype(self._dtype) if castable else series

    def encode(self, obj: Any) -> bytes:
        return str(self.validate_series(obj, InternalServerError).to_json(orient=self._orient)).encode()
