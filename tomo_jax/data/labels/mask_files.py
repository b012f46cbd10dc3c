"""Labels scans from their masks, which are images or volumes."""

import collections
import dataclasses
import logging
import posixpath
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tomo_jax.data.labels.locating import Locator
from tomo_jax.data.labels.masks import MaskReader
from tomo_jax.data.pixels import naming
from tomo_jax.data.pixels.finding import open_scans
from tomo_jax.data.pixels.frames import Spool
from tomo_jax.data.pixels.grids import Grid, open_grid
from tomo_jax.data.pixels.images import decode_masks
from tomo_jax.data.pixels.scans import Scan
from tomo_jax.data.pixels.sorting import Sorted
from tomo_jax.data.pixels.volumes import Volume
from tomo_jax.data.reading import Reading
from tomo_jax.data.records import Labels, Record
from tomo_jax.data.threads import successes
from tomo_jax.errors import Faults, UserError, listing

_MOST_VALUES_IN_AN_IMAGE = 48  # Smoothed edges bring many more.
_SERIES_FOLDER = re.compile(r"(?i)(^|/)(dicoms?|images?|scans?)$")
log = logging.getLogger(__name__)

_Aliases = dict[str, list[tuple[str, int | None]]]


class Case(NamedTuple):
    scan: Scan
    mask: Path | None
    slice_masks: dict[int, Path] = {}  # noqa: RUF012
    """The slices of a DICOM series may have a mask each instead."""

    @property
    def volume(self) -> Volume:
        assert isinstance(self.scan.source, Volume)
        return self.scan.source

    @property
    def patient(self) -> str:
        return self.scan.patient or self.scan.name

    def changed(self, **fields: object) -> "Case":
        """With other fields of its scan."""
        return self._replace(scan=dataclasses.replace(self.scan, **fields))  # type: ignore[arg-type]

    def unlabelled(self, reading: Reading, spool: Spool) -> list[Record]:
        return self.scan.records(self.scan.spread(reading.max_frames), spool)


def find_cases(root: Path, files: Sorted, reading: Reading) -> list[Case]:
    """The scans below `root`, each with the mask that is named like it."""
    faults, alone = Faults(), []
    scans = open_scans(root, files.scans, reading, faults)
    beside, elsewhere = _aliases(scans)
    locator = Locator(root, elsewhere)
    masks: dict[str, dict[int | None, Path]] = {scan.name: {} for scan in scans}
    for name in files.masks:
        folder, key = posixpath.dirname(name), naming.key_of(name)
        owners = beside.get(naming.case_of(name)) or (None if key else beside.get(f"{folder}/"))
        if not owners:
            alias = faults.attempt(locator.named_like, key, name)
            owners = elsewhere[alias] if alias else []
        if len(owners) > 1:
            faults.add(f"{root / name} could be the mask of {owners[0][0]} or {owners[1][0]}.")
        elif not owners:
            alone.append(root / name)
        elif (other := masks[owners[0][0]].setdefault(owners[0][1], root / name)) != root / name:
            faults.add(f"{other} and {root / name} are masks of one scan. Keep one of them.")
    if alone:
        log.warning("Passed over masks that have no scan of the same name: %s.", listing(alone, 3))

    def case_of(scan: Scan) -> Case:
        by_slice = {i: mask for i, mask in masks[scan.name].items() if i is not None}
        return Case(scan, masks[scan.name].get(None), by_slice)

    return faults.or_result([*map(case_of, scans)])


def _aliases(scans: Sequence[Scan]) -> tuple[_Aliases, _Aliases]:
    """What masks may call each scan and slice: those beside it, and those in other folders."""
    beside: _Aliases = collections.defaultdict(list)
    elsewhere: _Aliases = collections.defaultdict(list)
    for scan in scans:
        folder = posixpath.dirname(scan.name)
        whole = f"{_SERIES_FOLDER.sub('', folder)}.nii" if scan.slice_names else scan.name
        beside[f"{folder}/"].append((scan.name, None))
        for slice_, name in ((None, whole), *enumerate(scan.slice_names)):
            beside[naming.case_of(name)].append((scan.name, slice_))
            if not naming.suggests_mask(posixpath.basename(name)):
                alias = posixpath.join(posixpath.dirname(name), f"{naming.key_of(name)}.nii")
                elsewhere[alias].append((scan.name, slice_))
    return beside, elsewhere


