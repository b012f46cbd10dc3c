"""Random changes of contrast, as if another modality or protocol had made the image.

Images are float32 [height, width] or [height, width, 3], from 0 to 1.
"""

import cv2
import numpy as np

_LEVELS = np.linspace(0, 1, 256)
_KNOTS = (3, 8)
_BLACK = 8 / 255
_LAYERS, _HIDDEN_CHANNELS = 3, 2
_BIAS, _LEAK = 0.3, 0.05
_FIELD_CELLS = 4
_STRIDE = 3  # Of the pixels that set the range.


def remapped(image: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Through a piecewise linear map of grey levels that need not rise. Black stays black."""
    pieces = rng.integers(*_KNOTS)
    knots = np.concatenate([[0], np.sort(rng.random(pieces - 1)), [1]])
    table = np.interp(_LEVELS, knots, np.append(0, rng.random(pieces))).astype(np.float32)
    return cv2.LUT(cv2.convertScaleAbs(image, alpha=255), table)


def refiltered(image: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Blended with the output of a small random network (Ouyang et al., IEEE TMI 2023)."""
    channels = [image]
    for _ in range(_LAYERS - 1):
        channels = [np.maximum(x, _LEAK * x) for x in _layer(channels, _HIDDEN_CHANNELS, rng)]
    (output,) = _layer(channels, 1, rng)
    share = rng.random()
    blend = share * image.std() / (output.std() + 1e-5) * output + (1 - share) * image
    low, high = np.quantile(blend[::_STRIDE, ::_STRIDE], [0.005, 0.995]).tolist()
    return np.clip((blend - low) / (high - low + 1e-5), 0, 1) * rng.uniform(0.6, 1)


def lit(image: np.ndarray) -> np.ndarray:
    """One inside the body or the fan, and zero on the black around it."""
    return cv2.GaussianBlur(np.minimum(image / _BLACK, 1), (3, 3), 0)


def shaded(image: np.ndarray, strength: float, rng: np.random.Generator) -> np.ndarray:
    """Under a smooth gain, as from a coil's profile or depth gain compensation."""
    coarse = rng.normal(0, strength * rng.random(), (_FIELD_CELLS,) * 2).astype(np.float32)
    gain = np.exp(cv2.resize(coarse, image.shape[1::-1], interpolation=cv2.INTER_CUBIC))
    return np.minimum(image * (gain[..., None] if image.ndim == 3 else gain), 1)


def _layer(inputs: list[np.ndarray], outputs: int, rng: np.random.Generator) -> list[np.ndarray]:
    size = int(rng.choice([1, 3]))
    kernels = rng.standard_normal((outputs, len(inputs), size, size), np.float32) / size
    biases = rng.normal(0, _BIAS, outputs).tolist()
    return [
        sum((cv2.filter2D(x, -1, kernel) for x, kernel in zip(inputs, own, strict=True)), bias)
        for own, bias in zip(kernels, biases, strict=True)
    ]
