"""Decodes MP4 and AVI files, with OpenCV's FFmpeg."""

import contextlib
import dataclasses
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, cast

import cv2

from tomo_jax.data.limits import require_small_frames
from tomo_jax.data.pixels.frames import Decoded, reporting_failure

_LEAST_SHARE_OF_STATED_FRAMES = 0.9

# FFmpeg would print a line for every damaged block; we name the file instead.
os.environ.setdefault("OPENCV_FFMPEG_LOGLEVEL", "-8")


@dataclasses.dataclass(frozen=True)
class Video:
    """The `Frames` of a video."""

    path: Path
    count: int
    plane = None
    is_loop = True

    @classmethod
    def open(cls, path: Path) -> "Video":
        """Runs through the file, since a header's count of frames is only an estimate."""
        with _capture(path) as capture:
            size = capture.get(cv2.CAP_PROP_FRAME_HEIGHT), capture.get(cv2.CAP_PROP_FRAME_WIDTH)
            require_small_frames(*size, stated := capture.get(cv2.CAP_PROP_FRAME_COUNT))
            count = 0
            while capture.grab():
                require_small_frames(*size, count := count + 1)
            if count < max(_LEAST_SHARE_OF_STATED_FRAMES * stated, 1):
                raise ValueError(f"it ends after {count} of its {stated:.0f} frames")
        return cls(path, count)

    def __len__(self) -> int:
        return self.count

    def decode(self, frames: Sequence[int]) -> Iterator[Decoded]:
        with _capture(self.path) as capture:
            for before, frame in zip([-1, *frames], frames, strict=False):
                for _ in range(frame - before - 1):  # Seeking is not exact in every codec.
                    capture.grab()
                found, pixels = capture.read()
                if not found:
                    raise ValueError(f"frame {frame} is damaged")
                image = cv2.cvtColor(pixels, cv2.COLOR_BGR2RGB)
                yield Decoded(image, image)


@contextlib.contextmanager
def _capture(path: Path) -> Iterator[cv2.VideoCapture]:
    # FFmpeg is handed the bytes and not the name, which it could take for a URL or a pattern.
    with (
        reporting_failure(path, "video", (ValueError, OSError, cv2.error)),
        path.open("rb") as file,
    ):
        capture = cv2.VideoCapture(cast(Any, file), cv2.CAP_FFMPEG, [])
        try:
            if not capture.isOpened():
                raise ValueError("it is damaged, or its codec is unknown")
            yield capture
        finally:
            capture.release()
