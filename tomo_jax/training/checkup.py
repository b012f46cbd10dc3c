"""Reads all of a task's data as training would, and finds every fault in one pass."""

import collections
import contextlib
import dataclasses
import functools
import logging
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from tomo_jax.config.settings import Settings
from tomo_jax.data.datasets.catalogue import load_data_set
from tomo_jax.data.datasets.domain import UNSPLIT, DataSet, Domain
from tomo_jax.data.datasets.few_labels import with_few_labels
from tomo_jax.data.datasets.splits import shared_between_splits
from tomo_jax.data.datasets.task import Task
from tomo_jax.data.histogram import histogram
from tomo_jax.data.labels.classes import parse_class_map
from tomo_jax.data.limits import MAX_FRAMES
from tomo_jax.data.loading import Sample, decode, survey
from tomo_jax.data.reading import Reading
from tomo_jax.data.records import Labels, Record, evenly_spaced
from tomo_jax.data.sizing import Sizing
from tomo_jax.data.threads import successes
from tomo_jax.errors import Faults, UserError, listing
from tomo_jax.runtime.inputs import local_data

UNLABELLED = "unlabelled"
_SHOWN = 16
_THUMBNAIL = Sizing(384, 384, 384, 384)
_TOLERATED_OVERHANG = 1.0  # pixels


@dataclasses.dataclass
class DomainSummary:
    splits: dict[str, dict[str, Any]] = dataclasses.field(default_factory=dict)
    short_sides: dict[str, list[float]] = dataclasses.field(default_factory=dict)
    """Of each class's boxes, in the network's pixels."""
    grey_levels: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros(256, np.int64))
    examples: list[tuple[str, Sample]] = dataclasses.field(default_factory=list)


class Checkup(NamedTuple):
    domains: dict[str, DomainSummary]
    notes: list[str]
    blocking: list[str]
    """The faults that training would refuse."""
    others: list[str]


def check(values: Settings, *, is_task: bool, classes: Sequence[str] | None = None) -> Checkup:
    """Without `is_task`, the source is a lone domain, which may as well be a target.

    `classes` are those of a model that the run starts from.
    """
    faults, others = Faults(), Faults()
    root, *paths = (local_data(values[f"data.{key}"]) for key in ("root", "source", "target"))
    reading = dataclasses.replace(Reading.of("custom", values), max_frames=MAX_FRAMES)
    class_map = parse_class_map(values["data.class_map"])
    with _warnings_into(others):
        data = faults.attempt(load_data_set, values["data.task"], root, paths, reading)
        domains = {
            role: dataclasses.replace(d, find_unlabelled=functools.cache(d.find_unlabelled))
            for role, d in zip(
                ("source", "target"), data.domains.values() if data else (), strict=False
            )
        }
        if data and domains and (is_task or domains["source"].splits.keys() & {"train", UNSPLIT}):
            whole = dataclasses.replace(data, domains=domains)
            faults.attempt(
                _require_trainable, whole, class_map, values if is_task else None, classes
            )
        sides = values["data.short_side"], values["data.long_side"]
        inspector = _Inspector(Sizing(*sides, sides[1], sides[1]), faults, others, values)
        summaries = {
            role: inspector.summary(domain.renamed(class_map), adapted_on=role == "target")
            for role, domain in domains.items()
        }
    notes = [*dict.fromkeys(note for domain in domains.values() for note in domain.notes)]
    return Checkup(
        summaries,
        notes,
        list(faults.messages),
        [m for m in others.messages if m not in faults.messages],
    )


def _require_trainable(
    data: DataSet, class_map: dict[str, str], values: Settings | None, classes: Sequence[str] | None
) -> None:
    task = Task.of(data, class_map)
    task.with_classes(classes or task.classes)
    task.training_records(values["train.labels"] if values else "source")
    if values and values["train.labels"] == "source":
        few = with_few_labels(task, local_data(values["few.labels"]), values["few.count"]).few
        survey(few, values["data.workers"])
    if values and _adapts(values):
        adapted = task.without_held_out_target() if values["data.hold_out_target"] else task
        adapted.require_unlabelled()


def _adapts(values: Settings) -> bool:
    return any(values[key] for key in values if key.endswith(".enabled") or key == "adapt.terms")


