"""FCS, the two views of the fetal heart from three hospitals in the M³-UDA paper."""

import dataclasses
import json
import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tomo_jax.data.datasets.distribution import Distribution, find_folders
from tomo_jax.data.datasets.domain import Domain
from tomo_jax.data.datasets.splits import by_split, split_patients
from tomo_jax.data.pixels.finding import find_images
from tomo_jax.data.reading import Reading
from tomo_jax.data.records import Labels, Record
from tomo_jax.errors import UserError, listing

log = logging.getLogger(__name__)


class _View(NamedTuple):
    body_part: str
    classes: dict[str, str]


_VIEWS = {
    "four_chamber_heart": _View(
        "四腔心切面",
        {
            "右心房": "RA",
            "右心室": "RV",
            "左心室": "LV",
            "室间隔": "VS",
            "脊柱": "SP",
            "左心房": "LA",
            "房室间隔十字交叉": "CR",
            "降主动脉": "DAO",
            "肋骨": "rib",
        },
    ),
    "three_vessel_tracheal": _View(
        "三血管气管切面",
        {
            "降主动脉": "DAO",
            "脊柱": "SP",
            "主肺动脉及动脉导管": "PTDA",
            "气管": "trachea",
            "上腔静脉": "SVC",
            "主动脉弓": "aortic arch",
        },
    ),
}


def _read(root: Path, hospital: str, reading: Reading) -> Domain | None:
    folders = find_folders(root, f"hospital_?{hospital[-1]}")
    if not folders or not (folders[0] / reading.view).is_dir():
        return None
    view, images = _VIEWS[reading.view], find_images(folders[0] / reading.view, reading)
    # The split is made from the images alone, so that labels cannot choose what is adapted on.
    split_of = split_patients(image.name for image in images)
    file = folders[0] / "annotations" / f"{reading.view}_annotations.json"
    return Domain(
        origin=str(folders[0]),
        splits=by_split(_label(images, file, view), split_of) if file.exists() else {},
        classes={"train": list(view.classes.values())},
        expected=str(file),
        find_unlabelled=lambda: by_split(images, split_of)["train"],
        notes=("FCS names no patients, so it was split 7:1:2 by image; not the paper's split.",),
    )


def _label(images: Sequence[Record], file: Path, view: _View) -> list[Record]:
    present, labels = {image.name for image in images}, {}
    other_views, missing, unknown = [], [], []
    name = "the top level"
    try:
        for name, entry in json.loads(file.read_bytes())["annotations"].items():
            if str(entry["bodyPart"]).strip() != view.body_part:
                other_views.append(name)
            elif name not in present:
                missing.append(name)
            else:
                marks = [(str(mark["name"]).strip(), mark) for mark in entry["annotations"]]
                unknown += [structure for structure, _ in marks if structure not in view.classes]
                known = [(view.classes[s], mark) for s, mark in marks if s in view.classes]
                boxes = np.array([_box(mark) for _, mark in known], np.float32).reshape(-1, 4)
                labels[name] = Labels(boxes, tuple(structure for structure, _ in known))
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        fault = f"no {error}" if isinstance(error, KeyError) else error
        raise UserError(f"{file} is not a valid FCS file, at {name}: {fault}") from error
    passed_over = {
        "records of another view": other_views,
        "records with no image": missing,
        "boxes of an unknown structure": unknown,
    }
    for what, items in passed_over.items():
        if items:
            examples = listing(dict.fromkeys(items), 3)
            log.warning("%s: passed over %d %s (%s).", file, len(items), what, examples)
    return [dataclasses.replace(r, labels=labels[r.name]) for r in images if r.name in labels]


def _box(mark: Any) -> list[float]:
    corners = np.array(mark["vertex"], np.float32)
    if corners.shape[1:] != (2,) or len(corners) < 2 or not np.isfinite(corners).all():
        raise ValueError(f"the vertex {mark['vertex']!r:.60} is not [[x1, y1], [x2, y2]]")
    return [*corners.min(0), *corners.max(0)]


DISTRIBUTION = Distribution(
    title="FCS",
    domains=("h1", "h2", "h3"),
    layout="  Hospital_{1,2,3}/VIEW/ and Hospital_{1,2,3}/annotations/VIEW_annotations.json\n"
    f"  with data.view as VIEW: {' or '.join(_VIEWS)}",
    access="It is licensed on request by the authors of M³-UDA (Pu et al., CVPR 2024).",
    read=_read,
)
