"""MM-WHS as PnP-AdaNet (Dou et al., 2019) released it: one tfrecord a slice, and test volumes."""

import dataclasses
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from tomo_jax.data.datasets.domain import Domain
from tomo_jax.data.labels.mask_files import Case, label_cases
from tomo_jax.data.labels.masks import MaskReader
from tomo_jax.data.pixels.frames import Decoded, Frame, FrameFile, Spool
from tomo_jax.data.pixels.grey import to_grey
from tomo_jax.data.pixels.scans import Scan
from tomo_jax.data.pixels.volumes import PNP_WINDOWS, Volume
from tomo_jax.data.reading import Reading
from tomo_jax.data.records import Record
from tomo_jax.data.threads import all_or_faults
from tomo_jax.errors import UserError

_SHAPE = (256, 256, 3)
_NOTES = (
    "PnP-AdaNet cut every volume round the heart with its labels, the target's included.",
    "The release's four MR test cases are probably its MR validation cases too.",
)


def read(root: Path, names: Sequence[str], modality: str, reading: Reading) -> Domain | None:
    """One modality, from the files below `root`. None if they hold no record of it."""
    masks, spool = MaskReader.of(reading), Spool()

    def slices_of(split: str) -> list[Record]:
        pattern = re.compile(rf"(?i)(^|/){modality}_{split}_tfs/[^/]+\.tfrecords$")
        files = [root / name for name in names if pattern.search(name)]
        return [Record(file.name, _pixels(file, modality, spool)) for file in files]

    def label(record: Record) -> Record:
        file = record.pixels.place
        return dataclasses.replace(record, labels=masks(_middle(Path(file), "label_vol"), file))

    unlabelled = {split: slices_of(split) for split in ("train", "val")}
    if not unlabelled["train"]:
        return None
    splits = {s: all_or_faults(label, slices, "Reading masks") for s, slices in unlabelled.items()}
    if reading.blank_masks == "unlabelled":
        splits = {split: [r for r in set_ if r.class_names] for split, set_ in splits.items()}
    masks.report_unnamed_values()
    splits["test"], _ = label_cases(_test_cases(root, names, modality, reading), reading)
    return Domain(
        origin=f"{root} ({modality})",
        splits={split: records for split, records in splits.items() if records},
        classes={"train": masks.classes},
        expected="PnP-AdaNet's release",
        find_unlabelled=lambda: unlabelled["train"],
        notes=_NOTES,
    )


def _pixels(path: Path, modality: str, spool: Spool) -> Frame:
    def decode(_: Sequence[int]) -> list[Decoded]:
        values = _middle(path, "data_vol")
        return [Decoded(to_grey(values, PNP_WINDOWS[modality]), values)]

    return Frame(FrameFile(path, decode, [0], spool), 0)


def _middle(path: Path, key: str) -> np.ndarray:
    """The slice itself; the other two channels are its neighbours."""
    # Imported only now, since TFDS takes most of a second to load.
    from tomo_jax.data.tfds.examples import read_bytes_feature

    stored = read_bytes_feature(path, key)
    if len(stored) != 4 * np.prod(_SHAPE):
        raise UserError(f"{path}: {key} has {len(stored)} bytes, and not float32 {list(_SHAPE)}.")
    return np.frombuffer(stored, "<f4").reshape(_SHAPE)[..., 1]


def _test_cases(root: Path, names: Sequence[str], modality: str, reading: Reading) -> list[Case]:
    pattern = re.compile(rf"(?i)(?:.*/)?(image|gth)_{modality}_(\d+)\.nii(\.gz)?")
    files = {(m[1].lower(), m[2]): m[0] for m in map(pattern.fullmatch, names) if m}
    masks = {id_: root / name for (kind, id_), name in files.items() if kind == "gth"}
    return [
        Case(Scan(name, Volume.open(root / name, reading), id_), masks.get(id_))
        for (kind, id_), name in files.items()
        if kind == "image"
    ]
