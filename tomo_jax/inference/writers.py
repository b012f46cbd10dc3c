"""Writes detections as COCO and CSV."""

import itertools
import json
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from tomo_jax.evaluation.detections import Detections
from tomo_jax.inference.predictor import Prediction
from tomo_jax.runtime.files import replacing, write_table


class ImageResult(NamedTuple):
    file_name: str
    height: int
    width: int
    detections: Detections
    frame: int | None

    @classmethod
    def of(cls, prediction: Prediction) -> "ImageResult":
        """In the pixels of the file, where a slice may lie otherwise than it is viewed."""
        record, sample, found = prediction
        height, width = sample.image.shape[:2]
        if record.plane:
            height, width = record.plane.stored_size
            found = found._replace(boxes=record.plane.boxes_as_stored(found.boxes))
        return cls(record.name, height, width, found, record.frame)

    def rows(self) -> list[tuple[str, float, list[float]]]:
        """Class, score and xyxy corners of each box, rounded as the files hold them."""
        boxes, scores, names = self.detections
        return [
            (name, round(score, 5), [round(side, 2) for side in box])
            for name, score, box in zip(names, scores.tolist(), boxes.tolist(), strict=True)
        ]


def write_coco(path: Path, results: Sequence[ImageResult], classes: Sequence[str]) -> None:
    category_ids = {name: id_ for id_, name in enumerate(classes, 1)}
    images, annotations = [], []
    for image_id, result in enumerate(results, 1):
        size = {"width": result.width, "height": result.height}
        frame = {} if result.frame is None else {"frame": result.frame}
        images.append({"id": image_id, "file_name": result.file_name, **size, **frame})
        for name, score, (left, top, right, bottom) in result.rows():
            width, height = round(right - left, 2), round(bottom - top, 2)
            annotations.append(
                {
                    "image_id": image_id,
                    "category_id": category_ids[name],
                    "bbox": [left, top, width, height],
                    "area": round(width * height, 2),
                    "iscrowd": 0,
                    "score": score,
                }
            )
    document = {
        "images": images,
        "categories": [{"id": id_, "name": name} for name, id_ in category_ids.items()],
        "annotations": [{"id": id_, **entry} for id_, entry in enumerate(annotations, 1)],
    }
    with replacing(path) as partial:
        partial.write_text(json.dumps(document))


def write_csv(path: Path, results: Sequence[ImageResult]) -> None:
    header = ["file_name", "class", "score", "x_min", "y_min", "x_max", "y_max", "frame"]
    rows = (
        [result.file_name, name, score, *corners, result.frame]
        for result in results
        for name, score, corners in result.rows()
    )
    write_table(path, itertools.chain([header], rows))
