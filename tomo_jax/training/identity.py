"""What makes a run the same run: its config and its data, wherever and on whatever it runs."""

import hashlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tomo_jax.config.keys import KEYS
from tomo_jax.config.settings import Settings
from tomo_jax.errors import UserError, listing
from tomo_jax.inference.stored_model import weights_file
from tomo_jax.runtime.inputs import local_model


def portable(values: Settings) -> Settings:
    """The values that decide the trained weights, with no path among them."""
    paths = ("data.source", "data.target") if values["data.task"] == "custom" else ()
    kept = {k: v for k, v in values.items() if not KEYS[k].local and k not in paths}
    if values["model.weights"] not in ("imagenet", "none"):
        weights = local_model(values["model.weights"])
        weights = weights_file(weights) if weights.is_dir() else weights
        if not weights.is_file():
            raise UserError(
                f"model.weights: no such file: {weights}. Give imagenet, none, a file or a run."
            )
        with weights.open("rb") as file:
            kept["model.weights"] = f"sha256:{hashlib.file_digest(file, 'sha256').hexdigest()}"
    return kept


def describe(values: Settings, settings: Settings, data: dict[str, Any]) -> dict[str, Any]:
    """The content of run.json. `settings` are the keys that the user set."""
    config = portable(values)
    return {"config": config, "set_by_user": sorted(config.keys() & settings.keys()), "data": data}


def resume_config(
    stored: dict[str, Any], values: Settings, settings: Settings, workdir: Path
) -> Settings:
    """The stored run's values, if the user's settings, then and now, agree with them.

    A key that the user never set keeps its stored value, so neither the number of devices nor a
    later release's defaults can change a run.
    """
    now = portable(values)
    before = {name: KEYS[name].default for name in now} | stored["config"]  # Later keys too.
    chosen = now.keys() & {*settings, *stored["set_by_user"]}
    differences = [
        f"{name} is {before[name]} there and {now[name]} here"
        for name in sorted(chosen)
        if now[name] != before[name]
    ]
    _refuse(differences, workdir)
    return values | {name: before[name] for name in before if name != "model.weights"}


def require_same_data(stored: dict[str, Any], data: dict[str, Any], workdir: Path) -> None:
    changed = [name for name in data if data[name] != stored["data"].get(name)]
    _refuse([f"its {name.replace('_', ' ')} are not these" for name in changed], workdir)


def _refuse(differences: list[str], workdir: Path) -> None:
    if differences:
        raise UserError(
            f"{workdir} holds a different run: {listing(differences, 10, '; ')}. "
            "Choose another --workdir, or repeat that run's command to resume it."
        )


def require_one_run(views: Sequence[Any]) -> None:
    """Each host reads its own copy of the config and the data."""
    if others := [rank for rank, view in enumerate(views) if view != views[0]]:
        raise UserError(
            f"Process {listing(others)} has another config or other data than process 0. Every "
            "host needs the same command and the same files."
        )
