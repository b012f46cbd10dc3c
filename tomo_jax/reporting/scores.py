"""Scores a model on labelled records, and shows the result."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tomo_jax.data.loading import decode
from tomo_jax.data.records import Record
from tomo_jax.evaluation.detections import Detections
from tomo_jax.evaluation.matches import Matches, match
from tomo_jax.evaluation.precision import METRICS, average_precision
from tomo_jax.inference.predictor import Predictor
from tomo_jax.progress import over_images
from tomo_jax.reporting.overlays import overlay_folder, write_overlay
from tomo_jax.reporting.tables import Table, as_plain_text
from tomo_jax.runtime import cluster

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
    """Average precision over all records, of which each host predicts its share.

    All hosts must call it. A few images from all over the set are drawn to `overlays`.
    """
    card, hosts = predictor.card, cluster.size()
    own = records[cluster.rank() :: hosts]
    predictions = over_images(predictor.run(own, **options), "Scoring", len(own))
    shares = cluster.gathered([(sample.labels, found) for _, sample, found in predictions])
    pairs = [shares[index % hosts][index // hosts] for index in range(len(records))]
    detections = [found for _, found in pairs]
    if overlays:
        overlay_folder(overlays)
        for index in range(0, len(records), -(-len(records) // _OVERLAYS)):
            path = overlays / f"{index}_{Path(records[index].name).stem[:60]}.png"
            shown = detections[index].above(card.thresholds)
            write_overlay(path, decode(records[index]), shown, card.classes)
    groups = (record.group for record in records)
    matches = match(
        ((*pair, group) for pair, group in zip(pairs, groups, strict=True)), card.classes
    )
    return Scored(average_precision(matches, card.classes), matches, detections)


def score_table(rows: Mapping[str, Mapping[str, Any]]) -> str:
    """Aligned text with a line for each set of scores."""
    cells = [
        [title, *("-" if scores[m] is None else f"{scores[m]:.1f}" for m in METRICS)]
        for title, scores in rows.items()
    ]
    return as_plain_text(Table("", ["", *_HEADINGS], cells)).strip("\n")
