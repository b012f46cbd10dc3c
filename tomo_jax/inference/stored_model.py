"""A trained model on disk: safetensors and JSON, from which nothing is executed."""

import dataclasses
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy
from flax import traverse_util

from tomo_jax.anatomy.layout import Layout
from tomo_jax.data.reading import Reading
from tomo_jax.data.sizing import Sizing
from tomo_jax.errors import UserError
from tomo_jax.models.detector import Architecture
from tomo_jax.runtime.files import read_versioned_json, write_bytes, write_json
from tomo_jax.runtime.inputs import local_model
from tomo_jax.runtime.run_folder import RunFolder

MODEL_FORMAT = 3
USUAL_THRESHOLD = 0.5
_CARD, _WEIGHTS = "model.json", "model.safetensors"


@dataclasses.dataclass(frozen=True)
class Decoding:
    """See the `detect.*` keys."""

    min_score: float
    nms_iou: float
    max_boxes: int
    voting: bool = False


@dataclasses.dataclass(frozen=True)
class ReferenceHistogram:
    """The source's grey levels, for a model that was trained on targets matched to them."""

    shares: list[float]
    black_level: int


@dataclasses.dataclass(frozen=True)
class ModelCard:
    """All that prediction needs beside the weights. It takes nothing from today's defaults."""

    task: str
    classes: list[str]
    class_map: dict[str, str]
    architecture: Architecture
    reading: Reading
    sizing: Sizing
    reference_histogram: ReferenceHistogram | None
    decoding: Decoding
    method: str
    synthetic: bool
    step: int
    planned_steps: int
    size: str | None
    expected: dict[str, int]
    """How many boxes of a class most of the source's images have."""
    thresholds: dict[str, float]
    """By class, the score from which a box is shown."""
    calibrated: bool = False
    rates: dict[str, list[float]] = dataclasses.field(default_factory=dict)
    """By class, the share of the source's images with a first box, a second, and so on."""
    layout: Layout | None = None

    def thresholds_or(self, threshold: float | None) -> dict[str, float]:
        return self.thresholds if threshold is None else dict.fromkeys(self.classes, threshold)

    @property
    def threshold_origin(self) -> str:
        if self.calibrated:
            return "which balances missed and false boxes best on validation images"
        return "which is a default, since no validation images could choose it"

    def missing_among(self, names: Sequence[str]) -> tuple[str, ...]:
        return tuple(name for name, count in self.expected.items() if names.count(name) < count)

    @property
    def summary(self) -> str:
        data = ", trained on synthetic images" if self.synthetic else ""
        return f"{self.method}'s averaged weights at step {self.step} of {self.planned_steps}{data}"


def write_model(folder: Path, card: ModelCard, variables: dict[str, Any]) -> None:
    flat = traverse_util.flatten_dict(variables, sep=".")
    tensors = {name: np.ascontiguousarray(value) for name, value in flat.items()}
    write_bytes(folder / _WEIGHTS, safetensors.numpy.save(tensors))
    write_card(folder, card)


def write_card(folder: Path, card: ModelCard) -> None:
    fields = dataclasses.asdict(card) | {"reading": card.reading.stored}
    write_json(folder / _CARD, {"format": MODEL_FORMAT, **fields})


def weights_file(workdir: str | os.PathLike[str]) -> Path:
    """Of a run, or of an export, which has its model at the top."""
    folder = local_model(workdir)
    return (folder if (folder / _CARD).is_file() else RunFolder(folder).model) / _WEIGHTS


def read_card(workdir: str | os.PathLike[str]) -> ModelCard:
    folder = weights_file(workdir).parent
    if not (folder / _CARD).is_file():
        raise UserError(
            f"No trained model in {folder.parent}: {folder / _CARD} is missing. Check the workdir, "
            "or run its training command again to finish it."
        )
    stored = read_versioned_json(folder / _CARD, MODEL_FORMAT)
    if stored.pop("format") == 1:
        stored |= {"size": None, "expected": {}}
        stored["thresholds"] = dict.fromkeys(stored.get("classes", ()), USUAL_THRESHOLD)
    try:
        reference = stored["reference_histogram"]
        parts: dict[str, Any] = {
            "architecture": Architecture(**stored["architecture"]),
            "reading": Reading(**stored["reading"]),
            "sizing": Sizing(**stored["sizing"]),
            "reference_histogram": reference and ReferenceHistogram(**reference),
            "decoding": Decoding(**stored["decoding"]),
            "layout": Layout(**stored["layout"]) if stored.get("layout") else None,
        }
        return ModelCard(**(stored | parts))
    except (KeyError, TypeError) as error:
        raise UserError(f"{folder / _CARD} is damaged: {error}") from error


def read_model(workdir: str | os.PathLike[str]) -> tuple[ModelCard, dict[str, Any]]:
    card, file = read_card(workdir), weights_file(workdir)
    try:
        tensors = safetensors.numpy.load(file.read_bytes())
    except (safetensors.SafetensorError, OSError) as error:
        raise UserError(f"Cannot read {file}: {error}") from error
    return card, traverse_util.unflatten_dict(tensors, sep=".")
