"""Files of many images, or that are costly to decode, and the spool that keeps their frames."""

import contextlib
import dataclasses
import functools
import hashlib
import itertools
import os
import tempfile
import threading
import weakref
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import IO, Any, NamedTuple, Protocol

import numpy as np

from tomo_jax.data.pixels.planes import Plane
from tomo_jax.errors import UserError


class Decoded(NamedTuple):
    image: np.ndarray
    """uint8 [height, width], or with 1 or 3 channels."""
    raw: np.ndarray
    """The values behind it, which unlike the image are the same on every processor."""


Decode = Callable[[Sequence[int]], Iterable[Decoded | UserError]]


class Frames(Protocol):
    """The images of one file, or of one DICOM series. Opening it decodes none."""

    @property
    def path(self) -> Path: ...

    @property
    def plane(self) -> Plane | None:
        """How the images differ from the stored pixels, if they do."""

    @property
    def is_loop(self) -> bool:
        """Whether the frames show one place over time."""

    def __len__(self) -> int: ...

    def decode(self, frames: Sequence[int]) -> Iterable[Decoded | UserError]:
        """The given frames, in rising order. An error that is yielded spares the later ones."""


@contextlib.contextmanager
def reporting_failure(name: object, kind: str, errors: Any) -> Iterator[None]:
    """Turns a library's errors into one line that names the file."""
    try:
        yield
    except UserError:
        raise
    except errors as error:
        reason = " ".join(str(getattr(error, "strerror", None) or error).split())
        raise UserError(f"Cannot read {name} as {kind}: {reason:.300}") from error


def each_frame(decode: Decode, frames: Sequence[int]) -> Iterator[Decoded | UserError]:
    """One result for each frame, whatever goes wrong."""
    done = 0
    try:
        for result in decode(frames):
            done += 1
            yield result
    except UserError as fault:
        # A copy has no traceback, which would keep a whole volume in memory.
        yield from itertools.repeat(UserError(str(fault)), len(frames) - done)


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
        return _Entry(offset, len(packed), np.atleast_3d(decoded.image).shape, digest)

    def read(self, entry: _Entry) -> np.ndarray:
        packed = os.pread(self._file.fileno(), entry.length, entry.offset)
        return np.frombuffer(zlib.decompress(packed), np.uint8).reshape(entry.shape)


class FrameFile:
    """Decodes all of `frames`, once, when the first is asked for."""

    def __init__(self, path: Path, decode: Decode, frames: Iterable[int], spool: Spool) -> None:
        self.path, self.spool = path, spool
        self._decode, self._frames = decode, sorted(set(frames))
        self._lock = threading.Lock()
        self._entries: dict[int, _Entry | UserError] = {}

    def entry(self, frame: int) -> _Entry:
        with self._lock:
            if not self._entries:
                results = zip(self._frames, each_frame(self._decode, self._frames), strict=True)
                self._entries = {
                    i: self.spool.add(x) if isinstance(x, Decoded) else x for i, x in results
                }
        if isinstance(entry := self._entries[frame], UserError):
            raise UserError(str(entry))
        return entry


@dataclasses.dataclass(frozen=True)
class Frame:
    file: FrameFile
    index: int
    own_file: Path | None = None
    """A slice of a DICOM series has one."""

    def __str__(self) -> str:
        return str(self.own_file or f"{self.file.path} (frame {self.index})")

    @property
    def place(self) -> str:
        return os.path.realpath(self.file.path)

    def read(self) -> np.ndarray:
        return self.file.spool.read(self.file.entry(self.index))

    def fingerprint(self) -> bytes:
        return self.file.entry(self.index).fingerprint


@dataclasses.dataclass(frozen=True)
class UnspooledFrame:
    """The only image of a file, decoded on demand; or one that is passing by, decoded already."""

    path: Path
    decoded: Callable[[], Decoded | UserError]

    def __str__(self) -> str:
        return str(self.path)

    @property
    def place(self) -> str:
        return os.path.realpath(self.path)

    def read(self) -> np.ndarray:
        if isinstance(result := self.decoded(), UserError):
            raise UserError(str(result))
        return np.atleast_3d(result.image)

    def fingerprint(self) -> bytes:
        return hashlib.sha256(self.path.read_bytes()).digest()
