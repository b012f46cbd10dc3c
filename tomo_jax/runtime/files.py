"""Files that are whole or absent: text, versioned JSON, arrays and CSV."""

import contextlib
import csv
import json
import zipfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from tomo_jax.errors import UserError

T = TypeVar("T")
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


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


def write_bytes(path: Path, content: bytes) -> None:
    with replacing(path) as partial:
        partial.write_bytes(content)


def write_text(path: Path, text: str) -> None:
    write_bytes(path, text.encode("utf-8", "backslashreplace"))


def write_json(path: Path, value: Any) -> None:
    write_text(path, json.dumps(value, indent=2, allow_nan=False) + "\n")


def write_arrays(path: Path, arrays: Any) -> None:
    """Stores a NamedTuple of arrays."""
    with replacing(path) as partial, partial.open("wb") as file:
        np.savez_compressed(file, **arrays._asdict())


def read_arrays(path: Path, kind: type[T]) -> T:
    try:
        with np.load(path) as arrays:
            return kind(**arrays)
    except (ValueError, TypeError, EOFError, zipfile.BadZipFile) as error:
        raise UserError(f"{path} is damaged. Delete it, and run the same command again.") from error


@contextlib.contextmanager
def table_writer(path: Path) -> Iterator[Callable[[Sequence[Any]], None]]:
    """Yields a function that adds a row of CSV. A spreadsheet will run no text as a formula."""

    def as_text(cell: Any) -> Any:
        return f"'{cell}" if isinstance(cell, str) and cell.startswith(_FORMULA_STARTS) else cell

    with (
        replacing(path) as partial,
        partial.open("w", newline="", encoding="utf-8", errors="backslashreplace") as file,
    ):
        writer = csv.writer(file)
        yield lambda row: writer.writerow(map(as_text, row))


def write_table(path: Path, rows: Iterable[Sequence[Any]]) -> None:
    with table_writer(path) as add:
        for row in rows:
            add(row)


def read_versioned_json(path: Path, version: int) -> dict[str, Any]:
    try:
        document = json.loads(path.read_bytes())
        found = int(document["format"])
    except (ValueError, KeyError, TypeError) as error:
        raise UserError(f"{path} is damaged, or was not written by tomo_jax: {error}") from error
    if not 1 <= found <= version:
        raise UserError(
            f"{path} has format {found}; this release reads up to {version}. Upgrade tomo_jax."
        )
    return document
