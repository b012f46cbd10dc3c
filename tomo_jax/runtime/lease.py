"""A lock on a bucket's folder, which lapses when its holder dies."""

import contextlib
import itertools
import logging
import secrets
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tomo_jax.errors import UserError
from tomo_jax.runtime.remote import delete, on_bucket

BEAT_SECONDS = 10.0
_SILENT_BEATS = 5
_HOLDER = secrets.token_hex(8).encode()
log = logging.getLogger(__name__)


@contextlib.contextmanager
def leased(file: Path) -> Iterator[None]:
    """The holder rewrites the object at every beat. No clocks are compared, as hosts' differ."""
    refusal = UserError(f"Another job is training in {file.parent}.")
    if found := _read(file):
        log.info("Waiting to see whether the last job in %s is still alive.", file.parent)
        for _ in range(_SILENT_BEATS):
            time.sleep(BEAT_SECONDS)
            if not (now := _read(file)):
                break
            if now != found:
                raise refusal
    _write(file, 0)
    time.sleep(BEAT_SECONDS / 5)  # Of two jobs that start together, the later writer wins.
    if not _is_held(file):
        raise refusal
    released = threading.Event()
    heart = threading.Thread(target=_beat, args=(file, released), daemon=True)
    heart.start()
    try:
        yield
    finally:
        released.set()
        heart.join()
        with contextlib.suppress(UserError):  # It lapses anyway.
            if _is_held(file):
                delete([file])


def require_held(file: Path) -> None:
    if not _is_held(file):
        raise UserError(f"Another job has taken over {file.parent}, so this one stops.")


def _beat(file: Path, released: threading.Event) -> None:
    for count in itertools.count(1):
        if released.wait(BEAT_SECONDS):
            return
        with contextlib.suppress(UserError):  # The next beat may get through.
            if _is_held(file):
                _write(file, count)


def _is_held(file: Path) -> bool:
    return _read(file).startswith(_HOLDER)


def _read(file: Path) -> bytes:
    def read(bucket: Any, key: str) -> bytes:
        try:
            return bucket.cat_file(key)
        except FileNotFoundError:
            return b""

    return on_bucket("read", file, read)


def _write(file: Path, count: int) -> None:
    on_bucket("write", file, lambda bucket, key: bucket.pipe_file(key, b"%s %d" % (_HOLDER, count)))
