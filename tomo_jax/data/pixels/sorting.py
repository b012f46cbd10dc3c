"""Tells scans from masks. A mask that passed for a scan would leak its labels."""

import logging
import re
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tomo_jax.data.pixels import naming
from tomo_jax.data.pixels.images import ImageFile
from tomo_jax.errors import UserError, listing

_DRAWN_ON = re.compile(r"(?i)(visuali[sz]ation|segmentationobject)[^/]*/|_viz\.\w+$")
_WEAK_WORD = re.compile(r"(?i)manual|annotation")
_UNREAD_SUFFIXES = (".webp", ".gif", ".heic", ".jp2", ".mkv", ".wmv", ".mpg", ".hdr", ".zip")
_FLAT_VALUES, _FLAT_SHARE = 16, 0.9
log = logging.getLogger(__name__)


class Sorted(NamedTuple):
    scans: list[str]
    """With the files that only their content can show to be DICOM."""
    masks: list[str]
    unused: list[str]
    """They seem to show labels, but cannot serve as masks."""

    def reported(self, folder: Path) -> "Sorted":
        if self.unused:
            log.warning(
                "Passed over %d files in %s whose names or folders suggest masks: %s.",
                *(len(self.unused), folder, listing(self.unused, 3)),
            )
        if others := [name for name in self.scans if name.lower().endswith(_UNREAD_SUFFIXES)]:
            log.warning("Passed over files of other formats in %s: %s.", folder, listing(others, 3))
        return self


def sort_files(root: Path, names: Iterable[str]) -> Sorted:
    """By name; and by content for a picture whose name leaves a doubt."""
    files, doubtful = Sorted([], [], []), []
    for name in names:
        suffix = naming.suffix_of(name)
        if suffix in naming.VOLUMES and naming.suggests_mask(name):
            (files.masks if naming.mask_word(name) else files.unused).append(name)
        elif suffix in naming.IMAGES and _DRAWN_ON.search(name):
            files.unused.append(name)
        elif suffix in naming.IMAGES and naming.suggests_mask(name, anywhere=True):
            doubtful.append(name)
        elif suffix not in naming.LABELS:
            files.scans.append(name)
    keys = {naming.key_of(name) for name in files.scans} if doubtful else set()
    for name in doubtful:
        word = naming.mask_word(name)
        is_paired = word and not _WEAK_WORD.match(word) and naming.key_of(name) in keys
        if not (is_paired or _is_flat(root / name)):
            files.scans.append(name)  # Such as an image in a tool's `annotations` folder.
        else:
            (files.unused if ".jp" in naming.suffix_of(name) else files.masks).append(name)
    files.scans.sort()
    return files


def _is_flat(path: Path) -> bool:
    try:
        counts = np.bincount(ImageFile(path).read().sum(-1, dtype=int).ravel())
    except UserError:  # It is reported when it is read as a scan.
        return False
    return bool(np.sort(counts)[-_FLAT_VALUES:].sum() >= _FLAT_SHARE * counts.sum())
