"""A handful of labelled target images, to learn beside the source's."""

import dataclasses
import logging
from pathlib import Path

from tomo_jax.data.datasets.folders import read_domain
from tomo_jax.data.datasets.splits import numbered_patient, with_patients, with_short_loops
from tomo_jax.data.datasets.task import Task
from tomo_jax.data.labels.classes import require_known_classes
from tomo_jax.data.pixels.scans import LOOP_FRAMES
from tomo_jax.data.records import Record, staggered, without
from tomo_jax.errors import UserError

log = logging.getLogger(__name__)


def with_few_labels(task: Task, path: str | None, count: int | None) -> Task:
    """See the `few.*` keys. No patient that is learnt stays in the target's val or test split."""
    if not path and not count:
        return task
    domain = task.target
    if path:
        domain = read_domain(Path(path), task.reading).renamed(task.class_map)
        domain = with_patients(domain, task.reading.patient_pattern)
        domain = with_short_loops(domain, task.reading.max_frames or LOOP_FRAMES)
    labelled = domain.labelled("train")
    if count and count > len(labelled):
        raise UserError(
            f"few.count is {count}, but {domain.origin} has {len(labelled)} to learn from."
        )
    few = staggered(labelled, count) if count else labelled
    require_known_classes(few, task.classes, domain.origin)
    splits = dict(task.target.splits)
    for split in splits.keys() & {"val", "test"}:
        unseen = _unrelated(splits[split], few)
        if dropped := len(splits[split]) - len(unseen):
            log.warning(
                "Left %d of the target's %s images unscored: their scan or patient is learnt.",
                dropped,
                split,
            )
        splits[split] = unseen
    target = dataclasses.replace(
        task.target, splits={s: set_ for s, set_ in splits.items() if set_}
    )
    return dataclasses.replace(task, target=target, few=few)


def _unrelated(records: list[Record], learnt: list[Record]) -> list[Record]:
    """Of no patient who has a learnt file, or a copy of one."""
    contents = {record.pixels.fingerprint() for record in learnt}
    others = {id(r) for r in without(records, learnt) if r.pixels.fingerprint() not in contents}
    groups = {r.group for r in records if id(r) not in others}
    groups |= {patient for r in learnt for patient in (r.patient, numbered_patient(r)) if patient}
    return [record for record in records if record.group not in groups]
