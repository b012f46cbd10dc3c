"""Users' own domains, as they lie on disk."""

import collections
import dataclasses
import functools
import logging
import re
from collections.abc import Sequence
from pathlib import Path

from tomo_jax.data.datasets.domain import SPLITS, UNSPLIT, Domain
from tomo_jax.data.labels import yolo
from tomo_jax.data.labels.box_files import FORMATS, LabelledSplit, files_of, read_box_files
from tomo_jax.data.labels.locating import IMAGE_FOLDERS, Locator
from tomo_jax.data.labels.mask_files import find_cases, label_cases
from tomo_jax.data.pixels import naming
from tomo_jax.data.pixels.finding import find_images, is_dicom, list_files
from tomo_jax.data.pixels.sorting import Sorted, sort_files
from tomo_jax.data.reading import Reading
from tomo_jax.data.records import Record
from tomo_jax.errors import Faults, UserError, listing

LAYOUT = "images with COCO, YOLO, Pascal VOC, LabelMe or CSV labels, or with masks"
PREDICTIONS = ("detections.json", "detections.csv")
"""What `predict` writes is read as labels only where the user points at it."""
_PLAIN_COCO = [
    re.compile(r"(?i)(train|val|valid|test)\.json"),
    re.compile(r"((?i:train|val|valid|test)/)?annotations\.json"),
]
_LABEL_NAME = re.compile(r"(?i)(label|annotation|box)[^/]*\.(json|csv|tsv|xml)$")
_LABEL_FOLDER = re.compile(r"(?i)annotations?|labels?")
log = logging.getLogger(__name__)

_Splits = dict[str | None, LabelledSplit]


def read_domain(path: Path, reading: Reading) -> Domain:
    """Reads the labels of a folder, or one label file. A path with no labels has no splits."""
    if not path.exists():
        raise UserError(f"No such file or folder: {path}")
    faults = Faults()
    found = faults.attempt(_read_file if path.is_file() else _read_folder, path, reading) or {}
    splits = _named(found, path)
    domain = Domain(
        origin=str(path),
        splits={split: records for split, (records, _) in splits.items()},
        classes={split: classes for split, (_, classes) in splits.items()},
        expected=LAYOUT,
        find_unlabelled=lambda: _read_unlabelled(path, reading),
    )
    return faults.or_result(domain)


def root_of(path: Path) -> Path:
    """The folder that holds a domain's images, at any depth."""
    if path.is_dir():
        return path
    if yolo.is_legend(path):
        return yolo.folder_of(path)
    folder = path.absolute().parent
    for tools in (folder, folder.parent):  # As in annotations/ and labels/train/.
        holds_images = any(
            _is_scan(entry) or entry.name in IMAGE_FOLDERS for entry in tools.iterdir()
        )
        if _LABEL_FOLDER.fullmatch(tools.name) and not holds_images:
            return tools.parent
    return path.parent


def _is_scan(path: Path) -> bool:
    return naming.suffix_of(path.name) not in ("", *naming.LABELS)


def _wanted_formats(reading: Reading) -> list[str]:
    return reading.label_format.replace(",", " ").split()


def _holds_pixels(file: Path) -> bool:
    return _is_scan(file) or is_dicom(file)


def _read_file(path: Path, reading: Reading) -> _Splits:
    """One file is a whole set, even if it is called val.json."""
    if _holds_pixels(path):
        return {}
    root = root_of(path)
    if yolo.is_legend(path):
        return _read_folder(root, dataclasses.replace(reading, label_format="yolo"), path)
    allowed = [name for name in _wanted_formats(reading) if name in FORMATS]
    by_suffix = [n for n in allowed or FORMATS if path.name.lower().endswith(FORMATS[n].suffixes)]
    recognised = [name for name in allowed or FORMATS if FORMATS[name].recognises(path)]
    if not (candidates := recognised + by_suffix + allowed):
        raise UserError(f"{path} is of no known format. Expected {LAYOUT}.")
    names, name = list_files(root), path.absolute().relative_to(root.absolute()).as_posix()
    legends = [root / n for n in names if candidates[0] == "yolo" and yolo.is_legend(root / n)]
    locator, faults = Locator(root, sort_files(root, names).scans), Faults()
    read = functools.partial(read_box_files, legends=legends, alone=True)
    found = faults.attempt(read, candidates[0], [name], [], locator, reading) or {}
    return faults.or_result({None: next(iter(found.values()))} if len(found) == 1 else found)


