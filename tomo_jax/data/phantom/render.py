"""Forms an image as a scanner does: echoes along each beam, compression, scan conversion.

Until scan conversion, arrays are [samples along a beam, scan lines].
"""

import math
from collections.abc import Sequence

import cv2
import numpy as np

from .scanner import HEIGHT, WIDTH, Scanner
from .shapes import Part, Tissue

_SAMPLES, _LINES = 240, 192
_PROBE_DEPTH, _MAX_DEPTH = 0.04, 1.02  # on the central beam, from the image's top edge
_DEPTH = np.linspace(0, 1, _SAMPLES, dtype=np.float32)[:, None]
_SAMPLE_INDEX, _LINE_INDEX = np.indices((_SAMPLES, _LINES), np.float32)

_NEPERS_PER_DB = math.log(10) / 20
_SUBPIXEL_BITS = 4

# Random fields as (cells along the beam, cells across, standard deviation in decibels).
_TISSUE_TEXTURE = ((9, 9, 1.5), (56, 32, 2.2))
_RAGGEDNESS = (36, 30, 0.8)  # in samples, not decibels
_WALL_LAYERS = (60, 5, 5.0)
_CLUTTER_BANDS = (26, 6, 2.5)
_WALL_DEPTH = 0.13
_CLUTTER_FADE_DB = 12.0
_SPECULAR_STRENGTH = 0.4
_GRAZING_LOSS = 0.4  # the share of its lead over lung that a surface along the beam loses
_ORIENTATION_WINDOW = (9, 9)
_BONE_SHADOW_SAMPLES = 18.0  # this much bone casts 63% of the full shadow
_SMOOTHING_SIGMA, _SHARPENING_SIGMA = 1.3, 2.5

_RULER_MARKS = np.arange(12, HEIGHT - 8, 12)
_RULER_GREY = 210
_GREY_BAR = np.linspace(255, 8, 80).astype(np.uint8)[:, None]


def render(parts: Sequence[Part], scanner: Scanner, rng: np.random.Generator) -> np.ndarray:
    """The uint8 [HEIGHT, WIDTH] image of parts that have been placed under the probe."""
    tissue_db = _paint(parts, scanner, rng)
    envelope = _receive(tissue_db, scanner, rng)
    image = _scan_convert(_compress(envelope, scanner), scanner)
    _draw_overlays(image, scanner)
    return image


def _paint(parts: Sequence[Part], scanner: Scanner, rng: np.random.Generator) -> np.ndarray:
    """Each sample's echo strength in decibels; bone is 0."""
    layers = _random_field(*_WALL_LAYERS, rng) * np.exp(-np.square(_DEPTH / _WALL_DEPTH))
    canvas = cv2.convertScaleAbs(layers + float(Tissue.WOMB))

    points = np.concatenate([piece.outlines for piece in parts])
    line, sample = _beam_coordinates(points.real, points.imag, scanner)
    polygons = np.rint(np.stack([line, sample], axis=-1) * 2**_SUBPIXEL_BITS).astype(np.int32)
    tissues = [tissue for piece in parts for tissue in piece.tissues]
    for polygon, tissue in zip(polygons, tissues, strict=True):
        cv2.fillPoly(canvas, [polygon], (int(tissue),), cv2.LINE_8, _SUBPIXEL_BITS)

    # Real boundaries are never as clean as a drawn curve.
    line = _LINE_INDEX + _random_field(*_RAGGEDNESS, rng)
    sample = _SAMPLE_INDEX + _random_field(*_RAGGEDNESS, rng)
    canvas = cv2.remap(canvas, line, sample, cv2.INTER_NEAREST, borderMode=cv2.BORDER_REPLICATE)
    return -np.asarray(canvas, np.float32)


def _grazing_loss_db(tissue_db: np.ndarray) -> np.ndarray:
    """Bone and membranes fade where they run along the beam and reflect it away."""
    lead = np.maximum(tissue_db + float(Tissue.LUNG), 0)
    across, along = (
        cv2.blur(np.square(cv2.Sobel(lead, -1, dx, dy)), _ORIENTATION_WINDOW)
        for dx, dy in ((1, 0), (0, 1))
    )
    return np.asarray(_GRAZING_LOSS * lead * across / (across + along + 1))


