"""Progress bars."""

import logging
import sys
from collections.abc import Iterable
from typing import Any, TypeVar

from tqdm import tqdm

T = TypeVar("T")


def refresh_seconds() -> float:
    """A log file keeps every refresh, so it gets few."""
    return 0.2 if sys.stderr.isatty() else 15


def progress_bar(
    title: str, count: int, items: Iterable[Any] | None = None, unit: str = "image"
) -> Any:
    """A bar that appears only if the work takes a while."""
    wait = refresh_seconds()
    options: dict[str, Any] = {"leave": False, "delay": wait, "mininterval": wait}
    quiet = logging.getLogger("tomo_jax").level >= logging.ERROR  # As on all hosts but the first.
    return tqdm(items, title, count, unit=unit, disable=quiet, **options)


def over_images(items: Iterable[T], title: str, count: int) -> Iterable[T]:
    return progress_bar(title, count, items)
