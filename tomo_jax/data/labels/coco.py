"""Reads COCO detection files, as CVAT, Label Studio, Roboflow and `predict` write them."""

import json
import math
import re
from pathlib import Path
from typing import Any

from tomo_jax.data.labels.entries import (
    Box,
    Entry,
    Sheet,
    labels_of,
    noting,
    numbers,
    opening,
    read_bytes,
    require_pixels,
    stated_size,
)
from tomo_jax.errors import Faults

_ID_TYPES = int, float, str
_SECTION = re.compile(r'"(images|annotations|categories)"\s*:\s*\[')
_OWN_KEY = re.compile(r'"(file_name|bbox|category_id|supercategory)"\s*:')
_USUAL_NAME = re.compile(r"(?i)(train|val|valid|test|annotations|.*\.coco|instances_.*)\.json")


def is_coco(path: Path) -> bool:
    """A damaged file is known by its name, so that it is reported and not passed over."""
    if _USUAL_NAME.fullmatch(path.name):
        return True
    start = opening(path)
    return bool(_SECTION.search(start) and _OWN_KEY.search(start))


def read_coco(path: Path, faults: Faults) -> Sheet:
    """The images sorted by name, and the classes in the order of their ids."""
    with noting(faults, path, "COCO"):
        return _parse(json.loads(read_bytes(path)), path, faults)
    return Sheet([])


def _parse(document: Any, path: Path, faults: Faults) -> Sheet:
    listed = _by_id(document, "categories")
    categories = {i: _field(x, "name", str, f"category {i}").strip() for i, x in listed.items()}
    if "" in categories.values():
        raise ValueError("a category's name is empty.")
    images = _by_id(document, "images")
    boxes: dict[str, list[Box]] = {id_: [] for id_ in images}
    used = set()
    for index, entry in enumerate(_field(document, "annotations", list, "the top level")):
        try:
            where = f"annotations[{index}]"
            image = _reference(entry, "image_id", images, where)
            used.add(category := _reference(entry, "category_id", categories, where))
            boxes[image].append((_corners(entry, where), categories[category]))
        except ValueError:
            with noting(faults, path, "COCO"):
                raise

    info = document.get("info")
    folder = info.get("image_folder") if isinstance(info, dict) else None
    prefix = f"{folder}/" if isinstance(folder, str) and Path(folder).is_dir() else ""
    entries: dict[tuple[str, int], Entry] = {}
    for id_, image in images.items():
        with noting(faults, path, "COCO"):
            where, patient = f"image {id_}", image.get("patient")
            name = _field(image, "file_name", str, where).replace("\\", "/")
            frame = None if image.get("frame") is None else _field(image, "frame", int, where)
            if (name, frame or 0) in entries:
                raise ValueError(f"two images have the file_name {name!r}.")
            size = stated_size(image.get("height"), image.get("width"), where)
            patient = None if patient is None else str(patient)
            entry = Entry(path, prefix + name, labels_of(boxes[id_]), size, patient, frame)
            entries[name, frame or 0] = entry
    require_pixels([*entries.values()])

    if "0" not in used and listed.get("0", {}).get("supercategory") == "none":
        parents = {entry.get("supercategory") for entry in listed.values()}
        if categories["0"] in parents:  # Roboflow lists the project itself as a category.
            del categories["0"]
    order = sorted(categories, key=lambda id_: (len(id_), id_))  # Numeric order for digits.
    return Sheet([entries[key] for key in sorted(entries)], [categories[id_] for id_ in order])


def _field(entry: Any, key: str, kind: Any, where: str) -> Any:
    if not isinstance(entry, dict) or key not in entry:
        raise ValueError(f"{where} has no {key!r}.")
    if not isinstance(entry[key], kind):
        raise ValueError(f"{where} has an unusable {key!r}: {entry[key]!r:.60}")
    return entry[key]


def _id(entry: Any, key: str, where: str) -> str:
    """Tools write one id as 7, 7.0 or "7"."""
    value = _field(entry, key, _ID_TYPES, where)
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def _by_id(document: Any, section: str) -> dict[str, Any]:
    entries = {}
    for index, entry in enumerate(_field(document, section, list, "the top level")):
        id_ = _id(entry, "id", f"{section}[{index}]")
        if id_ in entries:
            raise ValueError(f"two {section} have the id {id_}.")
        entries[id_] = entry
    return entries


def _reference(entry: Any, key: str, known: dict[str, Any], where: str) -> str:
    id_ = _id(entry, key, where)
    if id_ not in known:
        raise ValueError(f"{where} has the {key} {id_}, which the file does not list.")
    return id_


def _corners(entry: Any, where: str) -> list[float]:
    bbox = numbers(_field(entry, "bbox", list, where), f"{where} has the bbox")
    if len(bbox) != 4 or min(bbox[2:]) < 0:
        raise ValueError(
            f"{where} has the bbox {entry['bbox']!r:.60}; expected [x, y, width, height] "
            "with no negative size."
        )
    x, y, width, height = bbox
    attributes = entry.get("attributes")
    if isinstance(attributes, dict) and attributes.get("rotation"):  # CVAT's, in degrees.
        angle = math.radians(numbers([attributes["rotation"]], f"{where} has the rotation")[0])
        cos, sin = abs(math.cos(angle)), abs(math.sin(angle))
        sides = width * cos + height * sin, width * sin + height * cos
        x, y, width, height = x + (width - sides[0]) / 2, y + (height - sides[1]) / 2, *sides
    return [x, y, x + width, y + height]
