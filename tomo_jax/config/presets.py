"""What `method`, `size` and `data.task` stand for."""

from typing import Any

PARTS = ("tkt", "mkt", "ne", "sm", "gm", "adversarial", "teacher", "self_training")
"""The parts of adaptation. Each has a switch, `PART.enabled`."""


def method_of(*parts: str, labels: str = "source") -> dict[str, Any]:
    switches = {f"{part}.enabled": part in parts for part in PARTS}
    return {"train.labels": labels, "adapt.terms": "", **switches}


METHODS = {
    "source_only": method_of(),
    "oracle": method_of(labels="target"),
    "tomo": method_of("tkt", "mkt", "ne"),
    "tomo_plus": method_of("ne", "self_training"),
    "m3": method_of("ne", "sm", "gm"),
    "adversarial": method_of("adversarial"),
    "mean_teacher": method_of("teacher"),
}

TASKS: dict[str, dict[str, Any]] = {
    "heart": {},
    "head": {},
    "fcs": {},
    "cardiac_uda": {
        "data.orient": False,
        "data.max_frames": 16,
        "data.mask_labels": "1:LV,4:RV,2:LA,3:RA",
        "data.blank_masks": "unlabelled",
        "data.stray_pixels": 60,
    },
    "mmwhs": {
        "data.slice_axis": "coronal",
        "data.saturate": 0.02,
        "data.pnp_release": True,
        # The raw masks' values, then those of PnP-AdaNet's release.
        "data.mask_labels": "205:LV-MYO,420:LA-blood,421:LA-blood,500:LV-blood,820:AA,"
        "550:,600:,850:,1:LV-MYO,2:LA-blood,3:LV-blood,4:AA,5:",
        "data.blank_masks": "empty",
    },
    "custom": {},
}
"""How each data set's files are read."""

LEARNING_RATES = {"muon": 7e-3, "adamw": 1e-3, "sgd": 1e-3}

OUR_DETECTOR: dict[str, Any] = {
    "augment.scale": 0.25,
    "augment.shift": 0.1,
    "augment.stretch": 0.25,
    "augment.turn": 10.0,
    "augment.remap": 0.5,
    "augment.refilter": 0.5,
    "augment.shade": 0.3,
    "augment.gamma": 0.4,
    "augment.noise": 0.03,
    "augment.erase": 0.0,
    "model.fine": True,
    "model.quality": True,
    "detect.voting": True,
}
"""What the user's own scans get at every size, and the papers' data at all but `paper`."""

_SMALL: dict[str, Any] = OUR_DETECTOR | {
    "data.short_side": 160,
    "data.long_side": 224,
    "model.backbone": "resnet18",
    "model.frozen_stages": 1,
    "model.channels": 64,
    "model.levels": 2,
    "model.tower_depth": 2,
    "model.reach": 4.0,
    "model.regions": 64,
    "train.steps": 1000,
    "train.batch_size": 8,
    "train.optimizer": "muon",
    "train.decay_from": 0.5,
    "train.weight_decay": 0.05,
    "adapt.grid": 3,
    "ne.probability": 0.5,
}

SIZES: dict[str, dict[str, Any]] = {
    "small": _SMALL,
    "medium": _SMALL | {"data.short_side": 224, "data.long_side": 320, "train.steps": 2000},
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
        "model.regions": 256,
        "train.epochs": 100,
        "train.batch_size": 6,
        "train.optimizer": "sgd",
        "train.weight_decay": 1e-4,
        "adapt.grid": 4,
        "ne.probability": 1.0,
    },
}
