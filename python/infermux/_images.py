"""Uploaded bytes to a Pillow image."""

from __future__ import annotations

import io
from typing import Any

from ._optional import require


def open_image(data: bytes) -> Any:
    """Raises `ValueError` for anything but a whole image within Pillow's `MAX_IMAGE_PIXELS`."""
    pillow = require("PIL.Image", "An image")
    try:
        image = pillow.open(io.BytesIO(data))
        if image.format == "EPS":
            raise ValueError("EPS is a program for Ghostscript, and is not run")
        limit = pillow.MAX_IMAGE_PIXELS
        if limit and image.width * image.height > limit:
            raise ValueError(f"it has {image.width}x{image.height} pixels, and the limit is {limit}")
        # Pillow decodes lazily, which would make a cut-off file the handler's fault.
        image.load()
    except pillow.UnidentifiedImageError:
        raise ValueError("it is not an image in a format that Pillow reads") from None
    except (OSError, SyntaxError, pillow.DecompressionBombError) as error:
        raise ValueError(str(error)) from None
    return image
