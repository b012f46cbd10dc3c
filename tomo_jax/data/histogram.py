"""Numerical equilibrium (NE, Eq. 6–8): matching one image's grey levels to another's."""

import cv2
import numpy as np

_LEVELS = np.arange(256)


def luminance(image: np.ndarray) -> np.ndarray:
    return image[..., 0] if image.shape[-1] == 1 else cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)


def histogram(image: np.ndarray) -> np.ndarray:
    """Pixel counts of the 256 grey levels of a uint8 [height, width, 1 or 3] image."""
    return _counts(luminance(image))


def matching_table(counts: np.ndarray, reference: np.ndarray, black_level: int) -> np.ndarray:
    """The monotone map of grey levels that gives `counts` the distribution of `reference`.

    Levels up to `black_level` are padding or lie outside the fan: they are not counted and do
    not change. A level stands at the middle of its share of the pixels, so a flat region goes to
    the middle of the range that it covers and not to its top.
    """
    lit = black_level < _LEVELS
    used = lit & (reference > 0)
    table = _LEVELS.astype(np.float64)
    if counts[lit].any() and used.any():
        table[lit] = np.interp(_quantiles(counts[lit]), _quantiles(reference[used]), _LEVELS[used])
    return np.round(table).astype(np.uint8)


def match_histogram(image: np.ndarray, reference: np.ndarray, black_level: int) -> np.ndarray:
    """The image with the histogram `reference`. In colour, luminance changes and hue stays."""
    grey = luminance(image)
    table = matching_table(_counts(grey), reference, black_level)
    if image.shape[-1] == 1:
        return cv2.LUT(image, table).reshape(image.shape)
    planes, levels = cv2.split(image), np.maximum(_LEVELS, 1).astype(np.float32)
    # Clipping one channel would turn the hue, so the gain stops where the first saturates.
    brightest = cv2.max(cv2.max(planes[0], planes[1]), planes[2])
    gain = cv2.min(cv2.LUT(grey, table / levels), cv2.LUT(brightest, 255 / levels))
    return cv2.merge([cv2.multiply(plane, gain, dtype=cv2.CV_8U) for plane in planes])


def _counts(grey: np.ndarray) -> np.ndarray:
    # Three times as fast as np.bincount, which first widens every pixel.
    return cv2.calcHist([grey], [0], None, [256], [0, 256]).ravel().astype(np.int64)


def _quantiles(counts: np.ndarray) -> np.ndarray:
    return (np.cumsum(counts) - counts / 2) / counts.sum()
