"""Runs a trained model on images."""

import dataclasses
import functools
import itertools
import os
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import jax
import numpy as np

from tomo_jax.anatomy.review import review
from tomo_jax.data.histogram import match_histogram
from tomo_jax.data.loading import Sample, decode
from tomo_jax.data.pixels.finding import find_scans
from tomo_jax.data.pixels.images import ImageArray
from tomo_jax.data.records import Record
from tomo_jax.data.threads import in_order, or_fault
from tomo_jax.errors import Faults, UserError
from tomo_jax.evaluation.detections import Detections
from tomo_jax.inference.stored_model import Decoding, ModelCard, read_model
from tomo_jax.models.detector import Detector
from tomo_jax.models.head import Boxes
from tomo_jax.models.selection import best_overall
from tomo_jax.runtime.devices import Devices
from tomo_jax.runtime.inputs import local_scans

ImageLike = str | os.PathLike[str] | np.ndarray


class Prediction(NamedTuple):
    record: Record
    sample: Sample
    """The image and its labels, at the original size."""
    detections: Detections


@dataclasses.dataclass(frozen=True)
class Result:
    """What was found in one image, slice or frame, best first."""

    boxes: np.ndarray
    """float32 [n, 4], xyxy in the pixels of the file, where a slice may lie turned."""
    scores: np.ndarray
    names: tuple[str, ...]
    missing: tuple[str, ...]
    """The structures that most of the source's images show, and that were not found."""
    file_name: str
    """Relative to the folder that was given; empty for an array."""
    frame: int | None
    height: int
    width: int
    doubt: float
    """How much the image needs a human look: about the number of structures that may be wrong."""
    reasons: tuple[str, ...]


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
        self._devices = Devices.of(jax.local_devices())
        self._variables = jax.device_put(variables, self._devices.replicated)

    @classmethod
    def load(cls, workdir: str | os.PathLike[str]) -> "Predictor":
        return cls(*read_model(workdir))

    def predict(self, images: Iterable[ImageLike], threshold: float | None = None) -> list[Result]:
        """One result for each image, in order; a volume, video or folder gives one for each of its.

        An image is a path, or an array of uint8, uint16 or int16: grey [height, width] or RGB
        [height, width, 3]. Boxes that score below `threshold`, by default their class's own, are
        left out. Raises `tomo_jax.errors.UserError` if an image cannot be used.
        """
        if isinstance(images, str | os.PathLike):
            raise UserError("predict takes a list of images: put a single path in brackets.")

        def records_of(image: Any) -> Iterable[Record]:
            if hasattr(image, "shape"):
                return [Record("", ImageArray(image))]
            faults = Faults()
            scans = faults.or_result(
                find_scans(local_scans(os.fspath(image)), self.card.reading, faults)
            )
            return (record for scan in scans for record in scan.stream())

        records = itertools.chain.from_iterable(map(records_of, images))
        return [self.result(prediction, threshold) for prediction in self.run(records)]

    def result(self, prediction: Prediction, threshold: float | None = None) -> Result:
        record, sample, found = prediction
        card, thresholds = self.card, self.card.thresholds_or(threshold)
        boxes, scores, names = found.above(thresholds)
        height, width = record.plane.stored_size if record.plane else sample.image.shape[:2]
        boxes = record.plane.boxes_as_stored(boxes) if record.plane else boxes
        missing = card.missing_among(names)
        doubts = review(
            found, {n: thresholds[n] for n in card.classes}, missing, card.rates, card.layout
        )
        return Result(
            boxes, scores, names, missing, record.name, record.frame, height, width, *doubts
        )

    def run(self, records: Iterable[Record], **options: int) -> Iterator[Prediction]:
        """As `attempt`, but a bad image raises its error."""
        for result in self.attempt(records, **options):
            if isinstance(result, UserError):
                raise result
            yield result

    def attempt(
        self, records: Iterable[Record], *, batch_size: int = 8, workers: int = 2
    ) -> Iterator[Prediction | UserError]:
        """Streams one result for each record: its prediction, or why it could not be read."""
        rest = iter(records)
        first = list(itertools.islice(rest, 2))
        # Two shapes, so two compilations at most.
        size = 1 if len(first) == 1 else -(-batch_size // self._devices.count) * self._devices.count
        prepare = or_fault(self._prepare)
        inputs = in_order(prepare, itertools.chain(first, rest), workers if size > 1 else 0)
        running: Iterable[Prediction] = ()
        while chunk := list(itertools.islice(inputs, size)):
            yield from (item for item in chunk if isinstance(item, UserError))
            # The device starts on this batch before the last one's results are handed on.
            finished, running = (
                running,
                self._start([x for x in chunk if isinstance(x, _Input)], size),
            )
            yield from finished
        yield from running

    def _prepare(self, record: Record) -> _Input:
        sample = decode(record)
        scaled, factors = self.card.sizing.scale(sample.image)
        if reference := self.card.reference_histogram:
            scaled = match_histogram(scaled, np.array(reference.shares), reference.black_level)
        return _Input(record, sample, self.card.sizing.on_canvas(scaled), factors)

    def _start(self, inputs: list[_Input], size: int) -> Iterable[Prediction]:
        if not inputs:
            return ()
        images = np.zeros((size, *inputs[0].canvas.shape), np.uint8)
        images[: len(inputs)] = [item.canvas for item in inputs]
        placed = jax.device_put(images, self._devices.by_batch) if size > 1 else images
        found = detect(self._detector, self.card.decoding, self._variables, placed)
        return self._in_original_pixels(inputs, found)

    def _in_original_pixels(self, inputs: list[_Input], found: Boxes) -> Iterator[Prediction]:
        for item, boxes, labels, scores in zip(inputs, *jax.device_get(found), strict=False):
            height, width = item.sample.image.shape[:2]
            boxes = np.clip(boxes / item.box_factors, 0, np.array([width, height] * 2, np.float32))
            keep = (scores > 0) & (boxes[:, 2:] > boxes[:, :2]).all(-1)
            names = tuple(self.card.classes[label] for label in labels[keep])
            yield Prediction(item.record, item.sample, Detections(boxes[keep], scores[keep], names))


def best_boxes(detector: Detector, decoding: Decoding, variables: Any, images: Any) -> Boxes:
    """In full float32, so that a model's boxes differ between machines only by rounding."""
    select = functools.partial(
        best_overall,
        min_score=decoding.min_score,
        iou_threshold=decoding.nms_iou,
        count=decoding.max_boxes,
        voting=decoding.voting,
    )
    with jax.default_matmul_precision("highest"):
        candidates: Any = detector.apply(variables, images)
    return jax.vmap(select)(candidates)


detect = jax.jit(best_boxes, static_argnums=(0, 1))
