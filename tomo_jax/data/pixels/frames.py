"""Files that are costly to decode: each is decoded once, and its frames are kept on disk."""

import dataclasses
import functools
import hashlib
import os
import tempfile
import threading
import weakref
import zlib
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np

from tomo_jax.errors import UserError


class Decoded(NamedTuple):
    frame: int
    image: np.ndarray
    """uint8 [height, width]."""
    raw: np.ndarray
    """The values behind it, which unlike the image are the same on every processor."""


class _Entry(NamedTuple):
    offset: int
    length: int
    shape: tuple[int, ...]
    fingerprint: bytes


class Spool:
    """A temporary file with no name, so no patient's pixels outlive even a killed job."""

    def __init__(self) -> None:
        self._lock = threading.Lock()

    @functools.cached_property
    def _file(self) -> IO[bytes]:
        file = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, file.close)
        return file

    def add(self, decoded: Decoded) -> _Entry:
        packed = zlib.compress(decoded.image.tobytes(), 1)
        try:
            with self._lock:
                offset = self._file.tell()
                self._file.write(packed)
                self._file.flush()
        except OSError as error:
            raise UserError(
                f"Cannot keep decoded frames in {tempfile.gettempdir()}: {error.strerror}. "
                "Set TMPDIR to a folder with more room."
            ) from error
        digest = hashlib.sha256(decoded.raw.tobytes()).digest()
        return _Entry(offset, len(packed), decoded.image.shape, digest)

    def read(self, entry: _Entry) -> np.ndarray:
        packed = os.pread(self._file.fileno(), entry.length, entry.offset)
        return np.frombuffer(zlib.decompress(packed), np.uint8).reshape(*entry.shape, 1)


class FrameFile:
    """Calls `decode` when the first frame is asked for."""

    def __init__(self, path: Path, decode: Callable[[], Iterable[Decoded]], spool: Spool) -> None:
        self.path, self.spool = path, spool
        self._decode = decode
        self._lock = threading.Lock()
        self._entries: dict[int, _Entry] | UserError | None = None

    def entry(self, frame: int) -> _Entry:
        with self._lock:
            if self._entries is None:
                try:
                    self._entries = {each.frame: self.spool.add(each) for each in self._decode()}
                except UserError as fault:
                    self._entries = fault
        if isinstance(self._entries, UserError):
            raise UserError(str(self._entries))
        return self._entries[frame]


@dataclasses.dataclass(frozen=True)
class Frame:
    file: FrameFile
    index: int

    def __str__(self) -> str:
        return f"{self.file.path} (frame {self.index})"

    @property
    def place(self) -> str:
        return os.path.realpath(self.file.path)

    def read(self) -> np.ndarray:
        return self.file.spool.read(self.file.entry(self.index))

    def fingerprint(self) -> bytes:
        return self.file.entry(self.index).fingerprint
