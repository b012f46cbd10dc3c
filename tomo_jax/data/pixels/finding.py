"""Finds the scans below a folder, and opens each with its format's reader."""

import collections
import dataclasses
import itertools
import logging
import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from tomo_jax.data.pixels import naming
from tomo_jax.data.pixels.frames import Spool
from tomo_jax.data.pixels.images import ImageFile, Pages
from tomo_jax.data.pixels.scans import Scan
from tomo_jax.data.pixels.sorting import sort_files
from tomo_jax.data.pixels.videos import Video
from tomo_jax.data.pixels.volumes import Volume
from tomo_jax.data.reading import Reading
from tomo_jax.data.records import Record
from tomo_jax.data.threads import successes
from tomo_jax.errors import Faults, UserError, listing

OVERLAY_MARKER = ".tomo_jax_overlays"
"""Marks a folder of drawn boxes, which must never be taken for scans: they may show labels."""
FORMATS = "PNG, JPEG, BMP, TIFF, DICOM, NIfTI, NRRD, MetaImage, MP4 or AVI"
log = logging.getLogger(__name__)


def find_images(path: Path, reading: Reading) -> list[Record]:
    """Unlabelled records to train on, in a stable order, from a file or all below a folder."""
    faults, spool = Faults(), Spool()
    records = []
    for scan in find_scans(path, reading, faults):
        if isinstance(scan.source, Volume) and naming.suffix_of(scan.name) in naming.VOLUMES:
            doubted = not naming.is_called_image(scan.name)
            source = dataclasses.replace(scan.source, may_be_mask=doubted)
            scan = dataclasses.replace(scan, source=source)
        records += scan.records(scan.spread(reading.max_frames), spool)
    return faults.or_result(records)


def find_scans(path: Path, reading: Reading, faults: Faults) -> list[Scan]:
    """One file, or all below a folder but the masks. Unreadable headers add to `faults`."""
    if not path.exists():
        raise UserError(f"No such file or folder: {path}")
    if path.is_file():
        folder, names = path.parent, [path.name]
    else:
        folder, (names, masks, _) = path, sort_files(path, list_files(path)).reported(path)
        if masks:
            log.info(
                "%d files in %s are masks, and no scans: %s.", len(masks), path, listing(masks, 2)
            )
    known = len(faults.messages)
    scans = open_scans(folder, names, reading, faults)
    if not scans and len(faults.messages) == known:
        chosen = " that data.modality and data.series choose" * bool(
            reading.modality + reading.series
        )
        raise UserError(f"{path} holds no {FORMATS} image{chosen}.")
    return scans


def holds_volumes(root: Path, reading: Reading) -> bool:
    names = sort_files(root, list_files(root)).scans
    if any(naming.suffix_of(name) in naming.VOLUMES for name in names):
        return True
    dicom = (n for n in names if naming.suffix_of(n) in ("", *naming.DICOM) and is_dicom(root / n))
    folders = itertools.groupby(dicom, lambda name: name.rpartition("/")[0])
    scans = (
        _open_dicom(root, [*own], reading, Faults(), collections.Counter()) for _, own in folders
    )
    return any(isinstance(scan.source, Volume) for each in scans for scan in each)


def open_scans(root: Path, names: Iterable[str], reading: Reading, faults: Faults) -> list[Scan]:
    """Sorted by name. Files that hold no image are passed over."""
    scans, with_headers, perhaps_dicom = [], [], []
    for name in names:
        suffix = naming.suffix_of(name)
        if suffix in (".tif", ".tiff", *naming.VOLUMES, *naming.VIDEOS):
            with_headers.append(name)
        elif suffix in naming.IMAGES:
            scans.append(Scan(name, ImageFile(root / name)))
        else:
            perhaps_dicom.append(name)
    scans += successes(lambda name: _open(root, name, reading), with_headers, "Opening", faults)
    if dicom := [name for name in perhaps_dicom if is_dicom(root / name)]:
        passed_over = collections.Counter[str]()
        scans += _open_dicom(root, dicom, reading, faults, passed_over)
        for reason, count in passed_over.items():
            log.info("Passed over %d DICOM files %s in %s.", count, reason, root)
    return sorted(scans, key=lambda scan: scan.name)


def _open(root: Path, name: str, reading: Reading) -> Scan:
    path, suffix = root / name, naming.suffix_of(name)
    if suffix in naming.VOLUMES:
        return Scan(name, Volume.open(path, reading), naming.case_of(name))
    source = Video.open(path) if suffix in naming.VIDEOS else Pages.open(path)
    if isinstance(source, Pages) and len(source) == 1:
        return Scan(name, ImageFile(path))
    return Scan(name, source, naming.case_of(name))


def is_dicom(path: Path) -> bool:
    if naming.suffix_of(path.name) in naming.DICOM:
        return True
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(132)[128:] == b"DICM"


def _open_dicom(
    root: Path,
    names: Sequence[str],
    reading: Reading,
    faults: Faults,
    passed_over: collections.Counter[str],
) -> Iterator[Scan]:
    # Imported only now, since pydicom takes a quarter of a second to load.
    from tomo_jax.data.pixels import dicom, dicom_series

    name_of = {root / name: name for name in names}
    by_folder = collections.defaultdict(list)
    for header in successes(dicom.read_header, list(name_of), "Opening", faults, workers=0):
        if not header:
            passed_over["that are not images"] += 1
        elif not dicom_series.is_chosen(header, reading):
            passed_over["of another modality or series"] += 1
        else:
            by_folder[header.path.parent].append(header)
    for series in itertools.chain(*map(dicom_series.in_series, by_folder.values())):
        if source := faults.attempt(dicom_series.open_series, series, reading):
            files = tuple(name_of[header.path] for header in series)
            as_acquired = len(series) > 1 and isinstance(source, Volume) and source.axis == 2
            patient = series[0].patient or (files[0] if len(source) > 1 else None)
            yield Scan(files[0], source, patient, files if as_acquired else ())


def list_files(root: Path, deep: bool = True) -> list[str]:
    """The sorted relative paths below a folder, less hidden files and our own overlays."""
    names: list[str] = []
    entered = set()
    for folder, folders, files in os.walk(root, onerror=_raise, followlinks=True):
        # A folder is entered once, however many links lead to it.
        if (here := Path(folder).resolve()) in entered or OVERLAY_MARKER in files:
            folders.clear()
            continue
        entered.add(here)
        prefix = "".join(f"{part}/" for part in Path(folder).relative_to(root).parts)
        folders[:] = sorted(name for name in folders if deep and _is_data(name))
        names += [prefix + name for name in files if _is_data(name)]
    return sorted(names)


def _is_data(name: str) -> bool:
    return not name.startswith(".") and name != "__MACOSX"


def _raise(error: OSError) -> None:
    raise error
