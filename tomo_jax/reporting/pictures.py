"""An image's boxes for a report, which draws them with the pixels or without."""

from collections.abc import Sequence
from typing import NamedTuple

import cv2

from tomo_jax.data.loading import decode
from tomo_jax.data.records import Record
from tomo_jax.data.sizing import to_rgb
from tomo_jax.evaluation.detections import Detections
from tomo_jax.reporting.charts import css_colour
from tomo_jax.reporting.pages import data_url

_LONG_SIDE = 480


class Outline(NamedTuple):
    corners: list[float]
    colour: str
    title: str
    is_label: bool


class Picture(NamedTuple):
    width: int
    height: int
    outlines: list[Outline]
    caption: str
    file_name: str
    pixels: str

    @classmethod
    def of(
        cls, record: Record, found: Detections, classes: Sequence[str], caption: str
    ) -> "Picture":
        image, truth = decode(record)
        zoom = _LONG_SIDE / max(image.shape[:2])
        width, height = (max(round(side * zoom), 1) for side in image.shape[1::-1])
        method = cv2.INTER_AREA if zoom < 1 else cv2.INTER_LINEAR
        small = cv2.resize(to_rgb(image)[..., ::-1], (width, height), interpolation=method)
        boxes = [(box, name, name, True) for box, name in zip(*truth, strict=True)]
        boxes += [(box, n, f"{n} {s:.2f}", False) for box, s, n in zip(*found, strict=True)]
        outlines = [
            Outline(
                [round(x * zoom, 1) for x in box.tolist()],
                css_colour(classes.index(name)),
                title,
                is_label,
            )
            for box, name, title, is_label in boxes
        ]
        frame = "" if record.frame is None else f", frame {record.frame}"
        pixels = data_url(cv2.imencode(".jpg", small)[1].tobytes(), ".jpg")
        return cls(width, height, outlines, caption, record.name + frame, pixels)

    @property
    def anonymous(self) -> "Picture":
        return self._replace(file_name="", pixels="")
