"""Writes results as COCO and CSV as they come, and keeps no box in memory."""

import contextlib
import itertools
import json
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from tomo_jax.inference.predictor import Result
from tomo_jax.runtime.files import replacing, table_writer, write_table

_BOX_COLUMNS = ["file_name", "class", "score", "x_min", "y_min", "x_max", "y_max", "frame"]
_IMAGE_COLUMNS = ["file_name", "frame", "boxes", "missing"]
_REVIEW_COLUMNS = ["file_name", "frame", "doubt", "reasons"]


def write_results(
    folder: Path, results: Iterable[Result], classes: Iterable[str], info: dict[str, Any]
) -> int:
    """The three detections files and review.csv, if there is a result. Returns how many."""
    results = iter(results)
    if not (first := list(itertools.islice(results, 1))):
        return 0
    category_ids = {name: id_ for id_, name in enumerate(classes, 1)}
    categories = [{"id": id_, "name": name} for name, id_ in category_ids.items()]
    with contextlib.ExitStack() as files:
        coco = files.enter_context(
            files.enter_context(replacing(folder / "detections.json")).open("w")
        )
        annotations = files.enter_context(tempfile.TemporaryFile("w+", dir=folder))
        add_box = files.enter_context(table_writer(folder / "detections.csv"))
        add_image = files.enter_context(table_writer(folder / "detections_by_image.csv"))
        add_box(_BOX_COLUMNS)
        add_image(_IMAGE_COLUMNS)
        coco.write(f'{{"info": {json.dumps(info)},\n"categories": {json.dumps(categories)},\n')
        coco.write('"images": [')
        to_review = []
        box_ids = itertools.count(1)
        for image_id, result in enumerate(itertools.chain(first, results), 1):
            coco.write(_item(image_id, _image(result)))
            add_image(
                [result.file_name, result.frame, len(result.names), "; ".join(result.missing)]
            )
            to_review.append(
                (result.file_name, result.frame, result.doubt, "; ".join(result.reasons))
            )
            for name, score, corners in _rounded(result):
                add_box([result.file_name, name, score, *corners, result.frame])
                owners = {"image_id": image_id, "category_id": category_ids[name]}
                annotations.write(_item(next(box_ids), owners | _annotation(score, *corners)))
        coco.write('],\n"annotations": [')
        annotations.seek(0)
        shutil.copyfileobj(annotations, coco)
        coco.write("]}\n")
    write_table(
        folder / "review.csv", [_REVIEW_COLUMNS, *sorted(to_review, key=lambda row: -row[2])]
    )
    return image_id


def _item(id_: int, fields: dict[str, Any]) -> str:
    return ",\n"[id_ == 1 :] + json.dumps({"id": id_, **fields})


def _image(result: Result) -> dict[str, Any]:
    frame = {} if result.frame is None else {"frame": result.frame}
    size = {"width": result.width, "height": result.height}
    return {"file_name": result.file_name, **size, **frame, "missing": result.missing}


def _annotation(score: float, left: float, top: float, right: float, bottom: float) -> Any:
    width, height = round(right - left, 2), round(bottom - top, 2)
    area = round(width * height, 2)
    return {"bbox": [left, top, width, height], "area": area, "iscrowd": 0, "score": score}


def _rounded(result: Result) -> Iterator[tuple[str, float, list[float]]]:
    for name, score, box in zip(
        result.names, result.scores.tolist(), result.boxes.tolist(), strict=True
    ):
        yield name, round(score, 5), [round(side, 2) for side in box]
