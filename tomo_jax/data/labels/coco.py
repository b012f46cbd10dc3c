"""Reads COCO detection files."""

import json
import math
from pathlib import Path
from typing import Any

import numpy as np

from tomo_jax.data.pixels.images import ImageFile
from tomo_jax.data.records import Labels, Record
from tomo_jax.errors import UserError

_ID_TYPES = int, float, str


class _Malformed(Exception):
    pass


def read_coco(path: Path, image_folder: Path) -> tuple[list[Record], list[str]]:
    """The file's records, sorted by name, and its class names in the order of their ids."""
    try:
        return _parse(json.loads(path.read_bytes()), image_folder)
    except (_Malformed, ValueError, RecursionError) as error:
        raise UserError(f"{path} is not a valid COCO file: {error}") from error


def _parse(document: Any, image_folder: Path) -> tuple[list[Record], list[str]]:
    categories = {
        id_: _field(entry, "name", str, f"category {id_}").strip()
        for id_, entry in _by_id(document, "categories").items()
    }
    if "" in categories.values():
        raise _Malformed("a category's name is empty.")
    images = _by_id(document, "images")
    boxes: dict[Any, list[tuple[list[float], str]]] = {id_: [] for id_ in images}
    for index, entry in enumerate(_field(document, "annotations", list, "the top level")):
        where = f"annotations[{index}]"
        image = _reference(entry, "image_id", images, where)
        category = _reference(entry, "category_id", categories, where)
        boxes[image].append((_corners(entry, where), categories[category]))

    if 0 < max((max(box) for found in boxes.values() for box, _ in found), default=0) <= 2:
        raise _Malformed("its boxes are shares of the image's size, and must be pixels.")

    records: dict[str, Record] = {}
    for id_, entry in images.items():
        name = _field(entry, "file_name", str, f"image {id_}").replace("\\", "/")
        if name in records:
            raise _Malformed(f"two images have the file_name {name!r}.")
        corners = np.array([box for box, _ in boxes[id_]], np.float32).reshape(-1, 4)
        records[name] = Record(
            name,
            ImageFile(_locate(name, image_folder)),
            Labels(corners, tuple(class_name for _, class_name in boxes[id_])),
            _stated_size(entry, f"image {id_}"),
            str(entry["patient"]) if entry.get("patient") is not None else None,
        )
    order = sorted(categories, key=lambda id_: (len(id_), id_))  # Numeric order for digits.
    return [records[name] for name in sorted(records)], [categories[id_] for id_ in order]


def _locate(name: str, image_folder: Path) -> Path:
    """Some tools start each name with the image folder's own."""
    if name.startswith(f"{image_folder.name}/") and (image_folder.parent / name).exists():
        return image_folder.parent / name
    return image_folder / name


def _field(entry: Any, key: str, kind: Any, where: str) -> Any:
    if not isinstance(entry, dict) or key not in entry:
        raise _Malformed(f"{where} has no {key!r}.")
    if not isinstance(entry[key], kind):
        raise _Malformed(f"{where} has an unusable {key!r}: {entry[key]!r:.60}")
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
            raise _Malformed(f"two {section} have the id {id_}.")
        entries[id_] = entry
    return entries


def _reference(entry: Any, key: str, known: dict[str, Any], where: str) -> str:
    id_ = _id(entry, key, where)
    if id_ not in known:
        raise _Malformed(f"{where} has the {key} {id_}, which the file does not list.")
    return id_


def _numbers(values: list[Any], count: int) -> list[float] | None:
    try:
        numbers = [float(value) for value in values]
    except (TypeError, ValueError, OverflowError):
        return None
    return numbers if len(numbers) == count and all(map(math.isfinite, numbers)) else None


def _corners(entry: Any, where: str) -> list[float]:
    bbox = _numbers(_field(entry, "bbox", list, where), 4)
    if bbox is None or min(bbox[2:]) < 0:
        raise _Malformed(
            f"{where} has the bbox {entry['bbox']!r:.60}; expected [x, y, width, height] "
            "with no negative size."
        )
    x, y, width, height = bbox
    return [x, y, x + width, y + height]


def _stated_size(entry: dict[str, Any], where: str) -> tuple[int, int] | None:
    if not entry.get("height") or not entry.get("width"):
        return None
    size = _numbers([entry["height"], entry["width"]], 2)
    if size is None:
        raise _Malformed(f"{where} has a width or height that is not a number.")
    return int(size[0]), int(size[1])
