"""Arguments that several verbs share."""

import argparse
from collections.abc import Sequence
from pathlib import Path

from tomo_jax.config.keys import KEYS
from tomo_jax.config.presets import TASKS
from tomo_jax.errors import UserError

_PREFIX = "--config."


def local_path(text: str) -> Path:
    # pathlib would turn gs://bucket into a local folder named "gs:".
    if not text or "://" in text:
        raise argparse.ArgumentTypeError(f"{text!r} is not a local path")
    return Path(text).expanduser()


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


def add_config(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--config", required=True, help=f"a file, or one of {', '.join(TASKS)}")
    lines = [f"  {name:24}{key.meaning}" for name, key in KEYS.items()]
    parser.epilog = "\n".join(["config keys, set as --config.KEY=VALUE:", *lines])