def label_cases(cases: Sequence[Case], reading: Reading) -> tuple[list[Record], list[str]]:
    """The labelled images of the cases that have a mask, and the classes."""
    reader, faults = MaskReader.of(reading), Faults()
    masked = [case for case in cases if case.mask or case.slice_masks]
    if masked and (bare := [c.scan.source.path for c in cases if not (c.mask or c.slice_masks)]):
        log.warning("%d scans have no mask, and count as unlabelled: %s.", len(bare), listing(bare))

    def label(case: Case) -> tuple[Case, dict[int, Labels]]:
        try:
            return case, {i: reader(mask, str(file)) for i, mask, file in _masks(case)}
        except UserError as fault:
            fix = "Replace the mask, or move it away to leave its scan unlabelled."
            raise UserError(f"{str(fault).rstrip('.')}. {fix}") from fault

    labelled = [*successes(label, masked, "Reading masks", faults)]
    reader.report_unnamed_values()
    if reading.blank_masks is None:
        faults.attempt(_refuse_scattered_labels, labelled)

    records, blank, spool = [], [], Spool()
    for case, slices in labelled:
        frames = [i for i, x in slices.items() if x.names or reading.blank_masks != "unlabelled"]
        for i, record in zip(frames, case.scan.records(frames, spool), strict=True):
            boxes = record.plane.boxes_in_view(slices[i].boxes) if record.plane else slices[i].boxes
            records.append(dataclasses.replace(record, labels=Labels(boxes, slices[i].names)))
        if len(slices) > 1 and not any(labels.names for labels in slices.values()):
            blank.append(case.mask or case.scan.source.path)
    if blank:
        log.warning("%d masks show no structure at all: %s.", len(blank), listing(blank, 3))
    return faults.or_result((records, reader.classes))


def _masks(case: Case) -> Iterable[tuple[int, np.ndarray, Path]]:
    """Each masked frame's number, its [y, x] values as the scan stores them, and their file."""
    scan, source = case.scan, case.scan.source
    if (
        case.mask
        and naming.suffix_of(case.mask.name) in naming.VOLUMES
        and isinstance(source, Volume)
    ):
        return ((i, mask, case.mask) for i, mask in enumerate(source.slices(read_mask(case))))
    masks = []
    for first, file in {0: case.mask}.items() if case.mask else sorted(case.slice_masks.items()):
        if naming.suffix_of(file.name) in naming.VOLUMES:
            voxels = open_grid(file).read().values.T
            pages = list(voxels.reshape(-1, *voxels.shape[-2:]))
        else:
            pages = list(decode_masks(file))
        wanted = len(scan) if case.mask else 1, *scan.stored_size(first)
        if (found := (len(pages), *pages[0].shape)) != wanted:
            raise UserError(f"{file} is {list(found[::-1])}, but its scan is {list(wanted[::-1])}.")
        if len(np.unique(pages[0])) > _MOST_VALUES_IN_AN_IMAGE:
            raise UserError(f"{file} has too many values for a mask. Was it smoothed or resized?")
        masks += [(first + i, page, file) for i, page in enumerate(pages)]
    return masks


def read_mask(case: Case) -> np.ndarray:
    """A volume's mask, once it is known to lie on its scan's grid."""
    assert case.mask
    scan, mask = case.volume.grid, open_grid(case.mask)
    voxels, moves = mask.read().values, _moves(mask, scan)
    # A series has no order of its own, and converters differ in the one that they give it.
    if moves is not None and naming.suffix_of(case.scan.name) not in naming.VOLUMES:
        order = np.abs(moves).argmax(1).tolist()
        if sorted(order) == [0, 1, 2] and voxels.ndim == 3:
            backwards = tuple(np.flatnonzero(moves[range(3), order] < 0).tolist())
            voxels, moves = np.flip(voxels.transpose(order), backwards), np.abs(moves[:, order])
    if voxels.shape != scan.shape:
        raise UserError(f"{case.mask} is {list(mask.shape)}, but its scan is {list(scan.shape)}.")
    if moves is not None and (np.diag(moves) < 0.9).any():
        raise UserError(
            f"The headers of {case.mask} and its scan give different orientations, so its "
            "boxes would be misplaced."
        )
    return voxels


def _moves(mask: Grid, scan: Grid) -> np.ndarray | None:
    """The cosines from the scan's axes to the mask's, if both headers mean anything."""
    if scan.steps is None or mask.steps is None or mask.has_default_header:
        return None
    if not abs(np.linalg.det(mask.steps)) > 0:
        return None
    a, b = (x / np.linalg.norm(x, axis=1, keepdims=True) for x in (scan.steps, mask.steps))
    return a @ b.T


def _refuse_scattered_labels(labelled: Sequence[tuple[Case, dict[int, Labels]]]) -> None:
    """An organ fills many neighbouring slices. Otherwise only some frames may be labelled."""
    scattered, with_labels = [], 0
    for case, slices in labelled:
        if case.mask and (frames := [i for i, labels in slices.items() if labels.names]):
            with_labels += 1
            if 2 * len(frames) <= frames[-1] - frames[0] + 1 or 10 * len(frames) <= len(slices):
                scattered.append(case.mask)
    if 2 * len(scattered) > with_labels:
        raise UserError(
            f"Few or scattered slices have labels in {listing(scattered, 2)}. Set "
            "--config.data.blank_masks=unlabelled if the others were not labelled, or =empty if "
            "they show no structure."
        )
