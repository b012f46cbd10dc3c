"""Decodes PNG and JPEG files."""

import dataclasses
import hashlib
import io
import os
from pathlib import Path
from typing import IO, Any

import numpy as np
from PIL import ExifTags, Image, ImageOps

from tomo_jax.data.records import Pixels
from tomo_jax.errors import UserError

MAX_PIXELS = 64_000_000


@dataclasses.dataclass(frozen=True)
class ImageFile:
    path: Path

    def __str__(self) -> str:
        return str(self.path)

    @property
    def place(self) -> str:
        return os.path.realpath(self.path)

    def read(self) -> np.ndarray:
        return decode_image(self.path, self)

    def fingerprint(self) -> bytes:
        return hashlib.sha256(self.path.read_bytes()).digest()


@dataclasses.dataclass(frozen=True, eq=False)
class ImageArray:
    """Pixels that are already in memory."""

    array: Any

    @property
    def place(self) -> str:
        return f"array {id(self.array)}"

    def read(self) -> np.ndarray:
        array = np.asarray(self.array)
        known_shape = array.ndim == 2 or array.shape[2:] in ((1,), (3,))
        if array.dtype != np.uint8 or not known_shape or min(array.shape[:2]) < 4:
            raise UserError(
                "Each image in the list must be uint8 [height, width] or [height, width, 3], at "
                f"least 4 pixels a side, not {array.dtype} {list(array.shape)}."
            )
        return np.atleast_3d(array)

    def fingerprint(self) -> bytes:
        return hashlib.sha256(self.read().tobytes()).digest()


def decode_image(file: Path | IO[bytes], name: object) -> np.ndarray:
    """The image as a viewer shows it: turned by its EXIF tag, and on black if transparent."""
    try:
        with Image.open(file, formats=("PNG", "JPEG")) as image:
            if image.width * image.height > MAX_PIXELS:
                raise ValueError(f"it has more than {MAX_PIXELS:,} pixels")
            ImageOps.exif_transpose(image, in_place=True)
            return _to_array(image)
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        reason = getattr(error, "strerror", None) or error
        raise UserError(f"Cannot read {name} as PNG or JPEG: {reason}") from error


def _to_array(image: Image.Image) -> np.ndarray:
    if image.mode.startswith("I"):
        # Scanners seldom use all 16 bits, so dropping the low byte would leave a black image.
        deep = np.asarray(image, np.float32)
        return np.round((deep - deep.min()) * 255 / (float(np.ptp(deep)) or 1)).astype("u1")[
            ..., None
        ]
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "black"), image.convert("RGBA"))
    return np.atleast_3d(np.asarray(image if image.mode in ("L", "RGB") else image.convert("RGB")))


def encode(pixels: Pixels) -> bytes:
    """A PNG or JPEG that decodes to the same image, also in programs that know less than we do."""
    if isinstance(pixels, ImageFile):
        with Image.open(pixels.path) as image:
            turned = image.getexif().get(ExifTags.Base.Orientation, 1) != 1
            if image.mode in ("L", "RGB") and not (turned or image.has_transparency_data):
                return pixels.path.read_bytes()
    array, encoded = pixels.read(), io.BytesIO()
    plain = Image.fromarray(array[..., 0] if array.shape[-1] == 1 else array)
    plain.save(encoded, "PNG", compress_level=1)
    return encoded.getvalue()
