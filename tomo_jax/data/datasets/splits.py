"""Splits for data that comes without them."""

import dataclasses
import hashlib
import os
from collections.abc import Collection, Iterable, Mapping

from tomo_jax.data.datasets.domain import SPLITS, UNSPLIT, Domain
from tomo_jax.data.records import Record

_VAL_SHARE, _TEST_SHARE = 0.1, 0.2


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


def with_patient_splits(domain: Domain) -> Domain:
    """Splits a set that has no splits, if it names enough patients."""
    records = domain.splits.get(UNSPLIT, [])
    patients = {record.patient for record in records}
    if None in patients or len(patients) < len(SPLITS):
        return domain
    splits = by_split(records, split_patients(record.group for record in records))
    notes = *domain.notes, "The data came without splits, and was split 7:1:2 by patient."
    return dataclasses.replace(domain, splits=splits, notes=notes)
