"""From a scanner's values to 256 grey levels."""

import numpy as np

_BLACK_SHARE = 0.005
_SAMPLED_VOXELS = 1_000_000

Window = tuple[float, float]
"""The values that become black and white."""


def to_grey(values: np.ndarray, window: Window) -> np.ndarray:
    black, white = window
    scaled = (values.astype(np.float32) - black) * (255 / (white - black or 1))
    return np.round(np.nan_to_num(scaled).clip(0, 255)).astype(np.uint8)


def stretched(image: np.ndarray) -> np.ndarray:
    """From its least value to its greatest. Scanners seldom use all of 16 bits."""
    deep = np.nan_to_num(image.astype(np.float32), posinf=0, neginf=0)
    return np.round((deep - deep.min()) * 255 / (float(np.ptp(deep)) or 1)).astype(np.uint8)


def own_window(slices: np.ndarray, saturate: float) -> Window:
    """Grey levels stay as they are. Other values are stretched, over all the slices."""
    if slices.dtype == np.uint8:
        return 0, 255
    sample = sample_of(slices)
    if not sample.size or ((sample >= 0) & (sample <= 255) & (sample % 1 == 0)).all():
        return 0, 255
    black, white = np.quantile(sample, [_BLACK_SHARE, 1 - saturate]).tolist()
    return black, white if white > black else float(sample.max())


def sample_of(slices: np.ndarray) -> np.ndarray:
    # An odd step does not fall into step with the rows.
    sample = slices.flat[:: slices.size // _SAMPLED_VOXELS | 1]
    return sample[np.isfinite(sample)]