def _read_folder(root: Path, reading: Reading, legend: Path | None = None) -> _Splits:
    names = list_files(root)
    files = sort_files(root, names)
    texts = [n for n in names if naming.suffix_of(n) in naming.LABELS or n.endswith(".labels")]
    if PREDICTIONS[0] in texts and not any(map(naming.suffix_of, files.scans)):
        return _read_file(root / PREDICTIONS[0], reading)
    texts = [name for name in texts if name.rpartition("/")[2] not in PREDICTIONS]
    wanted, locator = _wanted_formats(reading), Locator(root, files.scans)
    for pattern in _PLAIN_COCO if wanted[:1] in ([], ["coco"]) else ():
        plain = [name for name in texts if pattern.fullmatch(name)]
        if plain and not all(FORMATS["labelme"].recognises(root / name) for name in plain):
            return read_box_files("coco", plain, texts, locator, reading)

    chosen, label_files = _choose_format(root, texts, files.masks, wanted)
    if chosen == "masks":
        return _read_masks(root, files.reported(root), reading)
    if not chosen:
        if unknown := [name for name in texts if _LABEL_NAME.search(name)]:
            log.warning(
                "No labels of a known format are in %s.", listing(root / n for n in unknown)
            )
        return {}
    legends = [legend] if legend else [root / n for n in texts if yolo.is_legend(root / n)]
    faults = Faults()
    found = faults.attempt(read_box_files, chosen, label_files, texts, locator, reading, legends)
    # Tools call everything `train` where the user made no splits.
    return faults.or_result(
        {None: found["train"]} if found and [*found] == ["train"] else found or {}
    )


def _choose_format(
    root: Path, texts: Sequence[str], masks: Sequence[str], wanted: list[str]
) -> tuple[str | None, list[str]]:
    """Volumes of masks win over boxes, and boxes over other masks. Two of boxes need the key."""
    found = {name: files for name in FORMATS if (files := [*files_of(name, root, texts)])}
    if "labelme" in found and {*found.get("coco", ())} <= {*found["labelme"]}:
        found.pop("coco", None)  # The label of an image called test.png.
    found |= {"masks": [*masks]} if masks else {}
    has_volumes = any(naming.suffix_of(name) in naming.VOLUMES for name in masks)
    preferred = wanted or ["masks"] * has_volumes
    choices = [name for name in preferred if name in found][:1] if preferred else list(found)
    kinds = listing((f"{name} ({files[0]})" for name, files in found.items()), 6, " and ")
    if len({*choices} - {"masks"}) > 1 or (found and not choices):
        raise UserError(
            f"{root} has labels as {kinds}. Choose with --config.data.label_format="
            f"{next(iter(found))}; `a,b` gives two domains' formats."
        )
    if len(found) > 1 and not wanted:
        log.warning(
            "%s has labels as %s. Using %s; see data.label_format.", root, kinds, choices[0]
        )
    return (choices[0], found[choices[0]]) if choices else (None, [])


def _read_masks(root: Path, files: Sorted, reading: Reading) -> _Splits:
    faults, by_split = Faults(), collections.defaultdict(list)
    for case in faults.attempt(find_cases, root, files, reading) or ():
        split, patient = naming.split_of_folders(case.scan.name), case.scan.patient
        if split and patient and naming.split_of_folders(patient) == split:
            # A volume's patient is its name, which `check` compares between the splits.
            parts = (p for p in patient.split("/") if not naming.split_of_folders(f"{p}/"))
            case = case.changed(patient="/".join(parts))
        by_split[split].append(case)
    splits = {}
    for split, cases in by_split.items():
        if any(case.mask or case.slice_masks for case in cases):
            splits[split] = LabelledSplit(*faults.attempt(label_cases, cases, reading) or ([], []))
    return faults.or_result(splits)


def _named(found: _Splits, path: Path) -> dict[str, LabelledSplit]:
    """Images that have no split are the train split, unless there is one."""
    splits = {split: found[split] for split in SPLITS if any(found.get(split, ()))}
    rest = found.get(None, LabelledSplit([], []))
    if not rest.records:
        return splits
    if "train" not in splits:
        return {"train" if splits else UNSPLIT: rest, **splits}
    log.warning(
        "%d labelled images in %s belong to no split, and are left out: %s.",
        *(len(rest.records), path, listing((record.name for record in rest.records), 3)),
    )
    return splits


def _read_unlabelled(path: Path, reading: Reading) -> list[Record]:
    """Every image of the domain, or of its train folder. Opens no label file."""
    if path.is_file() and _holds_pixels(path):
        return find_images(path, reading)
    root = root_of(path)
    folders = {entry.name.lower(): entry for entry in sorted(root.iterdir()) if entry.is_dir()}
    is_whole_set = path.is_dir() or yolo.is_legend(path)
    if is_whole_set and "train" in folders and folders.keys() & {"val", "valid", "test"}:
        root = folders["train"]
    folder = next((root / name for name in IMAGE_FOLDERS if (root / name).is_dir()), root)
    if path.is_dir() and folder != root:
        names = (name for name in list_files(root) if name.split("/")[0] != folder.name)
        beside = [name for name in sort_files(root, names).scans if _holds_pixels(root / name)]
        if any(is_dicom(root / name) for name in beside):  # As on a disc that has a viewer.
            return find_images(root, reading)
        if beside:
            log.warning("Only the images in %s are used, and not %s.", folder, listing(beside, 3))
    return find_images(folder, reading)
