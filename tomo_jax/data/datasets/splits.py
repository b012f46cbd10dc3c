"""Patients and splits, for data that comes without them."""

import collections
import dataclasses
import hashlib
import itertools
import logging
import os
import re
from collections.abc import Collection, Iterable, Iterator, Mapping

from tomo_jax.data.datasets.domain import SPLITS, UNSPLIT, Domain
from tomo_jax.data.records import Record, staggered
from tomo_jax.errors import UserError, listing

_VAL_SHARE, _TEST_SHARE = 0.1, 0.2
_NUMBERED_PATIENT = re.compile(r"(?i)(?<![a-z])(patient|subject|sub)[_ -]?\d+")
log = logging.getLogger(__name__)


def split_patients(patients: Iterable[str], tested: Collection[str] = ()) -> dict[str, str]:
    """Each patient's split, in the ratio 7:1:2. Those in `tested`, if any, are the test split.

    Patients are ranked by a hash of their ids, so neither seed, order nor place matters, and one
    patient more or fewer moves at most two others.
    """
    ranked = sorted(set(patients), key=lambda id_: hashlib.sha256(os.fsencode(id_)).digest())
    tests = max(round(_TEST_SHARE * len(ranked)), len(ranked) > 1)
    test = {id_ for id_ in ranked if id_ in tested} or set(ranked[:tests])
    rest = [id_ for id_ in ranked if id_ not in test]
    vals = min(max(round(_VAL_SHARE * len(ranked)), 1), len(rest) - 1)
    others = {id_: "val" if rank < vals else "train" for rank, id_ in enumerate(rest)}
    return others | dict.fromkeys(test, "test")


def by_split(records: Iterable[Record], split_of: Mapping[str, str]) -> dict[str, list[Record]]:
    """Sorts records by their patient's split, or their own if they have no patient."""
    splits: dict[str, list[Record]] = {split: [] for split in SPLITS}
    for record in records:
        splits[split_of[record.group]].append(record)
    return {split: records for split, records in splits.items() if records}


def with_patients(domain: Domain, pattern: str) -> Domain:
    """Reads each labelled image's patient from its path. See `data.patient_pattern`."""
    records = [record for split in domain.splits.values() for record in split]
    matches = {
        r.name: re.search(pattern, r.name.rpartition("/")[2]) or re.search(pattern, r.name)
        for r in (records if pattern else ())
    }
    patients = {name: m[min(m.re.groups, 1)] for name, m in matches.items() if m}
    if not patients:  # The pattern is for the other domain's names.
        return domain
    if others := [name for name in matches if not patients.get(name)]:
        raise UserError(
            f"data.patient_pattern finds no patient in {listing(others, 3)} in {domain.origin}."
        )
    splits = {
        split: [dataclasses.replace(record, patient=patients[record.name]) for record in records]
        for split, records in domain.splits.items()
    }
    return dataclasses.replace(domain, splits=splits)


def with_splits(domain: Domain, rule: str) -> Domain:
    """Splits a set that has no splits, if it has enough independent parts. See `data.split`."""
    records = domain.splits.get(UNSPLIT, [])
    records = _by_numbered_patient(records) if rule == "auto" else records
    nameless = [record for record in records if record.patient is None]
    if not records or rule == "none" or (nameless and rule == "patient"):
        return domain
    note = "The data came without splits, and was split 7:1:2 by patient, video or volume."
    if nameless:
        # Imported only now, since SciPy takes a while to load.
        from tomo_jax.data.datasets.duplicates import near_duplicate_groups

        firsts = (nameless[index].name for index in near_duplicate_groups(nameless))
        records = [dataclasses.replace(r, patient=r.patient or next(firsts)) for r in records]
        note = (
            "The data names no patients, and was split by image, 7:1:2, with near-duplicates "
            "together. A patient may be in two splits, which flatters the scores; "
            "data.patient_pattern prevents it."
        )
    if len({record.group for record in records}) < len(SPLITS):
        log.warning("%s has too few patients or distinct images to be split.", domain.origin)
        return domain
    splits = by_split(records, split_patients(record.group for record in records))
    return dataclasses.replace(domain, splits=splits, notes=(*domain.notes, note))


def numbered_patient(record: Record) -> str | None:
    match = record.group in record.name and _NUMBERED_PATIENT.search(record.name)
    return match[0].lower() if match else None


def _by_numbered_patient(records: list[Record]) -> list[Record]:
    """Joins the files of patient0001, if all paths are like that and no id says otherwise."""
    patients = [*filter(None, map(numbered_patient, records))]
    if len(patients) < len(records) or len(set(patients)) < len(SPLITS):
        return records
    return [dataclasses.replace(r, patient=p) for r, p in zip(records, patients, strict=True)]


def with_short_loops(domain: Domain, most: int) -> Domain:
    """Thins the labelled frames of each loop that is trained on, so none outweighs the others."""
    split = "train" if "train" in domain.splits else UNSPLIT
    loops = collections.defaultdict(list)
    for index, record in enumerate(domain.splits.get(split, ())):
        if record.in_loop:
            loops[record.pixels.place].append(index)
    if not (long := [frames for frames in loops.values() if len(frames) > most]):
        return domain
    log.info("Training on %d frames of each of %d longer loops (data.max_frames).", most, len(long))
    dropped = {index for frames in long for index in {*frames} - {*staggered(frames, most)}}
    records = [record for index, record in enumerate(domain.splits[split]) if index not in dropped]
    return dataclasses.replace(domain, splits=domain.splits | {split: records})


def shared_between_splits(domain: Domain) -> Iterator[tuple[str, str, list[str]]]:
    """Pairs of splits, and the patients or files that are in both."""
    groups = {split: {record.group for record in set_} for split, set_ in domain.splits.items()}
    for first, second in itertools.combinations(groups, 2):
        if shared := sorted(groups[first] & groups[second]):
            yield first, second, shared
