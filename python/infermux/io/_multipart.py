from __future__ import annotations

import os
from typing import Any

from .._body import FORM, URL_ENCODED_FORM, Body
from .._http import Request, Response
from ..exceptions import BadInput, InvalidArgument
from ._base import BuiltIn, IODescriptor, is_plain


class Multipart(IODescriptor["dict[str, Any]"]):
    """A form with one descriptor for each part. The callback gets the parts as keyword arguments."""

    _mime_type = FORM

    def __init__(self, **inputs: IODescriptor[Any]) -> None:
        if any(isinstance(descriptor, Multipart) for descriptor in inputs.values()):
            raise InvalidArgument("Multipart IO can not contain nested Multipart IO descriptor")
        self._inputs = inputs

    def __repr__(self) -> str:
        return f"Multipart({','.join(f'{name}={descriptor}' for name, descriptor in self._inputs.items())})"

    def input_type(self) -> dict[str, Any]:
        return {name: descriptor.input_type() for name, descriptor in self._inputs.items()}

    def openapi_schema(self) -> Any:
        properties = {name: descriptor.openapi_schema() for name, descriptor in self._inputs.items()}
        return {"type": "object", "properties": properties, "required": list(properties)}

    def to_spec(self) -> dict[str, Any]:
        args = {name: descriptor.to_spec() or {"id": None} for name, descriptor in self._inputs.items()}
        return {"id": "bentoml.io.Multipart", "args": args}

    async def from_http_request(self, request: Any) -> dict[str, Any]:
        body = Body(await request.body(), request.headers.get("content-type", ""))
        if body.media_type not in (FORM, URL_ENCODED_FORM):
            raise BadInput(
                f"Multipart only accepts `{FORM}` as Content-Type, got {body.media_type or 'none'}"
            )
        parts = {part.name: part for part in body.parts()}
        values = {}
        for name, descriptor in self._inputs.items():
            if name not in parts:
                raise BadInput(f"the form has no part named '{name}'; it needs {', '.join(self._inputs)}")
            part = parts[name]
            try:
                if isinstance(descriptor, BuiltIn) and is_plain(descriptor):
                    values[name] = descriptor.decode(part)
                else:
                    head = {"headers": [("content-type", part.content_type)]}
                    values[name] = await descriptor.from_http_request(Request(head, part.data))
            except BadInput as error:
                raise BadInput(f"part '{name}': {error}") from None
        return values

    async def to_http_response(self, obj: dict[str, Any], ctx: Any = None) -> Response:
        boundary = os.urandom(16).hex()
        pieces = []
        for name, descriptor in self._inputs.items():
            part = await descriptor.to_http_response(obj[name], ctx)
            if isinstance(part, (str, bytes)):
                part = Response(part, media_type=descriptor.mime_type)
            _, _, filename = part.headers.get("content-disposition", "").partition(";")
            disposition = ";".join(filter(None, [f'form-data; name="{name}"', filename]))
            content_type = part.headers.get("content-type", descriptor.mime_type)
            head = (
                f"--{boundary}\r\nContent-Disposition: {disposition}\r\nContent-Type: {content_type}\r\n\r\n"
            )
            pieces += [head.encode(), part.body, b"\r\n"]
        return Response(
            b"".join([*pieces, f"--{boundary}--\r\n".encode()]), media_type=f"{FORM}; boundary={boundary}"
        )
