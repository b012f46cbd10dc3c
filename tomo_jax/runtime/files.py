"""Files that are whole or absent, and versioned JSON."""

import contextlib
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tomo_jax.errors import UserError


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a path to write to, which takes the place of `path` only if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.partial")
    try:
        yield partial
        partial.replace(path)
    except OSError as error:
        raise UserError(f"Cannot write {path}: {error.strerror or error}") from error
    finally:
        partial.unlink(missing_ok=True)


def write_json(path: Path, value: Any) -> None:
    with replacing(path) as partial:
        partial.write_text(json.dumps(value, indent=2, allow_nan=False) + "\n")


def read_versioned_json(path: Path, version: int) -> dict[str, Any]:
    try:
        document = json.loads(path.read_bytes())
        found = int(document["format"])
    except (ValueError, KeyError, TypeError) as error:
        raise UserError(f"{path} is damaged, or was not written by tomo_jax: {error}") from error
    if found != version:
        raise UserError(
            f"{path} has format {found}; this release reads {version}. Upgrade tomo_jax."
        )
    return document
