"""Arguments that several verbs share."""

import argparse
from collections.abc import Iterable, Sequence
from typing import Any

from tomo_jax.config.keys import KEYS
from tomo_jax.config.presets import TASKS
from tomo_jax.config.rules import PATH
from tomo_jax.config.settings import checked
from tomo_jax.errors import UserError

_PREFIX = "--config."


def place(text: str) -> str:
    # pathlib would turn s3://bucket into a local folder named "s3:".
    if not PATH.allows(text):
        raise argparse.ArgumentTypeError(f"{text!r} is not {PATH.wording}")
    return text


def split_overrides(words: Sequence[str]) -> tuple[list[str], dict[str, str]]:
    """Takes `--config.KEY=VALUE`, `--config.KEY VALUE` and a bare switch out of a command line."""
    others, overrides = [], {}
    remaining = list(words)
    while remaining:
        word = remaining.pop(0)
        if not word.startswith(_PREFIX):
            others.append(word)
            continue
        name, equals, value = word.removeprefix(_PREFIX).partition("=")
        if not equals:
            if remaining and not remaining[0].startswith("--"):
                value = remaining.pop(0)
            elif name in KEYS and KEYS[name].rule.type is not bool:
                raise UserError(f"{word} needs a value, as {word}=VALUE.")
            else:
                value = "true"
        overrides[name] = value
    return others, overrides


def add_config(parser: argparse.ArgumentParser, group: Any = None) -> None:
    meaning = f"a file, or one of {', '.join(TASKS)}"
    (group or parser).add_argument("--config", required=not group, help=meaning)
    _list_keys(parser, KEYS)


def add_reading_keys(parser: argparse.ArgumentParser, *names: str) -> None:
    """For a verb that uses a run's own config, but reads files that the run has not seen."""
    keys = [f"data.{name}" for name in names]
    parser.set_defaults(reading_keys=keys)
    _list_keys(parser, keys)


def reading_keys(arguments: argparse.Namespace) -> dict[str, Any]:
    return {name: checked(name, value) for name, value in arguments.overrides.items()}


def _list_keys(parser: argparse.ArgumentParser, names: Iterable[str]) -> None:
    lines = [f"  {name:24}{KEYS[name].meaning}" for name in names]
    parser.epilog = "\n".join(["config keys, set as --config.KEY=VALUE:", *lines])
