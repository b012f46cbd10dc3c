"""The figures that the two papers print, and how our protocol differs from theirs."""

import tomllib
from importlib import resources
from typing import Any

from tomo_jax.config.keys import KEYS
from tomo_jax.config.resolution import method_in
from tomo_jax.config.settings import Settings, read_settings

_QUOTED = (
    "Published figures are VOC 2007 AP50 on the target's test split, quoted and not rerun. Ours "
    "count every image, and are of the last averaged weights."
)
_AUTHORS_CODE = (
    "The ToMo-UDA authors' code leaves images with no detection out of the score, chooses the "
    "checkpoint by the target's labels, and also trains four domain discriminators, which we do "
    "only with adversarial.enabled."
)
_SUPPLEMENT = "M³-UDA's supplement gives no loss weights, node count or schedule: these are ours."
_COSTS = "The paper timed an RTX 3090, and does not say what its FLOPs cover or what it froze."
_NO_DEPARTURE = ("method", "size", "seed", "data.source", "data.target", "model.weights")


def published_for(values: Settings, study: str | None) -> dict[str, Any] | None:
    """The citation and rows, each a dict by column, of the table that these runs repeat.

    A list of methods repeats `main`. Runs with other classes or another method repeat none.
    """
    task = values["data.task"]
    data = f"{task}/{values['data.view']}" if task == "fcs" else task
    direction = f"{values['data.source']}-{values['data.target']}".lower()
    text = resources.files(__package__).joinpath("published.toml").read_text("utf-8")
    table = tomllib.loads(text).get(data, {}).get(direction, {}).get(study or "main")
    if not table or values["data.class_map"]:
        return None
    own_method = method_in(read_settings(task, {}))
    if study == "architectures" and values["method"] != own_method:
        return None
    columns = table["columns"]
    rows = {name: dict(zip(columns, row, strict=True)) for name, row in table["rows"].items()}
    return {"citation": table["citation"], "rows": rows}


def differences(task: str, study: str | None, given: Settings) -> list[str]:
    """`given` holds the user's settings. No path is repeated."""
    notes = (
        [_COSTS] if study == "cost" else [_QUOTED, _SUPPLEMENT if task == "fcs" else _AUTHORS_CODE]
    )
    usual = read_settings(task, {})
    changed = [
        f"{key}={value}"
        for key, value in sorted(given.items())
        if value != usual.get(key) and not KEYS[key].local and key not in _NO_DEPARTURE
    ]
    if given.get("model.weights", "imagenet") != "imagenet":
        changed.append("other initial weights")
    return notes + ([f"Changed from the paper's config: {', '.join(changed)}."] if changed else [])
