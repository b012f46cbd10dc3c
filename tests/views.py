"""A source and a target view on random feature maps."""

import jax
import numpy as np

from scans import random_boxes
from tomo_jax.adaptation.term import View
from tomo_jax.models.head import Boxes

STEP_AND_KEY = 0, jax.random.key(0)


def view(seed, scores):
    """Two images with one box of class 0, one of class 1 and two of class 2."""
    rng = np.random.default_rng(seed)
    pyramid = {s: rng.normal(size=(2, 64 // s, 64 // s, 8)).astype(np.float32) for s in (8, 16)}
    boxes = random_boxes(rng, 8, 30, (10, 30)).reshape(2, 4, 4)
    return View(pyramid, None, Boxes(boxes, np.array([[0, 1, 2, 2]] * 2), np.float32(scores)))


SOURCE = view(0, [[1, 1, 1, 1], [1, 0, 1, 0]])
TARGET = view(1, [[0.9, 0.6, 0.8, 0], [0, 0.7, 0.5, 0.9]])
