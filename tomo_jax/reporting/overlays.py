"""Draws detections on their image."""

import colorsys
import functools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from tomo_jax.data.loading import Sample
from tomo_jax.data.pixels.finding import OVERLAY_MARKER
from tomo_jax.data.sizing import to_rgb
from tomo_jax.errors import UserError
from tomo_jax.evaluation.detections import Detections

_LEAST_WIDTH = 640  # Smaller images are enlarged, so that captions do not hide the anatomy.
_GOLDEN_RATIO = 0.618


def write_overlay(
    path: Path,
    sample: Sample,
    found: Detections,
    classes: Sequence[str],
    missing: Sequence[str] = (),
) -> None:
    """Detections in their class's colour; any true boxes thin and white."""
    pixels, truth = sample
    zoom = max(1.0, _LEAST_WIDTH / max(pixels.shape[:2]))
    image = Image.fromarray(to_rgb(cv2.resize(pixels, None, fx=zoom, fy=zoom)))
    draw = ImageDraw.Draw(image)
    unit = max(image.size) / _LEAST_WIDTH

    def write(text: str, left: float, top: float, colour: Any) -> None:
        caption = _caption(text, round(12 * unit), colour)
        corner = round(min(left, image.width - caption.width)), round(max(top - caption.height, 0))
        image.paste(caption, corner)

    def shown(name: str) -> str:
        # The built-in font has only Latin letters, so other names give way to their COCO id.
        return name if name.isascii() else f"class {classes.index(name) + 1}"

    for box in truth.boxes * zoom:
        draw.rectangle(box.tolist(), outline="white")
    for box, score, name in reversed([*zip(*found, strict=True)]):
        colour, corners = class_colour(classes.index(name)), (box * zoom).tolist()
        draw.rectangle(corners, outline=colour, width=round(2 * unit))
        write(f"{shown(name)} {score:.2f}", corners[0], corners[1], colour)
    if missing:
        write(f"not found: {', '.join(map(shown, missing))}", 0, image.height, "white")
    path.parent.mkdir(parents=True, exist_ok=True)
    # OpenCV's default settings encode three times as fast as Pillow's quickest.
    path.write_bytes(
        cv2.imencode(".png", cv2.cvtColor(np.asarray(image), cv2.COLOR_RGB2BGR))[1].data
    )


def overlay_folder(folder: Path) -> Path:
    """Makes a folder whose pictures will never be taken for scans. Refuses one that has scans."""
    marker = folder / OVERLAY_MARKER
    if not marker.exists() and not any(folder.rglob(OVERLAY_MARKER)) and any(folder.glob("*")):
        raise UserError(f"{folder} holds other files. Choose another --output.")
    folder.mkdir(parents=True, exist_ok=True)
    marker.touch()
    return folder


def class_colour(index: int) -> tuple[int, ...]:
    return tuple(round(255 * c) for c in colorsys.hsv_to_rgb(index * _GOLDEN_RATIO % 1, 0.65, 1))


@functools.lru_cache(maxsize=1024)
def _caption(text: str, size: int, colour: Any) -> Image.Image:
    font, line = ImageFont.load_default(size), " ".join(text.split())[:200]
    caption = Image.new("RGB", (round(font.getlength(line)) + 4, round(1.3 * size)))
    ImageDraw.Draw(caption).text((2, 0), line, colour, font)
    return caption
