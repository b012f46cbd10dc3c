"""Scores a model on labelled records, and shows the result."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from tomo_jax.data.records import Labels, Record
from tomo_jax.evaluation.detections import Detections
from tomo_jax.evaluation.matches import Matches, match
from tomo_jax.evaluation.precision import METRICS, average_precision
from tomo_jax.inference.predictor import Predictor
from tomo_jax.progress import over_images
from tomo_jax.reporting.overlays import write_overlay

_OVERLAYS = 12
_HEADINGS = ("AP50", "VOC07", "AP50:95")


def score(
    predictor: Predictor, records: Sequence[Record], overlays: Path | None = None, **options: int
) -> tuple[dict[str, Any], Matches]:
    """Average precision over all records, and the matches behind it.

    A few images from all over the set are drawn to `overlays`.
    """
    classes = predictor.card.classes
    spacing = -(-len(records) // _OVERLAYS)

    def truth_and_detections() -> Iterator[tuple[Labels, Detections, str]]:
        predictions = over_images(predictor.run(records, **options), "Scoring", len(records))
        for index, prediction in enumerate(predictions):
            if overlays and index % spacing == 0:
                name = f"{index}_{Path(prediction.record.name).stem[:100]}.png"
                write_overlay(overlays / name, prediction, classes)
            yield prediction.sample.labels, prediction.detections, prediction.record.group

    matches = match(truth_and_detections(), classes)
    return average_precision(matches, classes), matches


def score_table(rows: Mapping[str, Mapping[str, Any]]) -> str:
    """Aligned text with a line for each set of scores."""
    width = max(map(len, rows))

    def line(title: str, cells: Sequence[str]) -> str:
        return title.ljust(width) + "".join(cell.rjust(9) for cell in cells)

    lines = [
        line(title, ["-" if scores[m] is None else f"{scores[m]:.1f}" for m in METRICS])
        for title, scores in rows.items()
    ]
    return "\n".join([line("", _HEADINGS), *lines])
