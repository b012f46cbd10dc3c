"""Scores a model on labelled records, and shows the result."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tomo_jax.data.records import Labels, Record
from tomo_jax.evaluation.detections import Detections
from tomo_jax.evaluation.matches import Matches, match
from tomo_jax.evaluation.precision import METRICS, average_precision
from tomo_jax.inference.predictor import Predictor
from tomo_jax.progress import over_images
from tomo_jax.reporting.overlays import overlay_folder, write_overlay
from tomo_jax.reporting.tables import Table, as_plain_text

_OVERLAYS = 12
_HEADINGS = ("AP50", "VOC07", "AP50:95")


class Scored(NamedTuple):
    metrics: dict[str, Any]
    matches: Matches
    detections: list[Detections]
    """By image."""

    @property
    def ranked_scores(self) -> np.ndarray:
        """In the order of the matches."""
        return np.sort(np.concatenate([found.scores for found in self.detections]))[::-1]


def score(
    predictor: Predictor, records: Sequence[Record], overlays: Path | None = None, **options: int
) -> Scored:
    """Average precision over all records. A few from all over the set are drawn to `overlays`."""
    card, detections = predictor.card, []
    overlays = overlays and overlay_folder(overlays)
    spacing = -(-len(records) // _OVERLAYS)

    def truth_and_detections() -> Iterator[tuple[Labels, Detections, str]]:
        predictions = over_images(predictor.run(records, **options), "Scoring", len(records))
        for index, (record, sample, found) in enumerate(predictions):
            if overlays and index % spacing == 0:
                name = f"{index}_{Path(record.name).stem[:60]}.png"
                write_overlay(overlays / name, sample, found.above(card.threshold), card.classes)
            detections.append(found)
            yield sample.labels, found, record.group

    matches = match(truth_and_detections(), card.classes)
    return Scored(average_precision(matches, card.classes), matches, detections)


def score_table(rows: Mapping[str, Mapping[str, Any]]) -> str:
    """Aligned text with a line for each set of scores."""
    cells = [
        [title, *("-" if scores[m] is None else f"{scores[m]:.1f}" for m in METRICS)]
        for title, scores in rows.items()
    ]
    return as_plain_text(Table("", ["", *_HEADINGS], cells)).strip("\n")
