from __future__ import annotations

import io
from collections.abc import Iterable
from typing import Any, Union

from .._body import FORM, Body
from .._http import Response
from .._images import open_image
from .._optional import require
from ..exceptions import BadInput, InvalidArgument
from ._base import BuiltIn

_BINARY = {"type": "string", "format": "binary"}
#: Formats that Pillow has a media type for, and cannot open.
_WRITE_ONLY = ("PALM", "PDF")


class FileLike(io.BytesIO):
    """An uploaded file, under the name that the client gave it."""

    def __init__(self, data: bytes, name: str) -> None:
        super().__init__(data)
        self.name = name

    def __class_getitem__(cls, _: object) -> type[FileLike]:
        return cls


class File(BuiltIn[Any]):
    """The body, or a form's first file of `mime_type`, as a file object."""

    def __init__(self, kind: str = "binaryio", mime_type: str | None = None) -> None:
        if kind != "binaryio":
            raise ValueError(f"invalid File kind '{kind}'")
        self._required_type = mime_type and mime_type.lower()
        self._mime_type = mime_type or "application/octet-stream"

    def input_type(self) -> Any:
        return Any

    def openapi_schema(self) -> Any:
        return dict(_BINARY)

    def to_spec(self) -> dict[str, Any]:
        args = {"kind": "binaryio", "mime_type": self._required_type}
        return {"id": "bentoml.io.File", "args": args}

    def decode(self, body: Body) -> Any:
        files = (
            [part for part in body.parts() if part.filename is not None]
            if body.media_type == FORM
            else [body]
        )
        if not files:
            raise BadInput("no File found in multipart form")
        for file in files:
            if self._required_type in (None, file.media_type):
                return FileLike(file.data, file.filename or "<request body>")
        found = ", ".join(file.media_type or "none" for file in files)
        raise BadInput(f"File should have Content-Type '{self._required_type}', got {found} instead")

    def encode(self, obj: Any) -> bytes:
        return bytes(obj if isinstance(obj, (bytes, bytearray, memoryview)) else obj.read())


class Image(BuiltIn[Any]):
    """The body, or a form's first image, as a Pillow image. Answers, which may be arrays, are `mime_type`."""

    def __init__(
        self,
        pilmode: str | None = "RGB",
        mime_type: str = "image/jpeg",
        *,
        allowed_mime_types: Iterable[str] | None = None,
    ) -> None:
        self._pillow = require("PIL.Image", "Image")
        self._pillow.init()
        if pilmode is not None and pilmode not in self._pillow.MODES:
            raise InvalidArgument(
                f"Invalid Image pilmode '{pilmode}'; use one of {', '.join(self._pillow.MODES)}"
            )
        writable = {
            mime: name for name, mime in reversed(self._pillow.MIME.items()) if name in self._pillow.SAVE
        }
        self._mime_type = mime_type.lower()
        if self._mime_type not in writable:
            raise InvalidArgument(
                f"Invalid Image mime_type '{mime_type}'; use one of {', '.join(sorted(writable))}"
            )
        self._format = writable[self._mime_type]
        self._pilmode = pilmode
        readable = [mime for name, mime in self._pillow.MIME.items() if name not in _WRITE_ONLY]
        self._listed_mimes = sorted(mime.lower() for mime in allowed_mime_types or ())
        self._allowed_mimes = set(self._listed_mimes or [*readable, "image/jpg"])

    def input_type(self) -> Any:
        try:
            return Union[self._pillow.Image, __import__("numpy").ndarray]
        except ImportError:
            return self._pillow.Image

    def openapi_schema(self) -> Any:
        return dict(_BINARY)

    def to_spec(self) -> dict[str, Any]:
        args = {
            "pilmode": self._pilmode,
            "mime_type": self._mime_type,
            "allowed_mime_types": self._listed_mimes or None,
        }
        return {"id": "bentoml.io.Image", "args": args}

    def decode(self, body: Body) -> Any:
        is_form = body.media_type == FORM
        files = [part for part in body.parts() if part.filename is not None] if is_form else [body]
        file = next((file for file in files if file.media_type in self._allowed_mimes), None)
        if file is None:
            found = ", ".join(file.media_type or "none" for file in files) or "no file"
            problem = (
                f"no multipart image file (got {found})" if is_form else f"mime type {found} is not allowed"
            )
            raise BadInput(f"{problem}; allowed mime types are: {', '.join(sorted(self._allowed_mimes))}")
        try:
            return open_image(file.data)
        except ValueError as error:
            raise BadInput(f"Failed to parse uploaded image file: {error}") from None

    def encode(self, obj: Any) -> Response:
        image = obj
        if not isinstance(obj, self._pillow.Image):
            image = self._pillow.fromarray(obj)
            image = image.convert(self._pilmode) if self._pilmode else image
        saved = io.BytesIO()
        image.save(saved, format=self._format)
        disposition = f'attachment; filename="output.{self._format.lower()}"'
        return Response(
            saved.getvalue(), headers={"content-disposition": disposition}, media_type=self._mime_type
        )
