"""MM-WHS (Zhuang et al., 2019): whole-heart CT and MR, raw or as PnP-AdaNet prepared it."""

import dataclasses
import re
from pathlib import Path

import numpy as np

from tomo_jax.data.datasets import pnp_release
from tomo_jax.data.datasets.distribution import Distribution
from tomo_jax.data.datasets.domain import Domain
from tomo_jax.data.datasets.splits import by_split, split_patients
from tomo_jax.data.labels.mask_files import Case, find_cases, label_cases, read_mask
from tomo_jax.data.pixels.finding import list_files
from tomo_jax.data.pixels.frames import Spool
from tomo_jax.data.pixels.sorting import sort_files
from tomo_jax.data.reading import Reading
from tomo_jax.data.records import Record
from tomo_jax.errors import UserError

_TESTED = {"ct": ("1003", "1008", "1014", "1019"), "mr": ("1007", "1009", "1018", "1019")}
_CROP_MARGIN = 0.1
_SPLIT_NOTE = "MM-WHS was split by volume, with PnP-AdaNet's test cases where they are present."
_WHOLE_NOTE = "Slices are whole, where the paper's were cut round the heart."
_CROP_NOTE = (
    "Every volume was cut round the heart with its labels, the target's included, so target "
    "labels shaped the images that were adapted on and scored."
)


def _read(root: Path, modality: str, reading: Reading) -> Domain | None:
    names = list_files(root)
    if prepared := pnp_release.read(root, names, modality, reading):
        return prepared
    raw = re.compile(rf"(?i)(?:.*/)?{modality}_train_(\d+)_(image|label)\.nii(\.gz)?")
    found = find_cases(root, sort_files(root, filter(raw.fullmatch, names)), reading)
    cases = [case.changed(patient=raw.sub(r"\1", case.scan.name)) for case in found]
    if not cases:
        return None
    if reading.crop_to_heart:
        cases = [_cropped(case) for case in cases]
    split_of = split_patients((case.patient for case in cases), _TESTED[modality])
    records, classes = label_cases(cases, reading)

    def find_unlabelled() -> list[Record]:
        spool, trained_on = Spool(), (c for c in cases if split_of[c.patient] == "train")
        return [record for case in trained_on for record in case.unlabelled(reading, spool)]

    return Domain(
        origin=f"{root} ({modality})",
        splits=by_split(records, split_of),
        classes={"train": classes},
        expected=f"{modality}_train_10NN_label.nii.gz beside each image",
        find_unlabelled=find_unlabelled,
        notes=(_SPLIT_NOTE, _CROP_NOTE if reading.crop_to_heart else _WHOLE_NOTE),
    )


def _cropped(case: Case) -> Case:
    heart = read_mask(case) != 0 if case.mask else np.zeros(0, bool)
    if not heart.any():
        raise UserError(f"data.crop_to_heart needs a mask that shows the heart: {case.volume.path}")
    crop = []
    for others in ((1, 2), (0, 2), (0, 1)):
        first, last = np.flatnonzero(heart.any(others))[[0, -1]].tolist()
        margin = round(_CROP_MARGIN * (last + 1 - first))
        crop.append(slice(max(first - margin, 0), last + 1 + margin))
    return case.changed(source=dataclasses.replace(case.volume, crop=tuple(crop)))


DISTRIBUTION = Distribution(
    title="MM-WHS",
    domains=("ct", "mr"),
    layout="  {ct,mr}_train_10NN_{image,label}.nii.gz, each pair in one folder\n"
    "  or PnP-AdaNet's release, train&val/{ct,mr}_{train,val}_tfs/*.tfrecords with\n"
    "  test_{ct,mr}_image&labels/{image,gth}_{ct,mr}_ID.nii.gz",
    access="Register at https://zmiclab.github.io/zxh/0/mmwhs/ ; the release is linked from "
    "https://github.com/carrenD/Medical-Cross-Modality-Domain-Adaptation",
    read=_read,
)
