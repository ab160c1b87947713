"""Descriptors: how an `InferenceAPI` reads its request and writes its response."""

from ._array import NumpyNdarray
from ._base import IODescriptor
from ._file import File, FileLike, Image
from ._json import JSON
from ._multipart import Multipart
from ._pandas import PandasDataFrame, PandasSeries
from ._text import SSE, Text

__all__ = [
    "JSON",
    "SSE",
    "File",
    "FileLike",
    "IODescriptor",
    "Image",
    "Multipart",
    "NumpyNdarray",
    "PandasDataFrame",
    "PandasSeries",
    "Text",
]
