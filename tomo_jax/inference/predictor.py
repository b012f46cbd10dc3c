"""Runs a trained model on images."""

import functools
import itertools
import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from tomo_jax.data.histogram import match_histogram
from tomo_jax.data.loading import Sample, decode, in_order, or_fault
from tomo_jax.data.pixels.images import ImageArray, ImageFile
from tomo_jax.data.records import Record
from tomo_jax.errors import UserError
from tomo_jax.evaluation.detections import Detections
from tomo_jax.inference.stored_model import Decoding, ModelCard, read_model
from tomo_jax.models.detector import Detector
from tomo_jax.models.head import Boxes
from tomo_jax.models.selection import best_overall
from tomo_jax.runtime.run_folder import RunFolder

ImageLike = str | os.PathLike[str] | np.ndarray


class Prediction(NamedTuple):
    record: Record
    sample: Sample
    """The image and its labels, at the original size."""
    detections: Detections


class _Input(NamedTuple):
    record: Record
    sample: Sample
    canvas: np.ndarray
    box_factors: np.ndarray


class Predictor:
    """A trained model with its own pre- and post-processing."""

    def __init__(self, card: ModelCard, variables: dict[str, Any]) -> None:
        self.card = card
        self._detector = Detector(card.architecture, len(card.classes))
        self._variables = jax.device_put(variables)

    @classmethod
    def load(cls, workdir: str | os.PathLike[str]) -> "Predictor":
        return cls(*read_model(RunFolder(Path(workdir)).model))

    def predict(self, images: Iterable[ImageLike]) -> list[Detections]:
        """The detections of each image, in its own pixels.

        An image is the path of a PNG or JPEG file, or a uint8 array: grey [height, width] or RGB
        [height, width, 3]. Raises `tomo_jax.errors.UserError` if one cannot be used.
        """
        if isinstance(images, str | os.PathLike):
            raise UserError("predict takes a list of images: put a single path in brackets.")
        records = [
            Record(str(i), ImageArray(image) if hasattr(image, "shape") else ImageFile(Path(image)))
            for i, image in enumerate(images)
        ]
        return [prediction.detections for prediction in self.run(records)]

    def run(self, records: Sequence[Record], **options: int) -> Iterator[Prediction]:
        """As `attempt`, but a bad image raises its error."""
        for result in self.attempt(records, **options):
            if isinstance(result, UserError):
                raise result
            yield result

    def attempt(
        self, records: Sequence[Record], *, batch_size: int = 8, workers: int = 2
    ) -> Iterator[Prediction | UserError]:
        """Streams one result for each record: its prediction, or why it could not be read."""
        size = 1 if len(records) == 1 else batch_size  # Two shapes, so two compilations at most.
        inputs = in_order(or_fault(self._prepare), records, workers if size > 1 else 0)
        while chunk := list(itertools.islice(inputs, size)):
            yield from (item for item in chunk if isinstance(item, UserError))
            if readable := [item for item in chunk if isinstance(item, _Input)]:
                yield from self._predict_batch(readable, size)

    def _prepare(self, record: Record) -> _Input:
        sample = decode(record)
        scaled, factors = self.card.sizing.scale(sample.image)
        if reference := self.card.reference_histogram:
            scaled = match_histogram(scaled, np.array(reference.shares), reference.black_level)
        return _Input(record, sample, self.card.sizing.on_canvas(scaled), factors)

    def _predict_batch(self, inputs: list[_Input], size: int) -> Iterator[Prediction]:
        images = np.zeros((size, *inputs[0].canvas.shape), np.uint8)
        images[: len(inputs)] = [item.canvas for item in inputs]
        found = jax.device_get(_detect(self._detector, self.card.decoding, self._variables, images))
        for item, boxes, labels, scores in zip(inputs, *found, strict=False):
            height, width = item.sample.image.shape[:2]
            boxes = np.clip(boxes / item.box_factors, 0, np.array([width, height] * 2, np.float32))
            keep = (scores > 0) & (boxes[:, 2:] > boxes[:, :2]).all(-1)
            names = tuple(self.card.classes[label] for label in labels[keep])
            yield Prediction(item.record, item.sample, Detections(boxes[keep], scores[keep], names))


@functools.partial(jax.jit, static_argnums=(0, 1))
def _detect(detector: Detector, decoding: Decoding, variables: Any, images: jax.Array) -> Boxes:
    """In full float32, so that a model's boxes differ between machines only by rounding."""
    select = functools.partial(
        best_overall,
        min_score=decoding.min_score,
        iou_threshold=decoding.nms_iou,
        count=decoding.max_boxes,
    )
    with jax.default_matmul_precision("highest"):
        candidates: Any = detector.apply(variables, images)
    return jax.vmap(select)(candidates)