def _receive(tissue_db: np.ndarray, scanner: Scanner, rng: np.random.Generator) -> np.ndarray:
    """The amplitude that comes back from each sample."""
    bone_crossed = np.cumsum(tissue_db == 0, axis=0, dtype=np.float32)
    shadow_db = scanner.shadow_db * (np.exp(bone_crossed / -_BONE_SHADOW_SAMPLES) - 1)
    echo_db = tissue_db + cv2.blur(shadow_db, (5, 3)) + scanner.depth_gain_db * (_DEPTH - 0.5)
    echo_db -= _grazing_loss_db(tissue_db)
    for texture in _TISSUE_TEXTURE:
        echo_db += _random_field(*texture, rng)
    echo = _amplitude(echo_db)
    clutter = _amplitude(
        _random_field(*_CLUTTER_BANDS, rng) + (scanner.clutter_db - _CLUTTER_FADE_DB * _DEPTH)
    )
    scattering = np.sqrt(echo**2 + clutter**2 + 10 ** (scanner.noise_db / 10))

    # Scatterers of random phase interfere within the point-spread function, which makes speckle.
    # They can be uniform, which is quicker to draw: the blur sums enough of them to be Gaussian.
    unit_power = math.sqrt(6 * 4 * math.pi * scanner.pulse_sigma * scanner.beam_sigma)
    scatterers = (rng.random((2, _SAMPLES, _LINES), np.float32) - 0.5) * (scattering * unit_power)
    # A boundary also reflects like a mirror, but only where it faces the probe.
    scatterers[0] += _SPECULAR_STRENGTH * np.abs(cv2.Sobel(echo, -1, 0, 1, ksize=1))
    in_phase, quadrature = (
        cv2.GaussianBlur(channel, (0, 0), sigmaX=scanner.beam_sigma, sigmaY=scanner.pulse_sigma)
        for channel in scatterers
    )
    return np.asarray(np.sqrt(in_phase**2 + quadrature**2))


def _compress(envelope: np.ndarray, scanner: Scanner) -> np.ndarray:
    """Grey levels from 1 to 255, since 0 is kept for the outside of the fan."""
    smooth = cv2.GaussianBlur(envelope, (0, 0), _SMOOTHING_SIGMA)
    envelope = envelope + scanner.speckle_reduction * (smooth - envelope)
    gain_db = scanner.gain_db - scanner.focus_gain_db * np.square(2 * _DEPTH - 1)
    level = 1 + (np.log(envelope) / _NEPERS_PER_DB + gain_db) / scanner.dynamic_range_db
    if scanner.edge_enhancement:
        blurred = cv2.GaussianBlur(level, (0, 0), _SHARPENING_SIGMA)
        level += scanner.edge_enhancement * (level - blurred)
    return np.asarray(1 + 254 * np.clip(level, 1e-3, 1) ** scanner.gamma, np.uint8)


def _scan_convert(beams: np.ndarray, scanner: Scanner) -> np.ndarray:
    x = (np.arange(WIDTH, dtype=np.float32) + 0.5 - WIDTH / 2) / HEIGHT
    y = (np.arange(HEIGHT, dtype=np.float32) + 0.5) / HEIGHT
    line, sample = _beam_coordinates(x[None, :], y[:, None], scanner)
    return cv2.remap(beams, line, sample, cv2.INTER_LINEAR, borderMode=cv2.BORDER_CONSTANT)


def _draw_overlays(image: np.ndarray, scanner: Scanner) -> None:
    if scanner.depth_ruler:
        image[_RULER_MARKS, -5:-2] = _RULER_GREY
        image[_RULER_MARKS[::4], -9:-2] = _RULER_GREY
    if scanner.grey_bar:
        image[8 : 8 + len(_GREY_BAR), 2:7] = _GREY_BAR


def _beam_coordinates(
    x: np.ndarray, y: np.ndarray, scanner: Scanner
) -> tuple[np.ndarray, np.ndarray]:
    """The scan line and sample of points given from the middle of the image's top edge."""
    y = y + scanner.apex_height
    line = (np.arctan2(x, y) / math.radians(scanner.fan_degrees) + 0.5) * (_LINES - 1)
    depth = np.sqrt(x**2 + y**2) - (scanner.apex_height + _PROBE_DEPTH)
    return line, depth * ((_SAMPLES - 1) / (_MAX_DEPTH - _PROBE_DEPTH))


def _random_field(rows: int, columns: int, spread: float, rng: np.random.Generator) -> np.ndarray:
    cells = spread * rng.standard_normal((rows, columns), np.float32)
    return cv2.resize(cells, (_LINES, _SAMPLES), interpolation=cv2.INTER_CUBIC)


def _amplitude(decibels: np.ndarray) -> np.ndarray:
    return np.asarray(np.exp(decibels * _NEPERS_PER_DB))
