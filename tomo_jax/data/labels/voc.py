"""Reads Pascal VOC's XML, one file an image."""

import re
from pathlib import Path
from xml.etree import ElementTree

import numpy as np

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
    stated_size,
)
from tomo_jax.errors import Faults

_CORNERS = ("xmin", "ymin", "xmax", "ymax")


def is_voc(path: Path) -> bool:
    return bool(re.search(r"<annotation[\s>].*<(size|filename|object)>", opening(path), re.S))


def read_voc(path: Path, faults: Faults) -> Sheet:
    """Corners are taken as written, as labelImg and CVAT mean them."""
    with noting(faults, path, "Pascal VOC"):
        try:
            root = ElementTree.fromstring(read_text(path).lstrip())
        except ElementTree.ParseError as error:
            raise ValueError(error) from error
        if root.tag != "annotation":
            raise ValueError(f"it starts with <{root.tag}>, and not <annotation>.")
        boxes = [_box(item, f"object {i}") for i, item in enumerate(root.findall("object"), 1)]
        size = stated_size(root.findtext("size/height"), root.findtext("size/width"), "it")
        return Sheet([Entry(path, root.findtext("filename", "").strip(), labels_of(boxes), size)])
    return Sheet([])


def _box(item: ElementTree.Element, where: str) -> Box:
    if not (name := item.findtext("name", "").strip()):
        raise ValueError(f"{where} has no name.")
    corners = numbers([item.findtext(f"bndbox/{tag}") for tag in _CORNERS], f"{where} has the box")
    return bounds(np.reshape(corners, (2, 2))), name
