"""Functions and terms that a config file defines and its keys name.

A setting holds a reference, `name@digest`. The digest is of the code, so a run's identity follows
what the code does and holds no path.
"""

import runpy
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tomo_jax.config.adaptation_keys import BUILT_IN_CHOICES, OWN_FILE, OWN_TERMS
from tomo_jax.config.code_digest import code_digest
from tomo_jax.config.presets import PARTS
from tomo_jax.errors import UserError

Program = Mapping[str, Any]
"""The top-level names of a config file that has been run."""

_LOGGED_SECTIONS = (*PARTS, "detect", "target", "train", "val")
# Kept as first read, so that editing the file does not disturb a comparison under way.
_READ: dict[str, Any] = {}


def by_name(settings: Mapping[str, Any], program: Program) -> dict[str, Any]:
    """The settings, with the file's functions replaced by their names."""

    def name_of(key: str, value: Any) -> str:
        if isinstance(value, str):
            return value
        if key == OWN_TERMS and isinstance(value, list | tuple):
            return ",".join(name_of(key, item) for item in value)
        names = [name for name, defined in program.items() if defined is value]
        if not names or not callable(value):
            raise UserError(
                f"{key} must be a name, or a function with a name at the top level of "
                f"{program['__file__']}, not {value!r}."
            )
        if names[0] in BUILT_IN_CHOICES[key]:
            raise UserError(f"{key}: {names[0]} is a built-in name. Rename your function.")
        return names[0]

    return {k: name_of(k, v) if k in BUILT_IN_CHOICES else v for k, v in settings.items()}


def with_references(settings: Mapping[str, Any], program: Program) -> dict[str, Any]:
    """The settings, with those names replaced by references, and the file that defines them."""
    changed: dict[str, Any] = {}
    for key, built_in in BUILT_IN_CHOICES.items():
        if not settings.get(key) or settings[key] in built_in:
            continue
        names = list(dict.fromkeys(name.strip() for name in settings[key].split(",")))
        for name in names:
            if not callable(program.get(name)):
                choices = f"one of {', '.join(built_in)}, or " if built_in else ""
                raise UserError(
                    f"{key} must be {choices}defined at the top level of {program['__file__']}, "
                    f"and {name!r} is not."
                )
            if key == OWN_TERMS and name in _LOGGED_SECTIONS:
                raise UserError(f"{key}: the logs already use the name {name}. Rename your term.")
        changed[key] = ",".join(_read(name, program) for name in names)
        changed[OWN_FILE] = str(Path(program["__file__"]).resolve())
    return {**settings, **changed}


def own_objects(references: str, file: str) -> dict[str, Any]:
    """What a setting refers to, by name."""
    found = {}
    for reference in filter(None, references.split(",")):
        name = reference.partition("@")[0]
        # Another process may have read the settings.
        if reference not in _READ and file and name in (program := runpy.run_path(file)):
            _read(name, program)
        if reference not in _READ:
            raise UserError(f"{file or 'The config file'} no longer defines {name} as it did.")
        found[name] = _READ[reference]
    return found


def _read(name: str, program: Program) -> str:
    reference = f"{name}@{code_digest(name, program)}"
    _READ[reference] = program[name]
    return reference
