"""A file or DICOM series of any format, and its images as records."""

import dataclasses
import functools
from collections.abc import Iterator, Sequence

from tomo_jax.data.pixels.frames import Frame, FrameFile, Frames, Spool, UnspooledFrame, each_frame
from tomo_jax.data.pixels.images import ImageFile
from tomo_jax.data.pixels.volumes import Volume
from tomo_jax.data.records import Pixels, Record, evenly_spaced, staggered

LOOP_FRAMES = 32
"""The frames of one loop that are learnt from, unless `data.max_frames` says otherwise."""


@dataclasses.dataclass(frozen=True, slots=True)
class Scan:
    name: str
    source: Frames | ImageFile
    patient: str | None = None
    slice_names: tuple[str, ...] = ()
    """In a DICOM series, each slice's own file. They share a folder."""

    def __len__(self) -> int:
        return 1 if isinstance(self.source, ImageFile) else len(self.source)

    def stored_size(self, frame: int) -> tuple[int, ...]:
        """The height and width that label files refer to."""
        if isinstance(self.source, ImageFile):
            return self.source.size()
        if plane := self.source.plane:
            return plane.stored_size
        return self._only(frame).read().shape[:2]

    def spread(self, most: int | None) -> list[int]:
        """At most `most` frames, evenly spaced. One long loop must not outweigh other patients."""
        if isinstance(self.source, ImageFile) or not self.source.is_loop:
            return evenly_spaced(range(len(self)), most or len(self))
        return staggered(range(len(self)), most or LOOP_FRAMES)

    def records(self, frames: Sequence[int], spool: Spool) -> list[Record]:
        """Unlabelled records that can be read in any order, and again."""
        source = self.source
        if isinstance(source, ImageFile) or not self._is_numbered:
            return [self._record(frame, self._only(frame)) for frame in frames]
        file, names = FrameFile(source.path, source.decode, frames, spool), self.slice_names
        own_files = [source.path.with_name(name.rpartition("/")[2]) for name in names]
        return [self._record(i, Frame(file, i, own_files[i] if names else None)) for i in frames]

    def stream(self) -> Iterator[Record]:
        """Every image, with none kept after it has been handed over."""
        source = self.source
        if isinstance(source, ImageFile) or not self._is_numbered:
            yield self._record(0, self._only(0))
            return
        for frame, result in enumerate(each_frame(source.decode, range(len(source)))):
            decoded = functools.partial(lambda result: result, result)
            yield self._record(frame, UnspooledFrame(source.path, decoded))

    @property
    def _is_numbered(self) -> bool:
        return len(self) > 1 or isinstance(self.source, Volume)

    def _only(self, frame: int) -> Pixels:
        source = self.source
        if isinstance(source, ImageFile):
            return source
        return UnspooledFrame(source.path, lambda: next(each_frame(source.decode, [frame])))

    def _record(self, frame: int, pixels: Pixels) -> Record:
        source, names = self.source, self.slice_names
        if isinstance(source, ImageFile):
            return Record(self.name, pixels, patient=self.patient)
        return Record(
            names[frame] if names else self.name,
            pixels,
            patient=self.patient,
            frame=frame if self._is_numbered and not names else None,
            plane=source.plane,
            in_loop=source.is_loop,
        )
