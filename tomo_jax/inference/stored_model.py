"""A trained model on disk: safetensors and JSON, from which nothing is executed."""

import dataclasses
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy
from flax import traverse_util

from tomo_jax.data.reading import Reading
from tomo_jax.data.sizing import Sizing
from tomo_jax.errors import UserError
from tomo_jax.models.detector import Architecture
from tomo_jax.runtime.files import read_versioned_json, replacing, write_json

MODEL_FORMAT = 1
_CARD, _WEIGHTS = "model.json", "model.safetensors"


@dataclasses.dataclass(frozen=True)
class Decoding:
    """See the `detect.*` keys."""

    min_score: float
    nms_iou: float
    max_boxes: int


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

    @property
    def summary(self) -> str:
        data = ", trained on synthetic images" if self.synthetic else ""
        return f"{self.method}'s averaged weights at step {self.step} of {self.planned_steps}{data}"


def write_model(folder: Path, card: ModelCard, variables: dict[str, Any]) -> None:
    flat = traverse_util.flatten_dict(variables, sep=".")
    tensors = {name: np.ascontiguousarray(value) for name, value in flat.items()}
    with replacing(folder / _WEIGHTS) as partial:
        partial.write_bytes(safetensors.numpy.save(tensors))
    write_json(folder / _CARD, {"format": MODEL_FORMAT, **dataclasses.asdict(card)})


def read_model(folder: Path) -> tuple[ModelCard, dict[str, Any]]:
    if not (folder / _CARD).is_file():
        raise UserError(
            f"No trained model in {folder.parent}: {folder / _CARD} is missing. Check the workdir, "
            "or run its training command again to finish it."
        )
    stored = read_versioned_json(folder / _CARD, MODEL_FORMAT)
    del stored["format"]
    try:
        reference = stored["reference_histogram"]
        parts: dict[str, Any] = {
            "architecture": Architecture(**stored["architecture"]),
            "reading": Reading(**stored["reading"]),
            "sizing": Sizing(**stored["sizing"]),
            "reference_histogram": reference and ReferenceHistogram(**reference),
            "decoding": Decoding(**stored["decoding"]),
        }
        card = ModelCard(**(stored | parts))
    except (KeyError, TypeError) as error:
        raise UserError(f"{folder / _CARD} is damaged: {error}") from error
    try:
        tensors = safetensors.numpy.load_file(folder / _WEIGHTS)
    except (safetensors.SafetensorError, OSError) as error:
        raise UserError(f"Cannot read {folder / _WEIGHTS}: {error}") from error
    return card, traverse_util.unflatten_dict(tensors, sep=".")
