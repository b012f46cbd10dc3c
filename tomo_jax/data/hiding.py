"""Takes a structure out of an image, so that a model cannot find it by its neighbours alone."""

import cv2
import numpy as np

from tomo_jax.data.records import Labels

_TRIES = 8
_SPOILT_SHARE = 0.2
_FEATHER = 1.5  # pixels


def hide_one(
    image: np.ndarray, labels: Labels, rng: np.random.Generator
) -> tuple[np.ndarray, Labels, set[str]]:
    """Covers one box with nearby tissue.

    Returns the image, the boxes that are left, and the classes that may now show without a box.
    """
    hidden = rng.integers(len(labels.names))
    box, others = labels.boxes[hidden], np.arange(len(labels.names)) != hidden
    size = image.shape[1::-1]
    shift = _shift_to_plain_tissue(box, labels.boxes, size, rng)
    cover = cv2.warpAffine(image, np.column_stack([np.eye(2), -shift]), size)
    mask: np.ndarray = np.zeros(image.shape[:2], np.float32)
    left, top, right, bottom = np.maximum(box + np.array([-1, -1, 2, 2]) * _FEATHER, 0).astype(int)
    mask[top:bottom, left:right] = 1
    mask = cv2.GaussianBlur(mask, (0, 0), _FEATHER)
    covered = cv2.blendLinear(cover, image, mask, 1 - mask).reshape(image.shape)
    cut, copied = (
        _shares(region, labels.boxes) > _SPOILT_SHARE for region in (box, box + np.tile(shift, 2))
    )
    return covered, labels.select(others & ~cut), set(labels.select(others & (cut | copied)).names)


def _shift_to_plain_tissue(
    box: np.ndarray, boxes: np.ndarray, size: tuple[int, ...], rng: np.random.Generator
) -> np.ndarray:
    """To a region beside the box, with little of any structure and little outside the image."""
    angles = rng.uniform(0, 2 * np.pi, _TRIES)
    ways = np.stack([np.cos(angles), np.sin(angles)], axis=1)
    shifts = np.round(
        ways / np.abs(ways).max(1, keepdims=True) * (box[2:] - box[:2] + 3 * _FEATHER)
    )
    regions = box + np.tile(shifts, 2)
    brought = [_shares(region, boxes).max() for region in regions]
    return shifts[np.argmin(brought - _shares(np.array([0, 0, *size]), regions))]


def _shares(region: np.ndarray, boxes: np.ndarray) -> np.ndarray:
    """How much of each box lies in the region."""
    shared = np.minimum(region[2:], boxes[:, 2:]) - np.maximum(region[:2], boxes[:, :2])
    return shared.clip(0).prod(1) / np.maximum((boxes[:, 2:] - boxes[:, :2]).prod(1), 1e-6)
