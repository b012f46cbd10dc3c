"""The error that users see without a traceback, and a way to find many before raising one."""

from collections.abc import Callable, Iterable
from typing import Any, TypeVar

T = TypeVar("T")


class UserError(Exception):
    """A fault in the user's input or set-up. The message names the cause and the fix."""


class Interrupted(UserError):
    """A signal stopped the run, after a checkpoint."""


class SeveralFaults(UserError):
    """Its message has the first few."""

    def __init__(self, each: Iterable[str], rest: Any = None) -> None:
        self.each = list(each)
        self.rest = rest
        """The result without the faulty parts, with which `check` goes on."""
        super().__init__(listing(self.each, separator="\n"))


class Faults:
    """Gathers faults, so that one does not hide the next."""

    def __init__(self) -> None:
        self.messages: dict[str, None] = {}  # Every slice of a bad volume reports the same one.

    def add(self, fault: object) -> None:
        each = fault.each if isinstance(fault, SeveralFaults) else [str(fault)]
        self.messages |= dict.fromkeys(each)

    def attempt(self, function: Callable[..., T], *arguments: Any) -> T | None:
        """The function's result, or as much of it as its faults have left."""
        try:
            return function(*arguments)
        except UserError as fault:
            self.add(fault)
            return fault.rest if isinstance(fault, SeveralFaults) else None

    def or_result(self, result: T) -> T:
        """Raises the faults, if there are any."""
        if self.messages:
            raise SeveralFaults(self.messages, result)
        return result


def listing(items: Iterable[object], most: int = 5, separator: str = ", ") -> str:
    """Joins the first few items for a message, and counts the rest."""
    texts = [str(item) for item in items]
    rest = [f"and {len(texts) - most} more"] if len(texts) > most else []
    return separator.join(texts[:most] + rest)
