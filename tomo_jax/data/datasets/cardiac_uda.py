"""CardiacUDA (Yang et al., 2023): echocardiogram videos from two sites, a few frames labelled."""

import logging
from pathlib import Path

from tomo_jax.data.datasets.distribution import Distribution, find_folders
from tomo_jax.data.datasets.domain import Domain
from tomo_jax.data.datasets.folders import read_domain
from tomo_jax.data.datasets.splits import by_split, split_patients
from tomo_jax.data.labels.mask_files import Case, find_cases, label_cases
from tomo_jax.data.pixels.finding import list_files
from tomo_jax.data.pixels.frames import Spool
from tomo_jax.data.pixels.sorting import sort_files
from tomo_jax.data.reading import Reading
from tomo_jax.data.records import Record
from tomo_jax.errors import listing

_UNLABELLED_FOLDER = "site_r_73/"
log = logging.getLogger(__name__)


def _read(root: Path, site: str, reading: Reading) -> Domain | None:
    # label_all_frame is left out: it repeats videos, and its frames show patients' names.
    folders = find_folders(root, rf"{site}_\d+")
    if not folders:
        converted = find_folders(root, site)
        return read_domain(converted[0], reading) if converted else None
    names = [f"{folder.name}/{name}" for folder in folders for name in list_files(folder)]
    root = folders[0].parent
    files = sort_files(root, (name for name in names if ".nii" in name.lower()))
    cases = _with_copies_as_one(find_cases(root, files.reported(root), reading))
    if not cases:
        return None
    # The split is made from the videos alone, so that labels cannot choose what is adapted on.
    labelled = [case for case in cases if not case.scan.name.lower().startswith(_UNLABELLED_FOLDER)]
    split_of = split_patients(case.patient for case in labelled)
    records, classes = label_cases(labelled, reading)

    def find_unlabelled() -> list[Record]:
        videos = {c.patient: c for c in cases if split_of.get(c.patient, "train") == "train"}
        spool = Spool()
        return [record for case in videos.values() for record in case.unlabelled(reading, spool)]

    return Domain(
        origin=str(folders[0].parent / f"{folders[0].name.rpartition('_')[0]}_*"),
        splits=by_split(records, split_of),
        classes={"train": classes},
        expected="NAME_label.nii.gz beside NAME_image.nii.gz",
        find_unlabelled=find_unlabelled,
        notes=("CardiacUDA was split 7:1:2 by video; this is not the paper's split.",),
    )


def _with_copies_as_one(cases: list[Case]) -> list[Case]:
    """Gives copies of a video one patient, which keeps them in one split."""
    first: dict[bytes, str] = {}
    joined = [
        case.changed(patient=first.setdefault(case.volume.opening_digest(), case.patient))
        for case in cases
    ]
    pairs = zip(joined, cases, strict=True)
    if copies := [f"{a.scan.name} of {a.patient}" for a, b in pairs if a.patient != b.patient]:
        log.warning("%d videos are copies, and share a split: %s.", len(copies), listing(copies, 3))
    return joined


DISTRIBUTION = Distribution(
    title="CardiacUDA",
    domains=("site_g", "site_r"),
    layout="  Site_{G_100,G_20,G_29,R_126,R_52,R_73}/NAME_{image,label}.nii.gz\n"
    "  or ToMo-UDA's conversion, Site_{G,R}/{train,val,test}/annotations.json",
    access="It is at https://www.kaggle.com/datasets/xiaoweixumedicalai/cardiacudc-dataset",
    read=_read,
)
