"""The error that users see without a traceback."""

from collections.abc import Iterable


class UserError(Exception):
    """A fault in the user's input or set-up. The message names the cause and the fix."""


def listing(items: Iterable[object], most: int = 5, separator: str = ", ") -> str:
    """Joins the first few items for a message, and counts the rest."""
    texts = [str(item) for item in items]
    rest = [f"and {len(texts) - most} more"] if len(texts) > most else []
    return separator.join(texts[:most] + rest)
