"""timm's preparation of a photo for ResNet-18, in Pillow and NumPy alone, which is faster than torchvision's.

Triton runs this file as a `model.py`, and the BentoML service imports it.
"""

import io
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

SIDE, RESIZED = 224, 235
MEAN, STD = (np.array(it, np.float32)[:, None, None] for it in ([0.485, 0.456, 0.406], [0.229, 0.224, 0.225]))
FACTOR, OFFSET = 1 / (255 * STD), -MEAN / STD


def prepare(file: bytes) -> NDArray[np.float32]:
    """It reduces a large JPEG as far as keeps timm's scores, and resizes only what the crop keeps."""
    image: Image.Image = Image.open(io.BytesIO(file))
    width, height = (RESIZED * side // min(image.size) for side in image.size)
    image.draft("RGB", (6 * width, 6 * height))
    if image.getexif().get(0x0112, 1) > 4:
        width, height = height, width
    ImageOps.exif_transpose(image, in_place=True)
    image = image if image.mode == "RGB" else image.convert("RGB")
    left, top = round((width - SIDE) / 2), round((height - SIDE) / 2)
    across, down = image.width / width, image.height / height
    box = left * across, top * down, (left + SIDE) * across, (top + SIDE) * down
    levels = np.asarray(image.resize((SIDE, SIDE), Image.Resampling.BICUBIC, box))
    pixels = levels.transpose(2, 0, 1).astype(np.float32, order="C")
    pixels *= FACTOR
    pixels += OFFSET
    return pixels[None]


class TritonPythonModel:
    def execute(self, requests: list[Any]) -> list[Any]:
        import triton_python_backend_utils as pb_utils

        files = (request.inputs()[0].as_numpy().item() for request in requests)
        return [pb_utils.InferenceResponse([pb_utils.Tensor("pixels", prepare(file))]) for file in files]
