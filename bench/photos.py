"""Real photos, from those that scikit-learn ships, saved as a camera or a website would."""

import importlib.util
import io
from pathlib import Path
from typing import Any

from PIL import Image

PHONE = 4032, 3024


def original(name: str) -> bytes:
    """`china` or `flower`: a JPEG of 640x427."""
    package = importlib.util.find_spec("sklearn")
    assert package is not None and package.origin is not None, "scikit-learn is not installed"
    return Path(package.origin).with_name("datasets").joinpath("images", f"{name}.jpg").read_bytes()


def opened(file: bytes) -> Image.Image:
    return Image.open(io.BytesIO(file))


def saved(image: Image.Image, kind: str = "JPEG", **options: Any) -> bytes:
    file = io.BytesIO()
    image.save(file, kind, **options)
    return file.getvalue()


def from_a_phone(name: str) -> bytes:
    """12 megapixels, and about 3 MB. It repeats the photo, since enlarging it would leave no fine detail."""
    tile, whole = opened(original(name)), Image.new("RGB", PHONE)
    for left in range(0, whole.width, tile.width):
        for top in range(0, whole.height, tile.height):
            whole.paste(tile, (left, top))
    return saved(whole, quality=88)
