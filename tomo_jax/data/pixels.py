"""Finds and decodes PNG and JPEG files."""

import dataclasses
import hashlib
import logging
import os
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageOps

from tomo_jax.data.records import Record
from tomo_jax.errors import UserError, listing

MAX_PIXELS = 64_000_000
OVERLAY_MARKER = ".tomo_jax_overlays"
"""Marks a folder of drawn boxes, which must never be taken for scans: they may show labels."""
_SUFFIXES = (".png", ".jpg", ".jpeg")
_UNREAD_SUFFIXES = (".bmp", ".tif", ".tiff", ".dcm", ".nii", ".nii.gz", ".mp4", ".avi", ".webp")
log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class ImageFile:
    path: Path

    def __str__(self) -> str:
        return str(self.path)

    def read(self) -> np.ndarray:
        """The image as a viewer shows it: turned by its EXIF tag, and on black if transparent."""
        try:
            with Image.open(self.path, formats=("PNG", "JPEG")) as image:
                if image.width * image.height > MAX_PIXELS:
                    raise ValueError(f"it has more than {MAX_PIXELS:,} pixels")
                return _to_array(ImageOps.exif_transpose(image))
        except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
            reason = getattr(error, "strerror", None) or error
            raise UserError(f"Cannot read {self.path} as PNG or JPEG: {reason}") from error

    def fingerprint(self) -> bytes:
        return hashlib.sha256(self.path.read_bytes()).digest()


@dataclasses.dataclass(frozen=True, eq=False)
class ImageArray:
    """Pixels that are already in memory."""

    array: Any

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


def _to_array(image: Image.Image) -> np.ndarray:
    if image.mode.startswith("I"):
        # Scanners seldom use all 16 bits, so dropping the low byte would leave a black image.
        deep = np.asarray(image, np.float32)
        return np.round((deep - deep.min()) * 255 / (float(np.ptp(deep)) or 1)).astype("u1")[
            ..., None
        ]
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "black"), image.convert("RGBA"))
    return np.atleast_3d(np.asarray(image if image.mode == "L" else image.convert("RGB")))


def find_images(path: Path) -> list[Record]:
    """Unlabelled records, in a stable order, for one file or all images below a folder."""
    if path.is_file():
        return [Record(path.name, ImageFile(path))]
    if not path.is_dir():
        raise UserError(f"No such file or folder: {path}")
    files = list_files(path)
    names = [name for name in files if is_image(name)]
    if not names:
        raise UserError(f"{path} holds no PNG or JPEG image.")
    if others := [name for name in files if name.lower().endswith(_UNREAD_SUFFIXES)]:
        log.warning("Only PNG and JPEG are read. Passed over in %s: %s.", path, listing(others, 3))
    return [Record(name, ImageFile(path / name)) for name in names]


def is_image(name: str) -> bool:
    return name.lower().endswith(_SUFFIXES)


def list_files(root: Path) -> list[str]:
    """The sorted relative paths below a folder, less hidden files and our own overlays."""
    names: list[str] = []
    entered = set()
    for folder, folders, files in os.walk(root, onerror=_raise, followlinks=True):
        # A folder is entered once, however many links lead to it.
        if (here := Path(folder).resolve()) in entered or OVERLAY_MARKER in files:
            folders.clear()
            continue
        entered.add(here)
        folders[:] = sorted(filter(_is_data, folders))
        relative = Path(folder).relative_to(root)
        names += [(relative / name).as_posix() for name in files if _is_data(name)]
    return sorted(names)


def _is_data(name: str) -> bool:
    return not name.startswith(".") and name != "__MACOSX"


def _raise(error: OSError) -> None:
    raise error
