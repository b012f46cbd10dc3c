"""What `method` and `size` stand for."""

from typing import Any


def _method(labels: str, adapts: bool) -> dict[str, Any]:
    switches = dict.fromkeys(("tkt.enabled", "mkt.enabled", "ne.enabled"), adapts)
    return {"train.labels": labels, **switches}


METHODS = {
    "source_only": _method("source", adapts=False),
    "oracle": _method("target", adapts=False),
    "tomo": _method("source", adapts=True),
}

_SMALL: dict[str, Any] = {
    "data.short_side": 160,
    "data.long_side": 224,
    "augment.scale": 0.25,
    "augment.shift": 0.1,
    "augment.gamma": 0.4,
    "augment.noise": 0.03,
    "augment.erase": 0.0,
    "model.backbone": "resnet18",
    "model.frozen_stages": 1,
    "model.channels": 64,
    "model.levels": 3,
    "model.tower_depth": 2,
    "model.reach": 4.0,
    "train.steps": 700,
    "train.batch_size": 8,
    "train.optimizer": "adamw",
    "train.learning_rate": 1e-3,
    "train.weight_decay": 0.05,
    "adapt.grid": 3,
    "ne.probability": 0.5,
}

SIZES: dict[str, dict[str, Any]] = {
    "small": _SMALL,
    "medium": _SMALL | {"data.short_side": 224, "data.long_side": 320, "train.steps": 1400},
    "paper": {
        "data.short_side": 600,
        "data.long_side": 1000,
        "augment.scale": 0.0,
        "augment.shift": 0.0,
        "augment.gamma": 0.0,
        "augment.noise": 0.0,
        "augment.erase": 0.5,
        "model.backbone": "resnet101",
        "model.frozen_stages": 1,
        "model.channels": 256,
        "model.levels": 5,
        "model.tower_depth": 4,
        "model.reach": 8.0,
        "train.epochs": 100,
        "train.batch_size": 6,
        "train.optimizer": "sgd",
        "train.learning_rate": 1e-3,
        "train.weight_decay": 1e-4,
        "adapt.grid": 4,
        "ne.probability": 1.0,
    },
}
