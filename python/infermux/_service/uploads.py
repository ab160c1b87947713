"""Turns an uploaded file, or a URL that the operator allows, into what a method's parameter asks for."""

from __future__ import annotations

import fnmatch
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from .._body import Body
from .._context import Exchange
from .._images import open_image
from ..exceptions import BadInput
from .schemas import Schema

MAX_FETCHED_BYTES = 64 << 20
FETCH_SECONDS = 30
_MAX_NAME_BYTES = 200
_URL = re.compile(rb"""\s*["']?(https?://[!#-&(-~]{1,8192})["']?\s*""", re.IGNORECASE)


class Uploads:
    def __init__(self, fetch_hosts: Sequence[str]) -> None:
        """`fetch_hosts` are patterns for `HOST` or `HOST:PORT`, as a URL spells it."""
        self.fetch_hosts = fetch_hosts

    def value(self, field: str, part: Body, schema: Schema, exchange: Exchange) -> Any:
        url = _URL.fullmatch(part.data) if part.filename is None else None
        try:
            if url is not None:
                part = self._fetch(url[1].decode())
            wanted = schema.get("content_type")
            if wanted and part.media_type and not fnmatch.fnmatch(part.media_type, wanted.lower()):
                raise ValueError(f"Invalid content type {part.media_type}, expected {wanted}")
            return open_image(part.data) if schema.get("pil") else _saved(part, exchange.temp_dir)
        except ValueError as error:
            raise BadInput(f"the file for '{field}' cannot be used: {error}") from None

    def _check(self, url: str) -> None:
        parts = urlsplit(url)
        host = parts.netloc.lower()
        is_plain = parts.scheme in ("http", "https") and re.fullmatch(r"[\w.:\[\]-]+", host)
        if not is_plain or not any(
            host == each or fnmatch.fnmatchcase(host, each) for each in self.fetch_hosts
        ):
            raise ValueError(
                f"this server does not fetch URLs from {host!r}; upload the file itself, "
                "or have the operator list the host in INFERMUX_FETCH_HOSTS"
            )

    def _fetch(self, url: str) -> Body:
        self._check(url)
        import http.client
        import urllib.request

        check = self._check

        class Redirects(urllib.request.HTTPRedirectHandler):
            def redirect_request(self, *args: Any) -> Any:
                check(args[-1])
                return super().redirect_request(*args)

        try:
            with urllib.request.build_opener(Redirects).open(url, timeout=FETCH_SECONDS) as response:
                data = response.read(MAX_FETCHED_BYTES + 1)
        except (OSError, http.client.HTTPException) as error:
            raise ValueError(f"its URL could not be fetched: {error}") from None
        if len(data) > MAX_FETCHED_BYTES:
            raise ValueError(f"its URL gives more than {MAX_FETCHED_BYTES} bytes")
        return Body(data, response.headers.get("content-type", ""), filename=unquote(urlsplit(url).path))


def _saved(part: Body, folder: str) -> Path:
    """The name is random, and ends in the client's, so that its extension is kept."""
    name = re.split(r"[/\\\x00-\x1f]", part.filename or "")[-1]
    ending = name.encode(errors="ignore")[-_MAX_NAME_BYTES:].decode(errors="ignore")
    path = Path(folder, os.urandom(6).hex() + ending)
    path.write_bytes(part.data)
    return path
