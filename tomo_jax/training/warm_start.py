"""Starts a run from another's model, to adapt it to a further scanner."""

import dataclasses
from typing import Any

from tomo_jax.config.presets import LEARNING_RATES, SIZES
from tomo_jax.config.settings import Settings
from tomo_jax.errors import UserError
from tomo_jax.inference.stored_model import ModelCard, read_card, read_model
from tomo_jax.models.backbones.pretrained import load_backbone
from tomo_jax.runtime.inputs import local_model

_SHARE_OF_SCHEDULE = 0.4
_SHARE_OF_RATE = 0.3
_SHARE_BEFORE_GUESSES = 0.2


def earlier_model(weights: str | None) -> ModelCard | None:
    """The card of the run that `model.weights` names, if it names one."""
    is_run = weights not in (None, "imagenet", "none") and local_model(str(weights)).is_dir()
    return read_card(str(weights)) if is_run else None


def inherited(card: ModelCard, settings: Settings) -> Settings:
    """The earlier model's shape and preprocessing, as a preset. Refuses another shape."""
    shape = {
        f"model.{name}": value for name, value in dataclasses.asdict(card.architecture).items()
    }
    for key, value in shape.items():
        if settings.get(key, value) != value:
            raise UserError(
                f"{key} is {settings[key]}, but the run in model.weights has {value}. "
                "Leave the key out."
            )
    sides = {"data.short_side": card.sizing.short_side, "data.long_side": card.sizing.long_side}
    size = settings.get("size") or card.size or _size_like(card)
    kept = shape | card.reading.keys | ({} if "size" in settings else sides)
    return kept | _shortened(size, settings) | {"size": size}


def _shortened(size: str, settings: Settings) -> Settings:
    """A trained detector needs fewer and smaller steps, and no burn-in."""
    preset = SIZES[size]
    length = "train.steps" if "train.steps" in preset else "train.epochs"
    return {
        length: round(_SHARE_OF_SCHEDULE * preset[length]),
        "train.learning_rate": _SHARE_OF_RATE
        * LEARNING_RATES[(preset | settings)["train.optimizer"]],
        "adapt.burn_in": 0.0,
        "self_training.start": _SHARE_BEFORE_GUESSES,
    }


def initial_variables(backbone: str, weights: str) -> dict[str, Any] | None:
    """All of an earlier run's variables, a backbone's, or None."""
    if earlier_model(weights):
        return read_model(weights)[1]
    found = load_backbone(backbone, str(local_model(weights)))
    return found and {collection: {"backbone": tree} for collection, tree in found.items()}


def _size_like(card: ModelCard) -> str:
    """Cards of format 1 do not name their size."""
    return min(SIZES, key=lambda size: abs(SIZES[size]["data.short_side"] - card.sizing.short_side))