@dataclasses.dataclass(frozen=True)
class _Inspector:
    sizing: Sizing
    faults: Faults
    others: Faults
    values: Settings

    def summary(self, domain: Domain, adapted_on: bool) -> DomainSummary:
        sets, summary = dict(domain.splits), DomainSummary()
        if adapted_on or not (sets or self.faults.messages):
            labelled = {_identity(record) for records in sets.values() for record in records}
            unlabelled = self.faults.attempt(domain.find_unlabelled) or []
            sets[UNLABELLED] = [r for r in unlabelled if _identity(r) not in labelled]
        for first, second, shared in shared_between_splits(domain):
            self.others.add(
                f"{domain.origin}: {len(shared)} patients or images are in both {first} and "
                f"{second}, which flatters the scores: {listing(shared, 20)}."
            )
        first_seen: dict[bytes, tuple[str, Record]] = {}
        for split, records in sets.items():
            if records:
                shown = max(_SHOWN // sum(map(bool, sets.values())), 1)
                unread = adapted_on and split not in ("val", "test") and self._is_unread(split)
                inspector = dataclasses.replace(self, faults=self.others) if unread else self
                inspector._add_split(summary, split, records, shown, first_seen)
                if unread and _adapts(self.values):  # Its labels are not read, but its pixels are.
                    read = successes(
                        lambda r: r.pixels.read().size, records, "Checking", self.faults
                    )
                    collections.deque(read, maxlen=0)
        return summary

    def _is_unread(self, split: str) -> bool:
        """Whether training leaves one of the target's training sets, as it is here, alone."""
        is_read = (
            _adapts(self.values) if split == UNLABELLED else self.values["train.labels"] == "target"
        )
        return not is_read

    def _add_split(
        self,
        summary: DomainSummary,
        split: str,
        records: Sequence[Record],
        shown: int,
        first_seen: dict[bytes, tuple[str, Record]],
    ) -> None:
        def inspect(record: Record) -> tuple[Record, Sample, np.ndarray, bytes]:
            sample = decode(record)
            return record, sample, histogram(sample.image), record.pixels.fingerprint()

        with_boxes = [record for record in records if record.class_names] or records
        chosen, classes = set(map(id, evenly_spaced(with_boxes, shown))), collections.Counter[str]()
        for record, sample, counts, digest in successes(inspect, records, "Checking", self.faults):
            (boxes, names), size = sample.labels, sample.image.shape[:2]
            self._report_boxes(record, *size)
            classes.update(names)
            summary.grey_levels += counts
            zoom = self.sizing.scaled_size(*size)[0] / size[0]
            for name, side in zip(names, zoom * (boxes[:, 2:] - boxes[:, :2]).min(1), strict=True):
                summary.short_sides.setdefault(name, []).append(float(side))
            other_split, other = first_seen.setdefault(digest, (split, record))
            is_blank = np.count_nonzero(counts) == 1
            if (
                split not in (other_split, UNLABELLED)
                and other.group != record.group
                and not is_blank
            ):
                self.others.add(
                    f"{record.pixels} in {split} is a copy of {other.pixels} in {other_split}."
                )
            if id(record) in chosen:
                small, factors = _THUMBNAIL.scale(sample.image)
                frame = "" if record.frame is None else f" [{record.frame}]"
                title = f"{split}: {record.name[-32:]}{frame}"
                summary.examples.append((title, Sample(small, Labels(boxes * factors, names))))
        if (
            not classes
            and any(record.class_names for record in records)
            and not self.faults.messages
        ):
            self.faults.add(
                f"Every box is empty or outside its image in {split}, as in {records[0].pixels}."
            )
        summary.splits[split] = {
            "images": len(records),
            "groups": len({record.group for record in records}),
            "boxes": classes.total(),
            "classes": dict(classes),
        }

    def _report_boxes(self, record: Record, height: int, width: int) -> None:
        for box, name in zip(*record.labels or ((), ()), strict=True):
            cut = np.clip(box, 0, [width, height] * 2)
            if (cut[2:] <= cut[:2]).any():
                fate = "is empty" if (box[2:] <= box[:2]).any() else "lies outside the image"
                self.others.add(
                    f"{record.pixels}: {_box_text(record, box, name)} {fate}, and is dropped."
                )
            elif np.abs(cut - box).max() > _TOLERATED_OVERHANG:
                self.others.add(
                    f"{record.pixels}: {_box_text(record, box, name)} lies partly outside the "
                    "image, and is cut."
                )


def _identity(record: Record) -> tuple[object, ...]:
    return record.pixels.place, record.frame, record.name.rpartition("/")[2]


def _box_text(record: Record, box: np.ndarray, name: str) -> str:
    stored = record.plane.boxes_as_stored(box)[0] if record.plane else box
    return f"the {name} box [{', '.join(f'{side:g}' for side in stored.round(1))}]"


@contextlib.contextmanager
def _warnings_into(faults: Faults) -> Iterator[None]:
    """What a reader only warns of is a fault too."""

    def divert(record: logging.LogRecord) -> bool:
        if record.levelno == logging.WARNING:
            faults.add(UserError(record.getMessage()))
        return False

    logger, catcher = logging.getLogger("tomo_jax"), logging.StreamHandler()
    catcher.addFilter(divert)
    logger.addHandler(catcher)
    try:
        yield
    finally:
        logger.removeHandler(catcher)
