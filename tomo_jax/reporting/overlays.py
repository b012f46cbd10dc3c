"""Draws detections on their image."""

import colorsys
from collections.abc import Sequence
from pathlib import Path

from PIL import Image, ImageDraw, ImageFont

from tomo_jax.data.pixels.finding import OVERLAY_MARKER
from tomo_jax.data.sizing import to_rgb
from tomo_jax.inference.predictor import Prediction

LEAST_SCORE = 0.5
_LEAST_WIDTH = 640  # Smaller images are enlarged, so that captions do not hide the anatomy.
_GOLDEN_RATIO = 0.618


def write_overlay(path: Path, prediction: Prediction, classes: Sequence[str]) -> None:
    """Confident detections in their class's colour; any true boxes thin and white."""
    pixels, truth = prediction.sample
    zoom = max(1.0, _LEAST_WIDTH / max(pixels.shape[:2]))
    image = Image.fromarray(to_rgb(pixels))
    image = image.resize((round(image.width * zoom), round(image.height * zoom)))
    draw = ImageDraw.Draw(image)
    unit = max(image.size) / _LEAST_WIDTH
    font = ImageFont.load_default(round(12 * unit))
    for box in truth.boxes * zoom:
        draw.rectangle(box.tolist(), outline="white")
    found = prediction.detections
    shown = [entry for entry in zip(*found, strict=True) if entry[1] >= LEAST_SCORE]
    for box, score, name in reversed(shown):
        colour = class_colour(classes.index(name))
        left, top, right, bottom = (box * zoom).tolist()
        draw.rectangle((left, top, right, bottom), outline=colour, width=round(2 * unit))
        caption = f"{name} {score:.2f}"
        corner = min(left, image.width - font.getlength(caption)), max(top - 15 * unit, 0)
        draw.text(corner, caption, colour, font, stroke_width=round(2 * unit), stroke_fill="black")
    path.parent.mkdir(parents=True, exist_ok=True)
    (path.parent / OVERLAY_MARKER).touch()
    image.save(path, compress_level=1)


def class_colour(index: int) -> tuple[int, ...]:
    return tuple(round(255 * c) for c in colorsys.hsv_to_rgb(index * _GOLDEN_RATIO % 1, 0.65, 1))
