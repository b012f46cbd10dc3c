"""Unsupervised domain adaptation for detectors of anatomical structures."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tomo_jax.inference.predictor import Predictor


def load(workdir: str | os.PathLike[str]) -> Predictor:
    """Loads the model of a run folder. Needs no labels, training data or network."""
    # Imported here so that `--help` and `tomo_jax.ot` do not pay for the detector.
    from tomo_jax.inference.predictor import Predictor

    return Predictor.load(workdir)
