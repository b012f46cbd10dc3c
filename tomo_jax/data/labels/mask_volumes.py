"""Labels the slices of volumes, or the frames of videos, from volumes of masks."""

import dataclasses
import logging
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tomo_jax.data.labels.masks import MaskReader
from tomo_jax.data.loading import all_or_faults
from tomo_jax.data.pixels.finding import case_of, is_mask, is_volume, report_likely_masks
from tomo_jax.data.pixels.frames import Spool
from tomo_jax.data.pixels.volumes import Volume
from tomo_jax.data.reading import Reading
from tomo_jax.data.records import Labels, Record
from tomo_jax.errors import UserError, listing

log = logging.getLogger(__name__)


class Case(NamedTuple):
    name: str
    patient: str
    volume: Volume
    mask: Path | None

    def unlabelled(self, reading: Reading, spool: Spool) -> list[Record]:
        frames = self.volume.spread(reading.max_frames)
        return self.volume.records(self.name, self.patient, frames, spool)


def find_cases(root: Path, names: Sequence[str], reading: Reading) -> list[Case]:
    """The scans among the files below `root`, each with the mask that is named like it."""
    report_likely_masks(root, names)
    masks: dict[str, Path] = {}
    for name in filter(is_mask, names):
        if (other := masks.setdefault(case_of(name), root / name)) != root / name:
            raise UserError(f"{other} and {root / name} are masks of one scan. Keep one of them.")
    scans = [(name, case_of(name)) for name in names if is_volume(name)]
    if alone := [masks[case] for case in sorted(masks.keys() - {case for _, case in scans})]:
        log.warning("Passed over masks that have no scan of the same name: %s.", listing(alone, 3))
    return [Case(n, case, Volume.open(root / n, reading), masks.get(case)) for n, case in scans]


def label_cases(cases: Sequence[Case], reading: Reading) -> tuple[list[Record], list[str]]:
    """The labelled slices of the cases that have a mask, and the classes."""
    reader, masked = MaskReader.of(reading), [case for case in cases if case.mask]
    if masked and (bare := [case.volume.path for case in cases if not case.mask]):
        log.warning("%d scans have no mask, and count as unlabelled: %s.", len(bare), listing(bare))

    def label(case: Case) -> list[Labels]:
        plane, masks = case.volume.plane, case.volume.slices(read_mask(case, reading))
        found = (reader(mask, str(case.mask)) for mask in masks)
        return [Labels(plane.boxes_in_view(boxes), names) for boxes, names in found]

    try:
        labelled = all_or_faults(label, masked, "Reading masks")
    except UserError as faults:
        fix = "Replace such a mask, or move it away to leave its scan unlabelled."
        raise UserError(f"{faults}\n{fix}") from faults
    reader.report_unnamed_values()
    if reading.blank_masks is None:
        _refuse_scattered_labels(masked, labelled)

    records, blank, spool = [], [], Spool()
    for case, slices in zip(masked, labelled, strict=True):
        frames = [i for i, x in enumerate(slices) if x.names or reading.blank_masks != "unlabelled"]
        bare_records = case.volume.records(case.name, case.patient, frames, spool)
        records += [
            dataclasses.replace(record, labels=slices[i])
            for i, record in zip(frames, bare_records, strict=True)
        ]
        if not any(labels.names for labels in slices):
            blank.append(case.mask)
    if blank:
        log.warning("%d masks show no structure at all: %s.", len(blank), listing(blank, 3))
    return records, reader.classes


def read_mask(case: Case, reading: Reading) -> np.ndarray:
    """The mask's voxels, once it is known to lie on its scan's grid."""
    assert case.mask
    scan = case.volume
    mask = Volume.open(case.mask, dataclasses.replace(reading, slice_axis=str(scan.axis)))
    if mask.shape != scan.shape:
        raise UserError(f"{mask.path} is {list(mask.shape)}, but its scan is {list(scan.shape)}.")
    # A mask saved from a plain array has the identity for its header, and its scan's grid.
    if scan.steps is not None and mask.steps is not None and (mask.steps != np.eye(3)).any():
        lengths = np.linalg.norm(mask.steps, axis=1) * np.linalg.norm(scan.steps, axis=1)
        if ((mask.steps * scan.steps).sum(1) < 0.9 * lengths).any():
            raise UserError(
                f"The headers of {mask.path} and its scan give different orientations, so its "
                "boxes would be misplaced."
            )
    return mask.voxels()


def _refuse_scattered_labels(cases: Sequence[Case], labelled: Sequence[list[Labels]]) -> None:
    """An organ fills many neighbouring slices. Otherwise only some frames may be labelled."""
    scattered, with_labels = [], 0
    for case, slices in zip(cases, labelled, strict=True):
        if frames := [i for i, labels in enumerate(slices) if labels.names]:
            with_labels += 1
            if 2 * len(frames) <= frames[-1] - frames[0] + 1 or 10 * len(frames) <= len(slices):
                scattered.append(case.mask)
    if 2 * len(scattered) > with_labels:
        raise UserError(
            f"Few or scattered slices have labels in {listing(scattered, 2)}. Set "
            "--config.data.blank_masks=unlabelled if the others were not labelled, or =empty if "
            "they show no structure."
        )
