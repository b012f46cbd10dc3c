"""Random changes to a training image and its boxes."""

import dataclasses

import cv2
import numpy as np

from tomo_jax.data.records import Labels
from tomo_jax.data.sizing import to_rgb

_LEAST_VISIBLE_SHARE = 0.3
_ERASED_AREA = (0.02, 0.1)
_ERASED_ASPECT = 3.0


@dataclasses.dataclass(frozen=True)
class Augmentation:
    """See the `augment.*` keys and `data.flip`."""

    scale: float
    shift: float
    gamma: float
    noise: float
    erase: float
    flip: bool

    def __call__(
        self, image: np.ndarray, labels: Labels, canvas: tuple[int, int], rng: np.random.Generator
    ) -> tuple[np.ndarray, Labels]:
        """The changed image, in RGB on the canvas, and the boxes that are still in view."""
        zoom, offset = self._draw_placement(image.shape[1::-1], rng)
        image = self._recolour(image, rng)
        # OpenCV puts a pixel's centre at its index; boxes put it half a pixel further.
        matrix = np.column_stack([np.diag(zoom), offset + (zoom - 1) / 2])
        image = cv2.warpAffine(image, matrix, canvas[::-1])
        if rng.random() < self.erase:
            _erase(image, rng)
        return to_rgb(image), _moved(labels, zoom, offset, canvas)

    @property
    def weak(self) -> "Augmentation":
        """Places an image as this one does from the same generator, and changes nothing else."""
        return dataclasses.replace(self, gamma=0.0, noise=0.0, erase=0.0)

    def _draw_placement(
        self, size: tuple[int, ...], rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """x' = zoom · x + offset, for x and y."""
        mirror = -1 if self.flip and rng.random() < 0.5 else 1
        zoom = (1 + self.scale) ** rng.uniform(-1, 1) * np.array([mirror, 1])
        shift = rng.uniform(-self.shift, self.shift, 2)
        return zoom, np.array(size) * ((1 - zoom) / 2 + shift)

    def _recolour(self, image: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        curve = 255 * np.linspace(0, 1, 256) ** np.exp(rng.uniform(-self.gamma, self.gamma))
        image = cv2.LUT(image, np.round(curve).astype(np.uint8)).reshape(image.shape)
        if not self.noise:
            return image
        grain = rng.standard_normal((*image.shape[:2], 1), np.float32)
        noisy = image + (image > 0) * grain * rng.uniform(0, 255 * self.noise)
        return np.clip(noisy + 0.5, 0, 255).astype(np.uint8)


def _moved(labels: Labels, zoom: np.ndarray, offset: np.ndarray, canvas: tuple[int, int]) -> Labels:
    corners = np.sort(labels.boxes.reshape(-1, 2, 2) * zoom + offset, axis=1)
    visible = np.clip(corners, 0, canvas[::-1])
    whole_area, visible_area = (np.diff(c, axis=1).prod((1, 2)) for c in (corners, visible))
    moved = Labels(visible.reshape(-1, 4).astype(np.float32), labels.names)
    return moved.select(visible_area > _LEAST_VISIBLE_SHARE * whole_area)


def _erase(image: np.ndarray, rng: np.random.Generator) -> None:
    shape = np.array(image.shape[:2])
    stretch = _ERASED_ASPECT ** (rng.uniform(-0.5, 0.5) * np.array([1, -1]))
    size = (shape * np.sqrt(rng.uniform(*_ERASED_AREA)) * stretch).astype(int)
    top, left = rng.integers(shape - size + 1)
    image[top : top + size[0], left : left + size[1]] = 0
