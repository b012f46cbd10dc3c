"""Reads YOLO's text files of boxes or polygons, one an image, and the file that names classes."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import yaml

from tomo_jax.data.labels.entries import (
    Box,
    Entry,
    Sheet,
    bounds,
    labels_of,
    noting,
    numbers,
    opening,
    read_text,
)
from tomo_jax.data.pixels import naming
from tomo_jax.errors import Faults

_ROW = re.compile(r"\s*\d+(\.0*)?([ \t,;]+-?([01]?\.\d+|\d[.\d]*[eE]-\d+|[01]\.?)(?![\d.])){4}")
_NAME_LISTS = ("classes.txt", "_darknet.labels", "labels.txt", "labelmap.txt")
_LARGEST_SHARE = 1.5


class Legend(NamedTuple):
    """What data.yaml, or a list of names, says of a whole set."""

    names: dict[int, str] = {}  # noqa: RUF012
    """Empty if nothing names the classes; their numbers then do."""
    split_of_folder: dict[str, str] = {}  # noqa: RUF012
    """Or of a file that lists images."""
    has_keypoints: bool = False
    path: str = ""


def is_yolo(path: Path) -> bool:
    return bool(_ROW.match(opening(path)))


def is_legend(path: Path) -> bool:
    if path.suffix.lower() in (".yaml", ".yml"):
        named = re.search(r"(^|[\r\n{,]\s*)\W?names\W?\s*:", opening(path))
        return bool(named) or path.stem.lower() in ("data", "dataset")
    return path.name.lower() in _NAME_LISTS or path.suffix.lower() == ".names"


def folder_of(legend: Path) -> Path:
    """The set's folder: the legend's own, unless its `path` leads to another on this machine."""
    folder = legend.parent / read_legend([legend], Faults()).path
    return folder.resolve() if folder.is_dir() else legend.parent


def read_legend(files: Sequence[Path], faults: Faults) -> Legend:
    """YAML wins over plain lists. Files of the winning kind must agree."""
    chosen = [file for file in files if file.suffix.lower() in (".yaml", ".yml")] or files
    legends = {}
    for file in chosen:
        with noting(faults, file, "YOLO"):
            legends[file] = _legend(file)
    for file, legend in legends.items():
        if legend.names != legends[first := next(iter(legends))].names:
            faults.add(f"{first} and {file} name the classes differently. Keep one of them.")
    return next(iter(legends.values()), Legend())


def _legend(file: Path) -> Legend:
    if file.suffix.lower() not in (".yaml", ".yml"):
        lines = [line.strip() for line in read_text(file).strip().splitlines()]
        if "" in lines:
            raise ValueError(f"line {lines.index('') + 1} is empty, so its class has no name.")
        return Legend(dict(enumerate(lines)))
    try:
        # The plainest loader, so that a class called `no` or `01` keeps its name.
        document: Any = yaml.load(read_text(file), yaml.BaseLoader)
        given = document["names"]
        pairs = given.items() if isinstance(given, dict) else enumerate([] + given)  # noqa: RUF005
        names = {int(number): name.strip() for number, name in pairs}
    except (yaml.YAMLError, KeyError, TypeError, AttributeError) as error:
        raise ValueError(f"it needs a list of `names`: {error}") from error
    folders: dict[str, str] = {}
    for split in ("train", "val", "test"):  # Its paths are often another machine's.
        value = document.get(split, "")
        for path in value if isinstance(value, list) else [value]:
            if last := naming.folders_of(str(path).replace("\\", "/") + "/")[-1:]:
                folders.setdefault(last[0], split)
    return Legend(
        dict(sorted(names.items())), folders, "kpt_shape" in document, str(document.get("path", ""))
    )


def read_yolo(path: Path, faults: Faults, legend: Legend) -> Sheet:
    with noting(faults, path, "YOLO"):
        lines = enumerate(read_text(path).splitlines(), 1)
        boxes = [_box(line.split(), f"line {i}", legend) for i, line in lines if line.strip()]
        entry = Entry(path, "", labels_of(boxes), in_shares=True)
        return Sheet([entry], [*legend.names.values()])
    return Sheet([])


def _box(words: list[str], where: str, legend: Legend) -> Box:
    number, *values = numbers(words, f"{where} has")
    if number % 1 or number < 0 or (legend.names and number not in legend.names):
        raise ValueError(f"{where} has the class {words[0]}, which has no name.")
    if len(values) in (4, 5) or (legend.has_keypoints and len(values) > 4):  # A fifth is a score.
        centre, size = np.reshape(values[:4], (2, 2))
        points = np.array([centre - size / 2, centre + size / 2])
    elif len(values) > 4 and len(values) % 2 == 0:
        points = np.reshape(values, (-1, 2))
    else:
        raise ValueError(f"{where} is neither `class x y width height` nor a polygon.")
    if np.abs(points).max() > _LARGEST_SHARE:
        raise ValueError(f"{where} is in pixels, and must be in shares of the image's sides.")
    return bounds(points), legend.names.get(int(number), str(int(number)))
