"""Finds the scans below a folder."""

import dataclasses
import logging
import os
import re
from collections.abc import Callable, Iterable
from pathlib import Path

from tomo_jax.data.pixels.frames import Spool
from tomo_jax.data.pixels.images import ImageFile
from tomo_jax.data.pixels.volumes import Volume
from tomo_jax.data.reading import Reading
from tomo_jax.data.records import Record
from tomo_jax.errors import UserError, listing

OVERLAY_MARKER = ".tomo_jax_overlays"
"""Marks a folder of drawn boxes, which must never be taken for scans: they may show labels."""
_IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg")
_UNREAD_SUFFIXES = (".bmp", ".tif", ".tiff", ".dcm", ".mp4", ".avi", ".webp")
_MASK_WORD = r"labels?(?:tr|ts)?|masks?|segs?|segmentations?|gth?|manual|annotations?"
_NIFTI = re.compile(
    rf"(?is)(?P<stem>.*?)(?:(?:^|[/_.-])(?:(?P<scan>image)|(?P<mask>{_MASK_WORD})))?\.nii(\.gz)?"
)
_IN_MASK_FOLDER = re.compile(rf"(?i)(^|/)({_MASK_WORD})/")
_HAS_MASK_WORD = re.compile(rf"(?i)(?<![a-z])({_MASK_WORD})(?![a-z])[^/]*$")
log = logging.getLogger(__name__)


def find_images(
    path: Path, reading: Reading, on_fault: Callable[[UserError], None] | None = None
) -> list[Record]:
    """Unlabelled records, in a stable order, for one file or all scans below a folder.

    With `on_fault`, which gets the errors of unreadable headers, the records are for prediction.
    Without, they are for training: errors are raised, and so is one for a mask of another name.
    """
    if not path.exists():
        raise UserError(f"No such file or folder: {path}")
    folder, names = (path.parent, [path.name]) if path.is_file() else (path, _scans_in(path))
    records, spool = [], Spool()
    for name in names:
        if not (nifti := _NIFTI.fullmatch(name)):
            records.append(Record(name, ImageFile(folder / name)))
            continue
        try:
            volume = Volume.open(folder / name, reading)
            volume = dataclasses.replace(volume, may_be_mask=not (on_fault or nifti["scan"]))
            records += volume.records(name, case_of(name), volume.spread(reading.max_frames), spool)
        except UserError as fault:
            if not on_fault:
                raise
            on_fault(fault)
    return records


def _scans_in(folder: Path) -> list[str]:
    files = list_files(folder)
    names = [name for name in files if is_image(name) or is_volume(name)]
    report_likely_masks(folder, files)
    if not names:
        raise UserError(f"{folder} holds no PNG, JPEG or NIfTI image.")
    if others := [name for name in files if name.lower().endswith(_UNREAD_SUFFIXES)]:
        log.warning(
            "Only PNG, JPEG and NIfTI are read. Passed over in %s: %s.", folder, listing(others, 3)
        )
    return names


def is_image(name: str) -> bool:
    return name.lower().endswith(_IMAGE_SUFFIXES)


def is_volume(name: str) -> bool:
    """Whether a NIfTI file is a scan. A mask that passed for one would leak its labels."""
    match = _NIFTI.fullmatch(name)
    if not match or _IN_MASK_FOLDER.search(name):
        return False
    return bool(match["scan"]) or not _HAS_MASK_WORD.search(name)


def report_likely_masks(folder: Path, names: Iterable[str]) -> None:
    """Warns of the NIfTI files that are used neither as scans nor as their masks."""
    if unused := [n for n in names if _NIFTI.fullmatch(n) and not (is_volume(n) or is_mask(n))]:
        log.warning(
            "Passed over %d files in %s whose names or folders suggest masks: %s.",
            *(len(unused), folder, listing(unused, 3)),
        )


def is_mask(name: str) -> bool:
    """Whether a NIfTI file is named as the mask of the scan beside it."""
    match = _NIFTI.fullmatch(name)
    return bool(match and match["mask"])


def case_of(name: str) -> str:
    """What a NIfTI scan's name shares with its mask's."""
    return _NIFTI.sub(r"\g<stem>", name, count=1)


def list_files(root: Path, skip: str = "") -> list[str]:
    """The sorted relative paths below a folder, less hidden files and our own overlays.

    `skip` names one of the root's own folders to leave out.
    """
    names: list[str] = []
    entered = set()
    for folder, folders, files in os.walk(root, onerror=_raise, followlinks=True):
        # A folder is entered once, however many links lead to it.
        if (here := Path(folder).resolve()) in entered or OVERLAY_MARKER in files:
            folders.clear()
            continue
        entered.add(here)
        prefix = "".join(f"{part}/" for part in Path(folder).relative_to(root).parts)
        folders[:] = sorted(name for name in folders if _is_data(name) and prefix + name != skip)
        names += [prefix + name for name in files if _is_data(name)]
    return sorted(names)


def _is_data(name: str) -> bool:
    return not name.startswith(".") and name != "__MACOSX"


def _raise(error: OSError) -> None:
    raise error
