"""Random changes to a training image and its boxes."""

import dataclasses
from typing import NamedTuple

import cv2
import numpy as np

from tomo_jax.data import contrast
from tomo_jax.data.records import Labels
from tomo_jax.data.sizing import to_rgb

_LEAST_VISIBLE_SHARE = 0.3
_ERASED_AREA = (0.02, 0.1)
_ERASED_ASPECT = 3.0


class _Placement(NamedTuple):
    """x' = matrix · x + offset."""

    matrix: np.ndarray
    offset: np.ndarray


@dataclasses.dataclass(frozen=True)
class Augmentation:
    """See the `augment.*` keys and `data.flip`. A change that is off draws no random number."""

    scale: float = 0.0
    shift: float = 0.0
    gamma: float = 0.0
    noise: float = 0.0
    erase: float = 0.0
    flip: bool = False
    stretch: float = 0.0
    turn: float = 0.0
    remap: float = 0.0
    refilter: float = 0.0
    shade: float = 0.0

    def __call__(
        self, image: np.ndarray, labels: Labels, canvas: tuple[int, int], rng: np.random.Generator
    ) -> tuple[np.ndarray, Labels]:
        """The changed image, in RGB on the canvas, and the boxes that are still in view."""
        matrix, offset = placement = self._draw_placement(image.shape[1::-1], rng)
        image = self._recolour(self._recontrast(image, rng), rng)
        # OpenCV puts a pixel's centre at its index; boxes put it half a pixel further.
        affine = np.column_stack([matrix, offset + (matrix.sum(1) - 1) / 2])
        image = cv2.warpAffine(image, affine, canvas[::-1])
        if rng.random() < self.erase:
            _erase(image, rng)
        return to_rgb(image), _moved(labels, placement, canvas)

    @property
    def weak(self) -> "Augmentation":
        """Places an image as this one does from the same generator, and changes nothing else."""
        return Augmentation(
            self.scale, self.shift, flip=self.flip, stretch=self.stretch, turn=self.turn
        )

    def _draw_placement(self, size: tuple[int, ...], rng: np.random.Generator) -> _Placement:
        mirror = -1 if self.flip and rng.random() < 0.5 else 1
        matrix = np.diag((1 + self.scale) ** rng.uniform(-1, 1) * np.array([mirror, 1]))
        shift = rng.uniform(-self.shift, self.shift, 2)
        if self.stretch:
            matrix *= (1 + self.stretch) ** (rng.uniform(-1, 1) * np.array([0.5, -0.5]))
        if self.turn:
            degrees = rng.uniform(-self.turn, self.turn)
            matrix = cv2.getRotationMatrix2D((0, 0), degrees, 1)[:, :2] @ matrix
        return _Placement(matrix, ((np.eye(2) - matrix) / 2 + np.diag(shift)) @ size)

    def _recontrast(self, image: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        if not (self.remap or self.refilter or self.shade):
            return image
        changed = original = (image[..., 0] if image.shape[2] == 1 else image) / np.float32(255)
        if rng.random() < self.remap:
            changed = contrast.remapped(changed, rng)
        if rng.random() < self.refilter:
            changed = contrast.refiltered(changed, rng) * contrast.lit(original)
        if self.shade:
            changed = contrast.shaded(changed, self.shade, rng)
        return cv2.convertScaleAbs(changed, alpha=255).reshape(image.shape)

    def _recolour(self, image: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        curve = 255 * np.linspace(0, 1, 256) ** np.exp(rng.uniform(-self.gamma, self.gamma))
        image = cv2.LUT(image, np.round(curve).astype(np.uint8)).reshape(image.shape)
        if not self.noise:
            return image
        grain = rng.standard_normal((*image.shape[:2], 1), np.float32)
        noisy = image + (image > 0) * grain * rng.uniform(0, 255 * self.noise)
        return np.clip(noisy + 0.5, 0, 255).astype(np.uint8)


def _moved(labels: Labels, placement: _Placement, canvas: tuple[int, int]) -> Labels:
    """A box follows the ellipse inside it: organs are round, and corners would loosen it."""
    starts, ends = labels.boxes.astype(np.float64).reshape(-1, 2, 2).swapaxes(0, 1)
    centres = (starts + ends) / 2 @ placement.matrix.T + placement.offset
    halves = np.sqrt(np.square((ends - starts) / 2) @ np.square(placement.matrix.T))
    corners = np.stack([centres - halves, centres + halves], axis=1)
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
