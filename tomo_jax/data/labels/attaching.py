"""Joins the entries of label files to their scans, whatever the format of either."""

import collections
import functools
import posixpath
import re
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tomo_jax.data.labels.entries import Entry
from tomo_jax.data.labels.locating import Locator
from tomo_jax.data.pixels import naming
from tomo_jax.data.pixels.finding import list_files, open_scans
from tomo_jax.data.pixels.frames import Spool
from tomo_jax.data.pixels.scans import Scan
from tomo_jax.data.reading import Reading
from tomo_jax.data.records import Labels, Record
from tomo_jax.errors import Faults, UserError

_NUMBERED = re.compile(r"(?is)(.+?)[_.-](?:frame[_-]?)?(\d{1,9})")


class Located(NamedTuple):
    entry: Entry
    name: str | None
    """The image's file below the root; None for an embedded image."""


def locate(entry: Entry, locator: Locator, named_after_image: bool) -> Located:
    """Tools leave an old image name inside a file, so the file's own name counts for more."""
    label = _relative(entry.file, locator.root)
    stem = naming.without_suffix(entry.file.name) if named_after_image else ""
    name = locator.exactly(entry.image, label) if entry.image else None
    if stem and not (name and naming.without_suffix(posixpath.basename(name)) == stem):
        name = locator.loosely(stem, label) or name
    if not name and entry.image:
        name = locator.find(entry.image, label)
    if not name and (numbered := _NUMBERED.fullmatch(stem)):
        name = locator.named_like(naming.without_suffix(numbered[1]), label)
        if name and naming.suffix_of(name) not in (".png", ".jpg", ".jpeg", ".bmp"):
            return Located(entry._replace(frame=int(numbered[2])), name)
        name = None
    if not name and not entry.embedded:
        raise UserError(
            f"{entry.file} labels {entry.image or stem}, but there is no such image in "
            f"{locator.root}."
        )
    return Located(entry, name)


def attach(
    located: Sequence[Located], root: Path, reading: Reading, faults: Faults
) -> list[Record | None]:
    """Each entry's record. None if it has a fault, or is of a series that was not chosen."""
    names = dict.fromkeys(name for _, name in located if name)
    places: dict[str, tuple[Scan, int | None]] = {}
    for scan in open_scans(root, _with_whole_series(names, root), reading, faults):
        places |= {name: (scan, i) for i, name in enumerate(scan.slice_names)}
        places.setdefault(scan.name, (scan, None))

    records: list[Record | None] = [None] * len(located)
    wanted: dict[str, dict[int, int]] = collections.defaultdict(dict)
    for index, (entry, name) in enumerate(located):
        if name is None and entry.embedded:
            records[index] = Record(_relative(entry.file, root), entry.embedded, entry.labels)
        elif name in places:
            scan, slice_ = places[name]
            if (frame := faults.attempt(_frame, entry, scan, slice_)) is not None:
                wanted[scan.name][index] = frame
        elif not (reading.modality or reading.series or faults.messages):
            faults.add(
                f"{entry.file} labels {root / str(name)}, which holds no image, or is a slice of a "
                "series that data.slice_axis cuts another way."
            )
    spool = Spool()
    for name, frames in wanted.items():
        scan = places[name][0]
        size = functools.partial(scan.stored_size, 0)
        size_once = functools.cache(size) if len(frames) > 1 else size
        for index, bare in zip(frames, scan.records([*frames.values()], spool), strict=True):
            records[index] = faults.attempt(_labelled, bare, located[index].entry, size_once)
    return records


def _with_whole_series(names: Iterable[str], root: Path) -> list[str]:
    """A labelled DICOM slice is read with its neighbours, as it will be in prediction."""
    dicom = "", *naming.DICOM
    folders = {posixpath.dirname(name) for name in names if naming.suffix_of(name) in dicom}
    beside = (
        posixpath.join(folder, name)
        for folder in sorted(folders)
        for name in list_files(root / folder, deep=False)
        if naming.suffix_of(name) in dicom
    )
    return list(dict.fromkeys([*names, *beside]))


def _frame(entry: Entry, scan: Scan, slice_: int | None) -> int:
    if slice_ is not None or len(scan) == 1:
        return slice_ or 0
    if entry.frame is None or not 0 <= entry.frame < len(scan):
        given = "no frame" if entry.frame is None else f"frame {entry.frame}"
        raise UserError(
            f"{entry.file} names {given} of {scan.source.path}, which has frames 0 to "
            f"{len(scan) - 1}. Give a `frame`, or end the label file's name in _FRAME."
        )
    return entry.frame


def _labelled(record: Record, entry: Entry, size: Callable[[], tuple[int, ...]]) -> Record:
    boxes, names = entry.labels
    if entry.in_shares and names:
        boxes = boxes * np.array(size()[::-1] * 2, np.float32)
    return Record(
        record.name,
        record.pixels,
        Labels(record.plane.boxes_in_view(boxes) if record.plane else boxes, names),
        entry.stated_size,
        entry.patient or record.patient,
        record.frame,
        record.plane,
        record.in_loop,
    )


@functools.lru_cache(maxsize=1)
def _relative(file: Path, root: Path) -> str:
    return file.relative_to(root).as_posix()
