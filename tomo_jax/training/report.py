"""Gathers what a run's two reports say: one to pass on, and one with the user's pixels."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from ml_collections import ConfigDict

from tomo_jax.data.datasets.task import Task
from tomo_jax.data.records import Record, evenly_spaced
from tomo_jax.evaluation.detections import Detections
from tomo_jax.evaluation.operating_point import Tally, tally
from tomo_jax.inference.predictor import Predictor
from tomo_jax.progress import over_images
from tomo_jax.reporting.charts import class_curves, css_colour, precision_chart, training_charts
from tomo_jax.reporting.pages import figures_in, write_page
from tomo_jax.reporting.pictures import Picture
from tomo_jax.reporting.scores import Scored
from tomo_jax.reporting.tables import Table
from tomo_jax.runtime.event_log import read_scalars
from tomo_jax.runtime.run_folder import RunFolder

_PICTURES, _UNLABELLED_SAMPLE = 4, 200
_SPLIT_WORDS = {"val": "validation", "all": "unsplit"}
_STARTS = {"imagenet": "ImageNet weights", "none": "random weights"}
_SIGNS = {
    "images": ("Images looked at", "{}"),
    "score": ("Mean score of the expected boxes", "{:.2f}"),
    "agreement": ("Their overlap when zoom and tone change", "{:.0%}"),
    "plausible": ("Share that fits the source's layout", "{:.0%}"),
    "index": ("Index", "{:.2f}"),
}


@dataclasses.dataclass(frozen=True)
class Report:
    config: ConfigDict
    task: Task
    predictor: Predictor
    scored: Mapping[str, Scored]
    """By names such as `target_val`."""
    results: dict[str, Any]
    adapted_on: Sequence[Record]

    def write(self, folder: RunFolder) -> None:
        card = self.predictor.card
        # Each domain is shown by its test split, or else its val split.
        splits = {
            d: s for d in ("target", "source") for s in ("val", "test") if f"{d}_{s}" in self.scored
        }
        sets = {domain: self.scored[f"{domain}_{split}"] for domain, split in splits.items()}
        titles = {d: f"the {d}'s {_SPLIT_WORDS.get(s, s)} images" for d, s in splits.items()}
        least = [card.thresholds[name] for name in card.classes]
        tallies = {d: tally(s.matches, s.ranked_scores, least) for d, s in sets.items()}
        summary = [_sentence(titles[d], sets[d].metrics, tallies[d]) for d in sets]
        galleries: dict[str, list[Picture]] = {}
        rates = None
        if "target" not in sets:
            summary.insert(
                0,
                "How well the model works on the target is not known, since it has no test labels.",
            )
            if sample := evenly_spaced(self.task.unlabelled, _UNLABELLED_SAMPLE):
                galleries, rates = self._without_labels(sample)
        if verdict := self.results["verdict"]:
            summary.insert("target" not in sets, f"Judged without labels: {verdict['text']}")
        for domain in list(sets)[:1]:
            records = getattr(self.task, domain).splits[splits[domain]]
            galleries |= self._best_and_worst(
                titles[domain], records, sets[domain], tallies[domain]
            )

        values = {
            "card": card,
            "config": self.config,
            "synthetic": card.synthetic,
            "devices": self.results["devices"],
            "start": _STARTS.get(self.config.model.weights, "weights that the user gave"),
            "adapted": bool(self.adapted_on),
            "summary": summary,
            "notes": self._notes(),
            "data": self._data_table(),
            "scores": [_score_table(titles[d], sets[d].metrics, tallies[d]) for d in sets],
            "rates": rates,
            "signs": verdict and _signs_table(verdict, self.config.train.labels),
            "few": len(self.task.few),
            "precision": [
                precision_chart(d.capitalize(), class_curves(sets[d].matches, card.classes))
                for d in sets
            ],
            "colours": [(name, css_colour(i)) for i, name in enumerate(card.classes)],
            "training": [*training_charts(read_scalars(folder.tensorboard))],
        }
        anonymous = {title: [p.anonymous for p in each] for title, each in galleries.items()}
        public = {"private": False, "galleries": anonymous, "figures": figures_in(folder.figures)}
        write_page(folder.report, "run.html", **values, **public)
        figures = figures_in(folder.figures, folder.private_figures)
        private = {"private": True, "galleries": galleries, "figures": figures}
        write_page(folder.private_report, "run.html", **values, **private)

    def _notes(self) -> list[str]:
        notes = [*self.results["data_notes"], *self.results["warnings"]]
        if self.results["adapted_on_test_images"]:
            notes.append("The target's test images were among those adapted on, without labels.")
        return notes

    def _data_table(self) -> Table:
        def row(title: str, records: Sequence[Record]) -> list[str]:
            boxes = sum(len(record.class_names) for record in records)
            return [
                title,
                f"{len(records):,}",
                f"{len({r.group for r in records}):,}",
                f"{boxes:,}",
            ]

        rows = [
            row(f"{role}, {_SPLIT_WORDS.get(split, split)}", records)
            for role in ("source", "target")
            for split, records in getattr(self.task, role).splits.items()
            if split in ("val", "test") or role == self.config.train.labels
        ]
        if self.task.few:
            rows.append(row("target, labels learnt", self.task.few))
        if self.adapted_on:
            rows.append([*row("target, adapted on", self.adapted_on)[:2], "–", "–"])
        return Table(
            "The data", ["Set", "Images", "Patients or separate scans", "Labelled boxes"], rows
        )

    def _best_and_worst(
        self, title: str, records: Sequence[Record], scored: Scored, counts: Tally
    ) -> dict[str, list[Picture]]:
        found, missed, false = (part.sum(1) for part in counts)
        captions = [*map("{} found, {} missed, {} false".format, found, missed, false)]
        order = np.lexsort((-found, missed + false)).tolist()
        shown = [each.above(self.predictor.card.thresholds) for each in scored.detections]
        best, worst = self._ends(order, records, shown, captions)
        return {f"The best of {title}": best, f"The worst of {title}": worst}

    def _without_labels(self, records: Sequence[Record]) -> tuple[dict[str, list[Picture]], Table]:
        card, source = self.predictor.card, self.task.source.labelled("train")
        results = over_images(self.predictor.attempt(records), "Looking", len(records))
        # Under `source_only` nothing has read these yet, and one may be damaged.
        seen = [prediction for prediction in results if isinstance(prediction, tuple)]
        records, shown = (
            [p.record for p in seen],
            [p.detections.above(card.thresholds) for p in seen],
        )
        reviews = [*map(self.predictor.result, seen)]
        captions = ["; ".join(each.reasons) or "nothing doubtful" for each in reviews]
        order = sorted(range(len(seen)), key=lambda i: (reviews[i].doubt, -shown[i].scores.sum()))
        best, worst = self._ends(order, records, shown, captions)

        def rate(name: str, images: Sequence[Sequence[str]]) -> str:
            return f"{sum(name in names for names in images) / max(len(images), 1):.0%}"

        sides = [r.class_names for r in source], [found.names for found in shown]
        rows = [[name, *(rate(name, images) for images in sides)] for name in card.classes]
        header = ["Structure", "Labelled in the source", f"Found in {len(shown)} target images"]
        galleries = {"Target images where the model is surest": best, "…and least sure": worst}
        return galleries, Table("Share of images with each structure", header, rows)

    def _ends(
        self,
        order: list[int],
        records: Sequence[Record],
        shown: Sequence[Detections],
        captions: list[str],
    ) -> tuple[list[Picture], list[Picture]]:
        def pictures(indices: list[int]) -> list[Picture]:
            classes = self.predictor.card.classes
            return [Picture.of(records[i], shown[i], classes, captions[i]) for i in indices]

        count = min(_PICTURES, (len(order) + 1) // 2)
        return pictures(order[:count]), pictures(order[count:][::-1][:_PICTURES])


def _signs_table(verdict: dict[str, Any], learnt: str) -> Table:
    rows = [
        [title, *(form.format(verdict[domain][key]) for domain in ("source", "target"))]
        for key, (title, form) in _SIGNS.items()
    ]
    header = ["Sign", "Source" if learnt == "source" else "Target's validation images", "Target"]
    return Table(f"The verdict: {verdict['grade']}", header, rows)


def _sentence(title: str, metrics: dict[str, Any], counts: Tally) -> str:
    found, missed, false = (int(part.sum()) for part in counts)
    share = f" ({found / (found + missed):.0%})" if found + missed else ""
    return (
        f"In {title}, {metrics['images']:,} in all, the model found {found:,} of "
        f"{found + missed:,} labelled structures{share}, and drew {false:,} false boxes."
    )


def _score_table(title: str, metrics: dict[str, Any], counts: Tally) -> Table:
    def row(name: str, scores: dict[str, Any], column: Any) -> list[str]:
        tallied = (f"{part[:, column].sum():,}" for part in counts)
        return [
            name,
            *tallied,
            *("–" if scores[m] is None else f"{scores[m]:.1f}" for m in ("ap50", "ap")),
        ]

    rows = [row(name, scores, k) for k, (name, scores) in enumerate(metrics["per_class"].items())]
    header = ["Structure", "Found", "Missed", "False", "AP50", "AP50:95"]
    return Table(f"On {title}", header, [*rows, row("All", metrics, slice(None))])
