"""Decodes PNG, JPEG, BMP and TIFF files."""

import contextlib
import dataclasses
import hashlib
import io
import os
import struct
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from PIL import ExifTags, Image, ImageOps

from tomo_jax.data.limits import require_small_frames
from tomo_jax.data.pixels.frames import Decoded, reporting_failure
from tomo_jax.data.pixels.grey import stretched
from tomo_jax.data.records import Pixels
from tomo_jax.errors import UserError

_FORMATS = ("PNG", "JPEG", "BMP", "TIFF")
_UNREADABLE = (
    *(OSError, ValueError, SyntaxError, EOFError, TypeError, struct.error, cv2.error),
    Image.DecompressionBombError,
)
COLOUR = 1 << 24
"""In a mask, a colour that is not grey has this value plus 0xRRGGBB."""
_SIDEWAYS = (5, 6, 7, 8)  # EXIF orientations that swap height and width.


@dataclasses.dataclass(frozen=True, slots=True)
class ImageFile:
    path: Path

    def __str__(self) -> str:
        return str(self.path)

    @property
    def place(self) -> str:
        return os.path.realpath(self.path)

    def read(self) -> np.ndarray:
        return decode_image(self.path, self)

    def size(self) -> tuple[int, int]:
        """The height and width that `read` gives, from the header."""
        with _opened(self.path, self) as image:
            # Asking a PNG for its EXIF tags decodes it; a TIFF's size is already turned.
            tagged = image.format in ("JPEG", "MPO") or "exif" in image.info
            sideways = tagged and image.getexif().get(ExifTags.Base.Orientation) in _SIDEWAYS
            return image.size if sideways else image.size[::-1]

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
        known_type = array.dtype.name in ("uint8", "uint16", "int16")
        if not (known_type and known_shape) or min(array.shape[:2]) < 4:
            raise UserError(
                "Each image in the list must be uint8, uint16 or int16, [height, width] or "
                f"[height, width, 3], at least 4 pixels a side, not {array.dtype} "
                f"{list(array.shape)}."
            )
        return np.atleast_3d(array if array.dtype == np.uint8 else stretched(array))

    def fingerprint(self) -> bytes:
        return hashlib.sha256(self.read().tobytes()).digest()


@dataclasses.dataclass(frozen=True)
class Pages:
    """The `Frames` of a TIFF file."""

    path: Path
    count: int
    plane = None
    is_loop = False

    @classmethod
    def open(cls, path: Path) -> "Pages":
        with _opened(path, path) as image:
            require_small_frames(*image.size, count := getattr(image, "n_frames", 1))
            return cls(path, count)

    def __len__(self) -> int:
        return self.count

    def decode(self, frames: Sequence[int]) -> Iterator[Decoded]:
        with _opened(self.path, self.path) as image:
            for frame in frames:
                image.seek(frame)
                page = _as_viewed(image, self.path)
                yield Decoded(page, page)


def decode_image(file: Path | bytes, name: object) -> np.ndarray:
    """The image as a viewer shows it: turned by its EXIF tag, and on black if transparent."""
    with _opened(file, name) as image:
        return _as_viewed(image, file)


def decode_masks(path: Path) -> Iterator[np.ndarray]:
    """Each page's values: a grey level, a palette's index, or a colour's."""
    with _opened(path, path) as image:
        for page in range(Pages.open(path).count):
            image.seek(page)
            if image.mode in ("RGB", "RGBA", "LA"):
                yield mask_values(_as_viewed(image, path))
            else:
                yield np.asarray(ImageOps.exif_transpose(image)).astype(np.float32)


def mask_values(colours: np.ndarray) -> np.ndarray:
    red, green, blue = np.moveaxis(colours.astype(np.int32), -1, 0)
    grey = (red == green) & (green == blue)
    return np.where(grey, red, COLOUR | red << 16 | green << 8 | blue)


@contextlib.contextmanager
def _opened(file: Path | bytes, name: object) -> Iterator[Image.Image]:
    with (
        reporting_failure(name, "PNG, JPEG, BMP or TIFF", _UNREADABLE),
        # Given a name, Pillow maps the file into memory, and then scrambles a turned TIFF.
        io.BytesIO(file) if isinstance(file, bytes) else file.open("rb") as stream,
        Image.open(stream, formats=_FORMATS) as image,
    ):
        require_small_frames(*image.size)
        yield image


def _as_viewed(image: Any, file: Path | bytes) -> np.ndarray:
    require_small_frames(*image.size)
    if image.mode in ("RGB", "RGBA") and ";16" in str(image.tile[:1]):
        return _deep_colour(file, image.tell())
    white_is_zero = image.format == "TIFF" and not image.tag_v2.get(262, 1)
    ImageOps.exif_transpose(image, in_place=True)
    if image.mode.startswith(("I", "F")):
        # Pillow inverts only 8-bit images.
        return stretched(np.asarray(image, np.float32) * (-1 if white_is_zero else 1))[..., None]
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "black"), image.convert("RGBA"))
    return np.atleast_3d(np.asarray(image if image.mode in ("L", "RGB") else image.convert("RGB")))


def _deep_colour(file: Path | bytes, page: int) -> np.ndarray:
    """Pillow keeps only the high byte, which would leave 12 bits nearly black."""
    stored = np.frombuffer(file if isinstance(file, bytes) else file.read_bytes(), np.uint8)
    flags = cv2.IMREAD_ANYDEPTH | cv2.IMREAD_COLOR
    decoded, pages = cv2.imdecodemulti(stored, flags, range=(page, page + 1))
    if not decoded:
        raise ValueError("its 16-bit colours are damaged")
    return stretched(pages[0][..., ::-1])


def encode(pixels: Pixels) -> bytes:
    """A PNG or JPEG that decodes to the same image, also in programs that know less than we do."""
    if isinstance(pixels, ImageFile):
        with Image.open(pixels.path) as image:
            plain = image.format in ("PNG", "JPEG") and ";16" not in str(image.tile[:1])
            plain &= image.mode in ("L", "RGB") and not image.has_transparency_data
            if plain and image.getexif().get(ExifTags.Base.Orientation, 1) == 1:
                return pixels.path.read_bytes()
    array, encoded = pixels.read(), io.BytesIO()
    picture = Image.fromarray(array[..., 0] if array.shape[-1] == 1 else array)
    picture.save(encoded, "PNG", compress_level=1)
    return encoded.getvalue()
