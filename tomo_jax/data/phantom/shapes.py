"""Outlines, and the parts that an anatomy is built from.

A point is the complex number x + iy, in units of the image's height, so that one product turns
and scales it. All outlines have the same number of vertices, so that they move as one array.
"""

import cmath
import dataclasses
import enum
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

Points = NDArray[np.complex128]

VERTICES = 48
_CIRCLE = np.exp(2j * np.pi * np.arange(VERTICES) / VERTICES)
_CORNER_CUTS = 3


class Tissue(enum.IntEnum):
    """Echo strength, in decibels below bone."""

    BONE = 0
    MEMBRANE = 8
    PLEXUS = 12
    SKIN = 16
    SEPTUM = 17
    LUNG = 23
    MYOCARDIUM = 25
    WOMB = 27
    MUSCLE = 29
    BRAIN = 28
    GREY_MATTER = 40
    BLOOD = 50
    FLUID = 56


@dataclasses.dataclass(frozen=True)
class Part:
    """Outlines that are painted in order, and are present or missing together."""

    outlines: Points  # [shapes, VERTICES]
    tissues: tuple[Tissue, ...]
    label: str | None
    boxed: int  # how many of the first outlines the box encloses
    missing_rate: float

    def at(self, outlines: Points) -> "Part":
        """The same part with its outlines moved."""
        return Part(outlines, self.tissues, self.label, self.boxed, self.missing_rate)


def part(
    *shapes: tuple[Points, Tissue],
    label: str | None = None,
    extras: Sequence[tuple[Points, Tissue]] = (),
    missing_rate: float = 0.0,
) -> Part:
    """A part whose box, if it has a label, encloses `shapes` but not `extras`."""
    outlines, tissues = zip(*shapes, *extras, strict=True)
    return Part(np.stack(outlines), tissues, label, len(shapes), missing_rate)


def ellipse(centre: complex, half_width: float, half_height: float, degrees: float = 0) -> Points:
    upright = half_width * _CIRCLE.real + 1j * half_height * _CIRCLE.imag
    return np.asarray(centre + upright * cmath.rect(1, np.radians(degrees)), np.complex128)


def blob(*corners: tuple[float, float]) -> Points:
    """A polygon with its corners rounded off."""
    points = np.array([complex(*corner) for corner in corners])
    for _ in range(_CORNER_CUTS):
        points = _cut_corners(np.append(points, points[0]))
    return _resample(np.append(points, points[0]), VERTICES + 1)[:-1]


def stroke(width: float, *path: tuple[float, float]) -> Points:
    """A smooth band along a path, narrowing at both ends."""
    points = np.array([complex(*corner) for corner in path])
    for _ in range(_CORNER_CUTS):
        points = np.concatenate([points[:1], _cut_corners(points), points[-1:]])
    points = _resample(points, VERTICES // 2)
    tangent = np.gradient(points)
    taper = 1 - 0.5 * np.linspace(-1, 1, len(points)) ** 6
    offset = 0.5j * width * taper * tangent / np.abs(tangent)
    return np.concatenate([points + offset, (points - offset)[::-1]])


def mirrored(outline: Points) -> Points:
    """The outline on the other side of the midline, x = 0."""
    return -outline.conj()


def vary(parts: Sequence[Part], rng: np.random.Generator, size_spread: float) -> list[Part]:
    """Leave some parts out, and resize each labelled one about its own centre."""
    chances = rng.random(len(parts))
    sizes = 1 + size_spread * rng.uniform(-1, 1, len(parts))
    varied = []
    for original, chance, size in zip(parts, chances, sizes, strict=True):
        if chance < original.missing_rate:
            continue
        if original.label is None:
            varied.append(original)
        else:
            centre = original.outlines[0].sum() / VERTICES
            varied.append(original.at(size * original.outlines + (1 - size) * centre))
    return varied


def _cut_corners(points: Points) -> Points:
    """One round of Chaikin's smoothing."""
    start, step = points[:-1], np.diff(points)
    return np.stack([start + 0.25 * step, start + 0.75 * step], axis=1).ravel()


def _resample(points: Points, count: int) -> Points:
    distance = np.concatenate([[0], np.cumsum(np.abs(np.diff(points)))])
    even = np.linspace(0, distance[-1], count)
    return np.asarray(np.interp(even, distance, points), np.complex128)
