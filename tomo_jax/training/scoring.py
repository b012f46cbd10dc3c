"""Scores a run on the labelled val and test splits of both domains."""

import dataclasses
import json
import logging
from pathlib import Path
from typing import Any

from tomo_jax.data.datasets.task import Task
from tomo_jax.data.loading import survey
from tomo_jax.data.records import Record, without
from tomo_jax.errors import UserError
from tomo_jax.evaluation.operating_point import best_thresholds
from tomo_jax.inference.predictor import Predictor
from tomo_jax.inference.stored_model import ModelCard
from tomo_jax.reporting.scores import Scored, score, score_table
from tomo_jax.runtime.files import write_arrays
from tomo_jax.runtime.run_folder import RunFolder

_DOMAINS = ("source", "target")
_HIGHEST_IOU_THRESHOLD = 0.6
"""The quality head scores the expected IoU, which falls on a new scanner. A threshold just below
the source's tight boxes would call a structure missing whose box is merely looser."""
log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Scoring:
    sets: dict[str, list[Record]]
    """By names such as `target_val`."""
    fingerprints: dict[str, str]

    @classmethod
    def checked(cls, task: Task, workers: int) -> "Scoring":
        """Reads every image now, so that a bad one does not wait for the end of training."""
        sets = {
            f"{domain}_{split}": records
            for split in ("val", "test")
            for domain in _DOMAINS
            if (records := getattr(task, domain).splits.get(split))
        }
        on_disk = {} if task.synthetic else sets
        return cls(sets, {name: survey(records, workers) for name, records in on_disk.items()})

    def require_same_sets(self, results: Path) -> None:
        """Scores may be added to a run's results, but not replaced by another set's."""
        try:
            before = json.loads(results.read_bytes())["scored_sets"] if results.exists() else {}
        except (ValueError, KeyError, TypeError) as error:
            raise UserError(f"{results} is damaged. Delete it to score the run again.") from error
        if changed := [name for name in before if before[name] != self.fingerprints.get(name)]:
            raise UserError(
                f"{results} holds scores on other images or labels ({', '.join(changed)}). Use "
                "`evaluate` to score this model on another set, or choose another --workdir."
            )

    def validate(self, predictor: Predictor, step: int) -> dict[str, float]:
        scalars = {}
        for domain in _DOMAINS:
            records = self.sets.get(f"{domain}_val")
            if records and (ap50 := score(predictor, records).metrics["ap50"]) is not None:
                scalars[f"val/{domain}_ap50"] = ap50
                log.info("Step %d: %.1f AP50 on the %s's val.", step, ap50, domain)
        return scalars

    def overlaps(self, name: str, adapted_on: list[Record]) -> bool:
        scored = self.sets.get(name, [])
        return len(without(scored, adapted_on)) < len(scored)

    def calibrated(self, predictor: Predictor, domain: str) -> ModelCard:
        """The card with the thresholds that suit the val split of the domain that was learnt."""
        if records := self.sets.get(f"{domain}_val"):
            scored = score(predictor, records)
            if best := best_thresholds(scored.matches, scored.ranked_scores):
                model = predictor.card.architecture
                if model.quality and model.head == "fcos":
                    best = [min(threshold, _HIGHEST_IOU_THRESHOLD) for threshold in best]
                thresholds = dict(zip(predictor.card.classes, best, strict=True))
                return dataclasses.replace(predictor.card, thresholds=thresholds, calibrated=True)
        return predictor.card

    def score_all(self, predictor: Predictor, folder: RunFolder | None) -> dict[str, Scored]:
        scored = {}
        for name, records in self.sets.items():
            scored[name] = score(predictor, records, folder.private / name if folder else None)
            if folder:
                write_arrays(folder.matches(name), scored[name].matches)
        return scored

    def results(
        self, scored: dict[str, Scored], adapted_on: list[Record], synthetic: bool
    ) -> dict[str, Any]:
        """The scores' part of results.json."""
        scores = {name: each.metrics for name, each in scored.items()}
        if scores:
            data = " on SYNTHETIC images" if synthetic else ""
            log.info("Scores%s:\n%s", data, score_table(scores))
        saw_test_images = self.overlaps("target_test", adapted_on)
        if "target_test" not in self.sets:
            log.info("The target has no test labels, so it is not scored there.")
        elif saw_test_images:
            log.info(
                "The target's test images were among those adapted on, without their labels. "
                "data.hold_out_target=true leaves them out."
            )
        return {
            "adapted_on_test_images": saw_test_images,
            **{domain: scores.get(f"{domain}_test") for domain in _DOMAINS},
            "val": {domain: scores.get(f"{domain}_val") for domain in _DOMAINS},
            "scored_sets": self.fingerprints,
        }
