"""From the user's settings to a value for every key."""

import math
import os

from tomo_jax.config.keys import KEYS
from tomo_jax.config.presets import LEARNING_RATES, METHODS, OUR_DETECTOR, SIZES, TASKS
from tomo_jax.config.settings import Settings
from tomo_jax.errors import UserError

_MOST_DEFAULT_WORKERS = 8
_LONGEST_WARMUP = 0.3
_ITERATIONS_FOR_GM = 1000  # Its problems span all structures, and converge more slowly.


def resolve(
    settings: Settings, *, devices: int, on_cpu: bool, inherited: Settings | None = None
) -> Settings:
    """Settings win over what is inherited, that over presets, those over defaults."""
    values = {name: key.default for name, key in KEYS.items()} | settings
    values["method"] = method_in(settings)
    if own_scans := values["data.task"] == "custom":
        default_size = "small" if on_cpu else "paper"
    else:
        default_size = "paper" if values["data.root"] else "small"
    inherited = inherited or {}
    size = values["size"] or inherited.get("size") or default_size
    presets = {"size": size, **SIZES[size], **TASKS[values["data.task"]]}
    presets |= OUR_DETECTOR if own_scans else {}
    presets["train.learning_rate"] = LEARNING_RATES[(presets | settings)["train.optimizer"]]
    # A method of the user's own comes with all of its switches set.
    presets |= METHODS.get(values["method"], {})
    parts = devices * values["train.accumulation"]
    presets["train.batch_size"] = math.ceil(presets["train.batch_size"] / parts) * parts
    # On a CPU the step needs the cores; one thread keeps up with it.
    presets["data.workers"] = 1 if on_cpu else min(os.cpu_count() or 1, _MOST_DEFAULT_WORKERS)
    if values["model.weights"] == "none":
        presets["model.frozen_stages"] = 0
    if (presets | settings).get("gm.enabled"):
        presets["adapt.iterations"] = _ITERATIONS_FOR_GM
    presets |= inherited
    if "train.epochs" in settings:
        presets["train.steps"] = None
    growth = (presets | settings)["train.batch_size"] / SIZES[size]["train.batch_size"]
    return values | presets | _for_a_larger_batch(values | presets | settings, growth) | settings


def method_in(settings: Settings) -> str:
    """Unless one is set, ours for the user's own scans, and the paper's for a paper's data."""
    own_scans = settings.get("data.task", KEYS["data.task"].default) == "custom"
    # Under tomo_plus, keys of TKT and MKT would do nothing.
    tunes_tomo = any(key.startswith(("tkt.", "mkt.")) for key in settings)
    return settings.get("method", "tomo_plus" if own_scans and not tunes_tomo else "tomo")


def _for_a_larger_batch(values: Settings, growth: float) -> Settings:
    """The linear rule for SGD, and the square root for the others. See docs/scaling.md."""
    if growth <= 1:
        return {}
    factor = growth if values["train.optimizer"] == "sgd" else math.sqrt(growth)
    return {
        "train.learning_rate": values["train.learning_rate"] * factor,
        "train.warmup": min(values["train.warmup"] * math.sqrt(growth), _LONGEST_WARMUP),
    }


def check_batch(batch_size: int, devices: int, accumulation: int) -> None:
    if batch_size % (devices * accumulation):
        parts = f" times train.accumulation={accumulation}" * (accumulation > 1)
        raise UserError(
            f"train.batch_size is {batch_size}, which {devices} devices{parts} do not divide. "
            f"Use a multiple of {devices * accumulation}, or another number of devices."
        )
