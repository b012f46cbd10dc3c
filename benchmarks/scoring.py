"""Scoring detections and opening a label file, at two sizes to show how they grow."""

import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from inputs import write_labels
from timing import Timing, in_fresh_process, measure, report
from tomo_jax.config.settings import Settings
from tomo_jax.data.datasets.folders import read_domain
from tomo_jax.data.reading import Reading
from tomo_jax.data.records import Labels
from tomo_jax.evaluation.detections import Detections
from tomo_jax.evaluation.matches import match
from tomo_jax.evaluation.precision import average_precision

_CLASSES = tuple("abcdefghi")
_DETECTIONS, _BOXES_IN_FILE = 100, 5


def time_scoring(count: int) -> Timing:
    """Nine true boxes an image, and 100 detections round them."""
    rng = np.random.default_rng(0)

    def image() -> tuple[Labels, Detections]:
        corners = rng.uniform(0, 500, (len(_CLASSES), 2))
        truth, near = np.hstack([corners, corners + 80]), rng.integers(9, size=_DETECTIONS)
        boxes = (truth[near] + rng.normal(0, 20, (_DETECTIONS, 4))).astype(np.float32)
        scores = np.sort(rng.random(_DETECTIONS, np.float32))[::-1]
        return Labels(truth, _CLASSES), Detections(boxes, scores, tuple(_CLASSES[i] for i in near))

    examples = [image() for _ in range(500)]

    def images() -> Iterator[Any]:
        return ((*examples[i % len(examples)], i) for i in range(count))

    return measure(lambda _: average_precision(match(images(), _CLASSES), _CLASSES), [None], 1, 0)


def time_opening(file: Path) -> Timing:
    return measure(lambda _: read_domain(file, Reading.of()), [None], 1, 0)


def run(settings: Settings, repeats: int, with_peer: bool) -> None:
    def show(name: str, timing: Timing) -> None:
        report(name, f"{timing.median:8.1f} s  peak {timing.peak_bytes / 1e9:.2f} GB")

    for count in (10_000, 100_000):
        show(f"scoring {count:,} images", in_fresh_process(time_scoring, count))
    for count in (10_000, 100_000):
        with tempfile.TemporaryDirectory() as folder:
            file, names = Path(folder, "labels.json"), [f"{i}.png" for i in range(count)]
            for name in names:
                Path(folder, name).touch()
            in_fresh_process(write_labels, file, names, _BOXES_IN_FILE)
            show(f"opening COCO labels of {count:,} images", in_fresh_process(time_opening, file))
