"""A switch for tracing the model as plain operations, which other runtimes can take in."""

import contextlib
import contextvars
from collections.abc import Iterator

IS_PORTABLE = contextvars.ContextVar("portable", default=False)


@contextlib.contextmanager
def portable_operations() -> Iterator[None]:
    """Leaves out branches by platform. Trace a fresh function within it: `jit` does not see it."""
    token = IS_PORTABLE.set(True)
    try:
        yield
    finally:
        IS_PORTABLE.reset(token)
