"""Users' own domains, as they lie on disk."""

import logging
from pathlib import Path

from tomo_jax.data.datasets.domain import SPLITS, UNSPLIT, Domain
from tomo_jax.data.labels.coco import read_coco
from tomo_jax.data.labels.mask_volumes import find_cases, label_cases
from tomo_jax.data.pixels.finding import find_images, is_image, is_mask, list_files
from tomo_jax.data.reading import Reading
from tomo_jax.data.records import Record
from tomo_jax.errors import UserError, listing

LAYOUT = (
    "a COCO file; a folder with train.json, val.json or test.json and the images in src/; or a "
    "folder, or its train/, val/ and test/, with NAME_image.nii.gz and NAME_label.nii.gz"
)
_SPLIT_FOLDERS_LABELS = "annotations.json"
log = logging.getLogger(__name__)

_Labelled = tuple[list[Record], list[str]]


def read_domain(path: Path, reading: Reading) -> Domain:
    """Reads the labels at a path. A folder with no label file has no splits."""
    if not path.exists():
        raise UserError(f"No such file or folder: {path}")
    found = {split: set_ for split, set_ in _read_splits(path, reading).items() if any(set_)}
    return Domain(
        origin=str(path),
        splits={split: records for split, (records, _) in found.items()},
        classes={split: classes for split, (_, classes) in found.items()},
        expected=LAYOUT,
        find_unlabelled=lambda: _read_unlabelled(path, reading),
    )


def _read_splits(path: Path, reading: Reading) -> dict[str, _Labelled]:
    if path.is_file():
        return {UNSPLIT: read_coco(path, _image_folder(path))}
    if files := _entries(path, ".json"):
        return {split: read_coco(file, _image_folder(path)) for split, file in files.items()}
    folders = _entries(path) or {UNSPLIT: path}
    return {split: _read_folder(folder, reading) for split, folder in folders.items()}


def _read_folder(folder: Path, reading: Reading) -> _Labelled:
    if (folder / _SPLIT_FOLDERS_LABELS).is_file():
        return read_coco(folder / _SPLIT_FOLDERS_LABELS, _image_folder(folder))
    names = list_files(folder)
    if not any(map(is_mask, names)):
        return [], []
    return label_cases(find_cases(folder, names, reading), reading)


def _read_unlabelled(path: Path, reading: Reading) -> list[Record]:
    """Every image of the domain, or of its train folder. Opens no label file."""
    if path.is_dir() and len(folders := _entries(path)) > 1 and "train" in folders:
        path = folders["train"]
    folder = _image_folder(path)
    if path.is_dir() and folder != path:
        beside = [name for name in list_files(path, skip=folder.name) if is_image(name)]
        if beside:
            log.warning("Only the images in %s are used, and not %s.", folder, listing(beside, 3))
    return find_images(folder, reading)


def _entries(folder: Path, suffix: str = "") -> dict[str, Path]:
    """The files that are named after splits, in any case; with no suffix, the folders."""
    present = {e.name.lower(): e for e in sorted(folder.iterdir()) if e.is_dir() != bool(suffix)}
    return {split: present[split + suffix] for split in SPLITS if split + suffix in present}


def _image_folder(path: Path) -> Path:
    folder = path.parent if path.is_file() else path
    return next((folder / name for name in ("src", "images") if (folder / name).is_dir()), folder)
