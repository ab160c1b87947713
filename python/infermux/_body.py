"""Reads a request's body as text, JSON or a form. Whatever is wrong with it is a `BadInput`."""

from __future__ import annotations

import json
import re
from typing import Any
from urllib.parse import parse_qsl, unquote

from .exceptions import BadInput

FORM = "multipart/form-data"
URL_ENCODED_FORM = "application/x-www-form-urlencoded"
MAX_PARTS = 10_000
MAX_PART_HEAD_BYTES = 16 * 1024

_PARAMETER = re.compile(r';\s*([\w*-]+)\s*=\s*(?:"((?:\\.|[^"\\])*)"|([^;\s]*))')


def parameters(header: str) -> dict[str, str]:
    """The `name=value` pairs that follow a header's first word."""
    return {
        name.lower(): bare or re.sub(r'\\(["\\])', r"\1", quoted)
        for name, quoted, bare in _PARAMETER.findall(header)
    }


class Body:
    """A whole body, or one part of a form. Only a part that is a file has a `filename`."""

    __slots__ = ("content_type", "data", "filename", "name")

    def __init__(
        self, data: bytes, content_type: str = "", name: str = "", filename: str | None = None
    ) -> None:
        self.data = data
        self.content_type = content_type
        self.name = name
        self.filename = filename

    @property
    def media_type(self) -> str:
        return self.content_type.partition(";")[0].strip().lower()

    def text(self) -> str:
        """Decoded as its byte-order mark says, or else its `charset`, or else as UTF-8."""
        if self.data.startswith((b"\xef\xbb\xbf", b"\xff\xfe", b"\xfe\xff", b"\0\0\xfe\xff")):
            encoding: str = json.detect_encoding(self.data)
        else:
            encoding = parameters(self.content_type).get("charset", "utf-8")
        try:
            return self.data.decode(encoding)
        except LookupError:
            raise BadInput(f"the charset {encoding!r} is unknown; send UTF-8") from None
        except ValueError as error:
            raise BadInput(
                f"the body is not {encoding} text ({error}); save it as UTF-8, or name its encoding "
                "in the Content-Type, as in `; charset=windows-1252`"
            ) from None

    def json(self) -> Any:
        try:
            return json.loads(self.text() if "charset" in self.content_type else self.data)
        except RecursionError:
            raise BadInput("Invalid JSON input received: it is nested too deeply") from None
        except ValueError as error:
            raise BadInput(f"Invalid JSON input received: {error}") from None

    def parts(self) -> list[Body]:
        """The fields of a form of either encoding, in order."""
        if self.media_type == URL_ENCODED_FORM:
            try:
                fields = parse_qsl(self.text(), keep_blank_values=True, max_num_fields=MAX_PARTS)
            except ValueError:
                raise BadInput(f"the form has more than {MAX_PARTS} fields") from None
            return [Body(value.encode(), name=name) for name, value in fields]
        boundary = parameters(self.content_type).get("boundary")
        if not boundary:
            raise BadInput("the form's Content-Type has no boundary; let the HTTP client set that header")
        pieces = (b"\r\n" + self.data).split(b"\r\n--" + boundary.encode("latin-1"), MAX_PARTS + 2)
        if len(pieces) > MAX_PARTS + 2:
            raise BadInput(f"the form has more than {MAX_PARTS} parts")
        if len(pieces) < 2 or not pieces[-1].startswith(b"--"):
            raise BadInput("the form is cut off, or its boundary is not the one in its Content-Type")
        return [_part(piece) for piece in pieces[1:-1]]


def _part(piece: bytes) -> Body:
    end = piece.find(b"\r\n\r\n", 0, MAX_PART_HEAD_BYTES)
    if end < 0:
        raise BadInput(f"a part of the form has no end to its headers within {MAX_PART_HEAD_BYTES} bytes")
    lines = (line.partition(":") for line in piece[:end].decode(errors="replace").split("\r\n"))
    headers = {name.strip().lower(): value.strip() for name, _, value in lines}
    disposition = parameters(headers.get("content-disposition", ""))
    if "name" not in disposition:
        raise BadInput("a part of the form has no name in its Content-Disposition")
    filename = disposition.get("filename")
    if "filename*" in disposition:
        filename = unquote(disposition["filename*"].rpartition("'")[2])
    return Body(piece[end + 4 :], headers.get("content-type", ""), disposition["name"], filename)
