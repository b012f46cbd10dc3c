"""Lays a fetus under the probe, with the womb around it."""

import cmath
import math
from collections.abc import Sequence

import numpy as np

from .shapes import Part, Points, Tissue, ellipse, part

_CENTRE = 0.525j  # x from the middle of the image, y down from its top
_SHIFT = (0.09, 0.025)
_SCALE = (0.9, 1.07)
_STRETCH = 0.035
_BEND = 0.07

_FLUID_POCKETS = 3
_POCKET_DISTANCE = (0.2, 0.42)
_POCKET_RADIUS = (0.14, 0.34)
_LIMB_RATE = 0.5
_LIMB_DISTANCE = (0.52, 0.6)
_LIMB = part(
    (ellipse(0, 0.075, 0.1), Tissue.SKIN),
    (ellipse(0, 0.064, 0.089), Tissue.MUSCLE),
    (ellipse(0, 0.015, 0.025), Tissue.BONE),
)


def place(parts: Sequence[Part], zoom: float, rng: np.random.Generator) -> list[Part]:
    """Deform the fetus a little, and put it at any angle, in either handedness."""
    points = np.concatenate([piece.outlines for piece in parts])
    stretch, bend, bulge = rng.uniform(-1, 1, 6).view(np.complex128)
    opposite = points.conj()
    points = points + _STRETCH * stretch * opposite
    points += _BEND * opposite * (bend * opposite + bulge * points)
    if rng.random() < 0.5:
        points = points.conj()
    points *= zoom * rng.uniform(*_SCALE) * _any_direction(rng)
    points += _CENTRE + complex(*(rng.uniform(-1, 1, 2) * _SHIFT))

    placed, start = [], 0
    for piece in parts:
        placed.append(piece.at(points[start : start + len(piece.outlines)]))
        start += len(piece.outlines)
    return placed


def surroundings(zoom: float, rng: np.random.Generator) -> list[Part]:
    """Pockets of amniotic fluid and perhaps a limb, to paint before the fetus."""

    def scattered(outlines: Points, distance: tuple[float, float]) -> Points:
        offset = rng.uniform(*distance) * _any_direction(rng)
        return _CENTRE + zoom * (outlines * _any_direction(rng) + offset)

    parts = []
    for _ in range(_FLUID_POCKETS):
        pocket = ellipse(0, rng.uniform(*_POCKET_RADIUS), _POCKET_RADIUS[1])
        parts.append(part((scattered(pocket, _POCKET_DISTANCE), Tissue.FLUID)))
    if rng.random() < _LIMB_RATE:
        parts.append(_LIMB.at(scattered(_LIMB.outlines, _LIMB_DISTANCE)))
    return parts


def _any_direction(rng: np.random.Generator) -> complex:
    return cmath.rect(1, rng.uniform(0, math.tau))
