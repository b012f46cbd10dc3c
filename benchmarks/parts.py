"""custom.py with the further methods of docs/results.md, for `tomo-jax compare`."""

from typing import Any

from ml_collections import ConfigDict

from tomo_jax.config import new_config
from tomo_jax.config.presets import OUR_DETECTOR, SIZES

_PAPERS_AUGMENTATION = {
    key: SIZES["paper"].get(key, 0.0) for key in OUR_DETECTOR if key.startswith("augment.")
}


def get_config() -> ConfigDict:
    return new_config()


def get_methods() -> dict[str, dict[str, Any]]:
    return {
        "plain": _PAPERS_AUGMENTATION,
        "no_voting": {"detect.voting": False},
        "plus_no_self_training": _plus({"self_training.start": 1.0}),
        "plus_no_ne": _plus({"ne.enabled": False}),
        "plus_no_hiding": _plus({"self_training.hide": 0.0}),
        "plus_faster_rcnn": _plus({"model.head": "faster_rcnn"}),
        "plus_10_labels": _plus({"few.count": 10}),
        "tomo_unbalanced": _tomo_with("unbalanced"),
        "tomo_fused": _tomo_with("fused_gromov_wasserstein"),
    }


def _plus(keys: dict[str, Any]) -> dict[str, Any]:
    return {"method": "tomo_plus", **keys}


def _tomo_with(problem: str) -> dict[str, Any]:
    return {"method": "tomo", "tkt.problem": problem, "mkt.problem": problem}
