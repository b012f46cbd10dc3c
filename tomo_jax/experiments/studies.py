"""Which runs make up each of the papers' tables. Light to import."""

import dataclasses
import itertools
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from tomo_jax.config.keys import KEYS
from tomo_jax.config.presets import METHODS, method_of
from tomo_jax.config.resolution import method_in, resolve
from tomo_jax.config.settings import Settings, read_settings
from tomo_jax.errors import UserError, listing

STUDIES = {
    "main": "source_only, the config's method and oracle, in both directions (Tables 3–6)",
    "ablation": "TKT, MKT and NE, in both directions (Table 7)",
    "architectures": "both heads on four backbones (Table A1; M³-UDA's supplement, Table 1)",
    "cost": "parameters, FLOPs and step time as TKT, MKT and NE are added (Table A2)",
    "weights": "α and β of Eq. 10 (Table A3)",
}
BASELINE, ORACLE = "source_only", "oracle"
SWEPT_WEIGHTS = (0.01, 0.1, 0.5, 1.0)
_HEADS, _BACKBONES = ("fcos", "faster_rcnn"), ("vgg16", "resnet50", "resnet101", "resnet152")


class Direction(NamedTuple):
    source: str
    target: str
    """The domains' names, which hold no path."""
    variants: dict[str, Settings]


@dataclasses.dataclass(frozen=True)
class Plan:
    study: str | None
    settings: Settings
    """The user's, before any variant's."""
    directions: list[Direction]
    seeds: list[int]
    split: str


def plan_comparison(
    config: str,
    overrides: Mapping[str, str],
    *,
    study: str | None,
    methods: Sequence[str],
    seeds: int,
    split: str,
) -> Plan:
    """Every run's settings, checked. Seeds count up from the config's."""
    base = read_settings(config, overrides)
    rows = _rows(study, base) if study else {name: {"method": name} for name in methods}
    varied = {key for keys in rows.values() for key in keys}
    if clash := sorted(varied & overrides.keys() - ({"method"} if study == "main" else set())):
        raise UserError(
            f"This comparison sets {listing(clash)} itself. Leave out --config.{clash[0]}."
        )

    def settings_of(keys: Settings) -> Settings:
        # A baseline stays one, whichever switches the config sets for the other methods.
        if keys.get("method") not in (BASELINE, ORACLE):
            return read_settings(config, {**overrides, **keys})
        settings = read_settings(config, {**overrides, **METHODS[keys["method"]], **keys})
        return {key: value for key, value in settings.items() if not key.startswith("few.")}

    variants = {name: settings_of(keys) for name, keys in rows.items()}
    own = base.get("data.task", KEYS["data.task"].default) == "custom"
    given = [base.get(f"data.{role}", role) for role in ("source", "target")]
    names = ["source", "target"] if own else [name.lower() for name in given]
    directions = [Direction(names[0], names[1], variants)]
    if study in ("main", "ablation"):
        is_folder = given[1].startswith("gs://") or Path(given[1]).is_dir()
        if own and not is_folder and "data.root" not in base:
            raise UserError(
                f"--study={study} goes both ways, so data.target must be a folder with splits."
            )
        swap = {"data.source": given[1], "data.target": given[0]}
        directions.append(Direction(names[1], names[0], {n: v | swap for n, v in variants.items()}))
    first = base.get("seed", KEYS["seed"].default)
    return Plan(study, base, directions, list(range(first, first + seeds)), split)


def weights_row(alpha: float, beta: float) -> str:
    return f"alpha{alpha:g}_beta{beta:g}"


def _rows(study: str, base: Settings) -> dict[str, dict[str, Any]]:
    def parts(*names: str) -> dict[str, Any]:
        return {"method": "tomo", **method_of(*names)}

    if study == "main":
        methods = BASELINE, method_in(base), ORACLE
        return {name: {"method": name} for name in methods}
    if study == "architectures":
        return {
            f"{head}-{backbone}": {"model.head": head, "model.backbone": backbone}
            for head, backbone in itertools.product(_HEADS, _BACKBONES)
        }
    if study == "weights":
        # The paper gave this sweep half of its usual 100 epochs.
        values = resolve(base, devices=1, on_cpu=True)
        usual = values["data.task"] != "custom" and values["train.steps"] is None
        length = {"train.epochs": 50} if usual and "train.epochs" not in base else {}
        return {
            weights_row(a, b): {"method": "tomo", "tkt.weight": a, "mkt.weight": b, **length}
            for a, b in itertools.product(SWEPT_WEIGHTS, repeat=2)
        }
    rows = {BASELINE: {"method": BASELINE}, "tkt": parts("tkt"), "mkt": parts("mkt")}
    rows |= {"tkt+mkt": parts("tkt", "mkt"), "tomo": parts("tkt", "mkt", "ne")}
    return {name: keys for name, keys in rows.items() if study == "ablation" or name != "mkt"}
