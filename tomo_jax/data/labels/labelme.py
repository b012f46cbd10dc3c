"""Reads LabelMe's JSON, one file an image."""

import base64
import collections
import json
import re
from pathlib import Path
from typing import Any

import numpy as np

from tomo_jax.data.labels.entries import (
    Entry,
    Sheet,
    bounds,
    labels_of,
    noting,
    numbers,
    opening,
    read_bytes,
    stated_size,
)
from tomo_jax.data.pixels.frames import Decoded, UnspooledFrame
from tomo_jax.data.pixels.images import decode_image
from tomo_jax.errors import Faults


def is_labelme(path: Path) -> bool:
    return bool(re.search(r'"(shapes|imagePath|imageData)"\s*:', opening(path)))


def read_labelme(path: Path, faults: Faults) -> Sheet:
    """Each shape gives the box round it. Shapes with one label and group give one box."""
    with noting(faults, path, "LabelMe"):
        document = json.loads(read_bytes(path))
        if not isinstance(document, dict) or not isinstance(document.get("shapes"), list):
            raise ValueError("it has no list of 'shapes'.")
        groups = collections.defaultdict(list)
        for index, shape in enumerate(document["shapes"]):
            if not isinstance(shape, dict) or not (name := str(shape.get("label") or "").strip()):
                raise ValueError(f"shapes[{index}] has no label.")
            group = index if shape.get("group_id") is None else str(shape["group_id"])
            groups[name, group].append(_extremes(shape, f"shapes[{index}] has the points"))
        boxes = [(bounds(np.vstack(parts)), name) for (name, _), parts in groups.items()]
        size = stated_size(document.get("imageHeight"), document.get("imageWidth"), "it")
        copy = UnspooledFrame(path, lambda: _embedded(path)) if document.get("imageData") else None
        image = str(document.get("imagePath") or "")
        return Sheet([Entry(path, image, labels_of(boxes), size, embedded=copy)])
    return Sheet([])


def _extremes(shape: dict[str, Any], what: str) -> np.ndarray:
    given = shape.get("points")
    pairs = [numbers(pair, what) for pair in given] if isinstance(given, list) else []
    if {len(pair) for pair in pairs} != {2}:
        raise ValueError(f"{what} {given!r:.60}, and not pairs of x and y.")
    points = np.array(pairs)
    if shape.get("shape_type") == "circle":  # Its centre, and a point on it.
        return points[:1] + np.linalg.norm(points[-1] - points[0]) * np.array([[-1], [1]])
    if shape.get("shape_type") == "mask":  # Its first pixel and its last.
        return np.vstack([np.floor(points), np.floor(points) + 1])
    return points


def _embedded(path: Path) -> Decoded:
    faults = Faults()
    with noting(faults, path, "LabelMe"):
        stored = base64.b64decode(str(json.loads(read_bytes(path))["imageData"]))
    faults.or_result(None)
    image = decode_image(stored, f"the image in {path}")
    return Decoded(image, image)
