"""Work on many files at once, in order, with one bad file hiding no other."""

import collections
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

from tomo_jax.errors import Faults, UserError
from tomo_jax.progress import over_images

T = TypeVar("T")


def in_order(function: Callable[[Any], T], items: Iterable[Any], workers: int) -> Iterator[T]:
    """Maps on threads, holding only a few items and results at a time."""
    if not workers:
        yield from map(function, items)
        return
    pending: collections.deque[Future[T]] = collections.deque()
    with ThreadPoolExecutor(workers) as pool:
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > 4 * workers:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


def or_fault(function: Callable[[Any], T]) -> Callable[[Any], T | UserError]:
    """Returns a user's error instead of raising it."""

    def attempt(item: Any) -> T | UserError:
        try:
            return function(item)
        except UserError as fault:
            return fault

    return attempt


def successes(
    function: Callable[[Any], T], items: Sequence[Any], title: str, faults: Faults, workers: int = 2
) -> Iterator[T]:
    """Maps with a progress bar. An item that fails adds to `faults` and has no result."""
    for result in over_images(in_order(or_fault(function), items, workers), title, len(items)):
        if isinstance(result, UserError):
            faults.add(result)
        else:
            yield result


def all_or_faults(function: Callable[[Any], T], items: Sequence[Any], title: str) -> list[T]:
    faults = Faults()
    return faults.or_result([*successes(function, items, title, faults)])
