"""Services in both styles, whose APIs accept whatever their types allow."""

import enum
from collections.abc import Generator
from pathlib import Path
from typing import Annotated

import numpy as np
import pydantic
from PIL import Image

import infermux
from infermux.io import JSON, NumpyNdarray, Text
from infermux.validators import ContentType, DType, Shape


class Size(enum.Enum):
    SMALL = "small"
    LARGE = "large"


class Order(pydantic.BaseModel):
    item: str = pydantic.Field(min_length=8, examples=["a teapot"])
    count: int = pydantic.Field(ge=2, le=100)
    size: Size
    note: str | None = None


@infermux.service
class Shop:
    @infermux.api
    def buy(self, order: Order, express: bool = False) -> str:
        """Places an order."""
        return f"{order.count} {order.size.value} x {order.item}" + ", express" * express

    @infermux.api(batchable=True, max_batch_size=16)
    def count(self, texts: list[str]) -> list[int]:
        return [len(text.split()) for text in texts]

    @infermux.api
    def elements(self, pixels: Annotated[np.ndarray, DType("uint8"), Shape((-1, 64, 64))]) -> int:
        return pixels.size

    @infermux.api
    def page(self, text: str, /) -> Annotated[str, ContentType("text/html")]:
        return text

    @infermux.api
    def rotate(self, image: Image.Image) -> Image.Image:
        return image.rotate(90, expand=True)

    @infermux.api
    def weigh(self, file: Path, label: str = "") -> str:
        return f"{label} {file.stat().st_size}"

    @infermux.api
    def words(self, text: str) -> Generator[str, None, None]:
        yield from text.split()

    @infermux.task
    def wrap(self, item: str) -> str:
        return item


sums = infermux.Service("sums")


@sums.api(input=NumpyNdarray(dtype="float32", shape=(-1, 3), enforce_shape=True), output=JSON())
def rows(matrix):
    return {"rows": len(matrix)}


@sums.api(input=Text.from_sample("a sample"), output=Text())
def shout(text):
    return text.upper()
