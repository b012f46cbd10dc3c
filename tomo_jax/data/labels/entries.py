"""What every reader of a label file returns, and what they all need."""

import contextlib
import json
import math
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tomo_jax.data import limits
from tomo_jax.data.records import Labels, Pixels
from tomo_jax.errors import Faults

_OPENING_BYTES = 2**16

Box = tuple[Sequence[float], str]
"""xyxy corners, and a class."""


class Entry(NamedTuple):
    """One image, as a label file describes it."""

    file: Path
    """The label file."""
    image: str
    """As the label file spells it; empty if the label file is named after its image."""
    labels: Labels
    """In the stored pixels of the image's file."""
    stated_size: tuple[int, int] | None = None
    patient: str | None = None
    frame: int | None = None
    split: str | None = None
    in_shares: bool = False
    """Whether the boxes are shares of the image's sides."""
    embedded: Pixels | None = None
    """A copy of the image, for when its file is missing."""


class Sheet(NamedTuple):
    entries: list[Entry]
    classes: Sequence[str] = ()
    """In the order that the file declares them, if it does."""


def labels_of(boxes: Sequence[Box]) -> Labels:
    corners = np.array([box for box, _ in boxes], np.float32).reshape(-1, 4)
    return Labels(corners, tuple(name for _, name in boxes))


def bounds(points: np.ndarray) -> list[float]:
    return [*points.min(0), *points.max(0)]


def numbers(values: Iterable[Any], what: str) -> list[float]:
    try:
        if all(map(math.isfinite, parsed := [float(value) for value in values])):
            return parsed
    except (TypeError, ValueError, OverflowError):
        pass
    raise ValueError(f"{what} {values!r:.60}, where numbers should be.")


def stated_size(height: Any, width: Any, where: str) -> tuple[int, int] | None:
    """Tools that do not know the size leave it out, or write zero."""
    sides = numbers([height or 0, width or 0], f"{where} has the height and width")
    return (int(sides[0]), int(sides[1])) if all(sides) else None


def require_pixels(entries: Sequence[Entry]) -> None:
    extents = [
        entry.labels.boxes.max()
        for entry in entries[:: len(entries) // 1000 + 1]
        if entry.labels.names
    ]
    if 0 < max(extents, default=0) <= 2:
        raise ValueError("its boxes are shares of the image's size, and must be pixels.")


def read_bytes(path: Path) -> bytes:
    limits.require_at_most(path.stat().st_size, limits.MAX_LABEL_BYTES, "bytes")
    return path.read_bytes()


def read_text(path: Path) -> str:
    stored = read_bytes(path)
    return stored.decode(json.detect_encoding(stored))


def opening(path: Path) -> str:
    """The start of a file, to recognise it by. One that cannot be read is of no format."""
    with contextlib.suppress(OSError), path.open("rb") as file:
        stored = file.read(_OPENING_BYTES)
        return stored.decode(json.detect_encoding(stored), "replace")
    return ""


@contextlib.contextmanager
def noting(faults: Faults, path: Path, kind: str) -> Iterator[None]:
    """Turns a reader's `ValueError` into a fault that names the file, and goes on."""
    try:
        yield
    except UnicodeError:
        faults.add(f"{path} is not Unicode text. Save it as UTF-8.")
    except (ValueError, RecursionError, OSError) as error:
        faults.add(f"{path} is not a valid {kind} file: {error}")
