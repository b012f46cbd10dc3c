"""Sorts the DICOM files of one folder into volumes, stills and loops."""

import collections
import re
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from tomo_jax.data.pixels.dicom import DicomFile, Header, read_frames
from tomo_jax.data.pixels.frames import Frames, reporting_failure
from tomo_jax.data.pixels.grids import Grid, Voxels, checked_shape
from tomo_jax.data.pixels.volumes import Volume
from tomo_jax.data.reading import Reading
from tomo_jax.errors import UserError


def is_chosen(header: Header, reading: Reading) -> bool:
    """By `data.modality` and `data.series`."""
    modalities = reading.modality.upper().replace(",", " ").split()
    uid, number, description = header.series
    return (not modalities or header.modality.upper() in modalities) and bool(
        re.fullmatch(reading.series, uid)
        or re.fullmatch(reading.series, number)
        or (not reading.series.isdecimal() and re.search(reading.series, description, re.I))
    )


def in_series(headers: Iterable[Header]) -> Iterator[list[Header]]:
    """The slices of each volume in their order in space, and every other file alone."""
    stacks: dict[object, list[Header]] = collections.defaultdict(list)
    for header in headers:
        if header.ends is None or header.frames > 1:
            yield [header]
        else:
            # Adding zero turns −0 into 0.
            stacks[header.series[0], header.size, (header.steps.round(2) + 0).tobytes()] += [header]
    for stack in stacks.values():
        normal = np.cross(*stack[0].steps)
        yield sorted(stack, key=lambda h: (_ends(h)[0] @ normal, h.instance, h.path))


def is_volume(series: Sequence[Header]) -> bool:
    first = series[0]
    return len(series) > 1 or (first.ends is not None and bool(np.ptp(first.ends, axis=0).any()))


def open_series(series: Sequence[Header], reading: Reading) -> Frames:
    first = series[0]
    if not is_volume(series):
        return DicomFile(first, reading)
    count, normal = sum(header.frames for header in series), np.cross(*first.steps)
    through = (_ends(series[-1])[1] - _ends(first)[0]) / (count - 1)
    steps = np.vstack([first.steps, through if abs(through @ normal) > 0 else normal])
    with reporting_failure(first.path, "a DICOM series", ValueError):
        shape = checked_shape((*first.size[::-1], count))
    windowed = reading.window == "header"
    repeats = 2 * len({_ends(header)[0].round(2).tobytes() for header in series}) <= len(series)
    grid = Grid(shape, steps, lambda: _read(series, windowed), repeats_places=repeats)
    return Volume.open(first.path, reading, grid)


def _read(series: Sequence[Header], windowed: bool) -> Voxels:
    slices, damaged = [], {}
    for index, header in enumerate(series):
        try:
            slices += [*read_frames(header.path, range(header.frames), windowed)]
        except UserError as fault:
            if header.frames > 1:
                raise
            damaged[index] = UserError(str(fault))
            slices.append(np.zeros(header.size, np.uint8))
    return Voxels(np.stack(slices).T, damaged)


def _ends(header: Header) -> np.ndarray:
    assert header.ends is not None
    return header.ends
