"""The keys that a user has set, in a config file or on the command line."""

import difflib
import os
import runpy
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict, config_dict

from tomo_jax.config.adaptation_keys import BUILT_IN_CHOICES
from tomo_jax.config.keys import KEYS
from tomo_jax.config.own_code import by_name, with_references
from tomo_jax.config.presets import METHODS
from tomo_jax.config.rules import PATH
from tomo_jax.errors import UserError

Settings = dict[str, Any]
"""Values by dotted key."""

_LENGTH_KEYS = {"train.steps", "train.epochs"}
_TRUTH = {"true": True, "1": True, "yes": True, "false": False, "0": False, "no": False}


def new_config() -> ConfigDict:
    """A config with every key unset. What a config file leaves unset, the presets fill."""
    types = {name: key.rule.type for name, key in KEYS.items()}
    types |= dict.fromkeys(BUILT_IN_CHOICES, object)  # A name, or the function itself.
    return nest({name: config_dict.placeholder(type_) for name, type_ in types.items()})


def nest(settings: Settings) -> ConfigDict:
    """A config that refuses new keys, from dotted ones."""
    tree: dict[str, Any] = {}
    for name, value in settings.items():
        section, _, leaf = name.rpartition(".")
        (tree.setdefault(section, {}) if section else tree)[leaf] = value
    return ConfigDict(tree).lock()


def flatten(config: ConfigDict) -> Settings:
    flat: Settings = {}
    for name, value in config.items():
        if isinstance(value, ConfigDict):
            flat |= {f"{name}.{leaf}": inner for leaf, inner in flatten(value).items()}
        else:
            flat[name] = value
    return flat


def read_settings(config: str, overrides: Mapping[str, Any]) -> Settings:
    """The checked settings of a config file, or of a built-in config's name, with overrides.

    If the method is one of the file's `get_methods()`, its keys come between the two.
    """
    path = _find(config)
    try:
        program = runpy.run_path(str(path))
        from_file = flatten(program["get_config"]())
        own_methods = {
            name: dict(keys) for name, keys in program.get("get_methods", dict)().items()
        }
    except Exception as error:  # The file is the user's program, and may raise anything.
        raise UserError(
            f"{path} must define get_config(), returning tomo_jax.config.new_config() with keys "
            "set, and may define get_methods(), returning a dict of keys for each name. "
            f"It failed with {type(error).__name__}: {error}"
        ) from error
    given = {name: value for name, value in from_file.items() if value is not None}
    method = overrides.get("method", given.get("method"))
    if taken := [name for name in own_methods if name in METHODS]:
        raise UserError(f"{path}: get_methods() redefines {taken[0]}. Choose another name.")
    if method in own_methods:
        keys = own_methods[method]
        base = _known_method(keys.get("method", "source_only"), ())
        given = _overridden(METHODS[base] | given, keys | {"method": method})
    elif method is not None:
        _known_method(method, own_methods)
    given = _overridden(given, overrides)
    if _LENGTH_KEYS.issubset(given):
        raise UserError("Set train.steps or train.epochs, not both.")
    settings = {name: checked(name, value) for name, value in by_name(given, program).items()}
    return with_references(settings, program)


def _overridden(given: Settings, overrides: Mapping[str, Any]) -> Settings:
    # A new length replaces the old, in whichever unit.
    replaced = _LENGTH_KEYS if _LENGTH_KEYS & overrides.keys() else set()
    return {name: value for name, value in given.items() if name not in replaced} | dict(overrides)


def _known_method(name: str, own: Iterable[str]) -> str:
    if name not in METHODS:
        raise UserError(f"method must be one of {', '.join([*METHODS, *own])}, not {name!r}.")
    return name


def checked(name: str, value: Any) -> Any:
    """The value, or its text, as the key's type. Refuses unknown keys and values out of range."""
    if name not in KEYS:
        alike = difflib.get_close_matches(name, KEYS, n=1)
        hint = f"Did you mean {alike[0]}?" if alike else "`train --help` lists the keys."
        raise UserError(f"Unknown config key {name}. {hint}")
    rule = KEYS[name].rule
    try:
        parsed = _TRUTH[str(value).lower()] if rule.type is bool else rule.type(str(value))
        if rule.allows(parsed):
            return os.path.expanduser(str(parsed)) if rule is PATH else parsed  # noqa: PTH111
    except (KeyError, ValueError):
        pass
    raise UserError(f"{name} must be {rule.wording}, not {value!r}.")


def _find(config: str) -> Path:
    if Path(config).is_file():
        return Path(config)
    package = Path(__file__).parents[1]
    # A wheel carries the configs inside the package; a checkout has them beside it.
    folder = package / "configs" if (package / "configs").is_dir() else package.parent / "configs"
    built_in = {path.stem: path for path in sorted(folder.glob("*.py"))}
    if config not in built_in:
        raise UserError(f"No config file {config}. Give a file, or one of {', '.join(built_in)}.")
    return built_in[config]
