"""A service whose answers fail, wait, or are files."""

import io
import time
import wave
from collections.abc import Generator
from pathlib import Path
from typing import Annotated

import infermux
from infermux.io import File, Text
from infermux.validators import ContentType

PDF = b"%PDF-1.4\n\xe2\xe3\xcf\xd3\n%%EOF\n"


def silence():
    saved = io.BytesIO()
    with wave.open(saved, "wb") as sound:
        sound.setparams((1, 2, 8000, 0, "NONE", ""))
        sound.writeframes(b"\xff\x00" * 80)
    return saved.getvalue()


def words_of(text):
    """Yields each word. It waits at a path until that exists, and raises at `raise`."""
    for word in text.split():
        if word == "raise":
            raise ValueError("it broke")
        while word.startswith("/") and not Path(word).exists():
            time.sleep(0.01)
        yield f"{word} "


@infermux.service(threads=8)
class Studio:
    @infermux.api
    def speak(self, text: str) -> Generator[str, None, None]:
        yield from words_of(text)

    @infermux.api
    def echo(self, text: str) -> str:
        return "".join(words_of(text))

    @infermux.api
    def report(self, name: str, context: infermux.Context) -> Annotated[Path, ContentType("application/pdf")]:
        path = Path(context.temp_dir, name)
        path.write_bytes(PDF)
        return path

    @infermux.api
    def sound(self) -> Annotated[bytes, ContentType("audio/wav")]:
        return silence()

    @infermux.api
    def untyped(self) -> bytes:
        return PDF


legacy = infermux.Service("legacy")


@legacy.api(input=Text(), output=Text())
def recite(text):
    yield from words_of(text)


@legacy.api(input=Text(), output=Text("text/event-stream"))
def announce(text):
    yield "data: begun\n\nevent: error\ndata: it broke\n\n"


@legacy.api(input=Text(), output=File(mime_type="application/pdf"))
def printed(text):
    return io.BytesIO(PDF)
