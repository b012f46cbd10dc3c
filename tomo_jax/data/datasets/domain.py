"""One scanner's images and labels, and how they lie on disk."""

import dataclasses
import logging
from collections.abc import Mapping, Sequence
from pathlib import Path

from tomo_jax.data.labels.classes import require_known_classes
from tomo_jax.data.labels.coco import read_coco
from tomo_jax.data.pixels import find_images, is_image, list_files
from tomo_jax.data.records import Record
from tomo_jax.errors import UserError, listing

SPLITS = ("train", "val", "test")
UNSPLIT = "all"
LAYOUT = "a COCO file, or a folder with train.json, val.json or test.json and the images in src/"
log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Domain:
    origin: str
    """Names the domain in messages."""
    splits: dict[str, list[Record]]
    """Labelled records. A set with no splits has the single entry `UNSPLIT`."""
    classes: dict[str, list[str]]
    """The class names that each split declares, before any renaming."""

    def labelled(self, split: str) -> list[Record]:
        """One split, or all of a set that has none."""
        records = self.splits.get(split) or self.splits.get(UNSPLIT)
        if not records:
            found = f"it has {', '.join(self.splits)}" if self.splits else f"expected {LAYOUT}"
            raise UserError(f"{self.origin} has no labelled {split} images: {found}.")
        return records

    def require_known_classes(self, classes: Sequence[str]) -> None:
        for split, records in self.splits.items():
            require_known_classes(records, classes, f"{self.origin} ({split})")


def read_domain(path: Path, class_map: Mapping[str, str]) -> Domain:
    """Reads the labels at a path. A folder with no label file has no splits."""
    if not path.exists():
        raise UserError(f"No such file or folder: {path}")
    if path.is_file():
        files = {UNSPLIT: path}
    else:
        present = {file.name.lower(): file for file in sorted(path.iterdir())}
        files = {split: present[f"{split}.json"] for split in SPLITS if f"{split}.json" in present}
    splits, classes = {}, {}
    for split, file in files.items():
        records, classes[split] = read_coco(file, _image_folder(path))
        splits[split] = [
            dataclasses.replace(record, labels=record.labels and record.labels.renamed(class_map))
            for record in records
        ]
    return Domain(str(path), splits, classes)


def read_unlabelled(path: Path) -> list[Record]:
    """Every image of the domain at a path. Opens no label file."""
    folder = _image_folder(path)
    if path.is_dir() and folder != path:
        beside = [
            n for n in list_files(path) if is_image(n) and not n.startswith(f"{folder.name}/")
        ]
        if beside:
            log.warning("Only the images in %s are used, and not %s.", folder, listing(beside, 3))
    return find_images(folder)


def _image_folder(path: Path) -> Path:
    folder = path.parent if path.is_file() else path
    return next((folder / name for name in ("src", "images") if (folder / name).is_dir()), folder)
