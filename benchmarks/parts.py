"""custom.py with the further methods of docs/results.md, for `tomo-jax compare`."""

from typing import Any

from ml_collections import ConfigDict

from tomo_jax.config import new_config


def get_config() -> ConfigDict:
    return new_config()


def get_methods() -> dict[str, dict[str, Any]]:
    return {
        "ne": {"ne.enabled": True},
        "ne+tkt": {"ne.enabled": True, "tkt.enabled": True},
        "tomo_faster_rcnn": {"method": "tomo", "model.head": "faster_rcnn"},
        "tomo_unbalanced": _tomo_with("unbalanced"),
        "tomo_fused": _tomo_with("fused_gromov_wasserstein"),
    }


def _tomo_with(problem: str) -> dict[str, Any]:
    return {"method": "tomo", "tkt.problem": problem, "mkt.problem": problem}
