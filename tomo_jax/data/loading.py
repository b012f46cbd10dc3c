"""Decodes records: one at a time, or all of them as a check."""

import hashlib
import logging
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from tomo_jax.data.records import Labels, Record
from tomo_jax.data.sizing import Sizing
from tomo_jax.data.threads import successes
from tomo_jax.errors import Faults, UserError

_SIZE_SAMPLE = 32
_NO_LABELS = Labels(np.zeros((0, 4), np.float32), ())
log = logging.getLogger(__name__)


class Sample(NamedTuple):
    image: np.ndarray
    labels: Labels


def decode(record: Record) -> Sample:
    """The record's image, with its boxes cut to it."""
    image = record.pixels.read()
    height, width = image.shape[:2]
    stored = record.plane.stored_size if record.plane else (height, width)
    if record.stated_size not in (None, stored):
        found, stated = ("×".join(map(str, s[::-1])) for s in (stored, record.stated_size or ()))
        raise UserError(
            f"{record.pixels} is {found} pixels, but its label file says {stated}, so its "
            "boxes would be misplaced. Was it resized or turned after labelling?"
        )
    return Sample(image, (record.labels or _NO_LABELS).within(height, width))


def survey(
    records: Sequence[Record],
    workers: int,
    load: Callable[[Record], Sample] = decode,
    visit: Callable[[Sample], None] = lambda _: None,
) -> str:
    """Loads every record and hands it to `visit`; then raises one error that lists the bad files.

    Returns a fingerprint of the images and labels in order, and not of their names.
    """

    def inspect(record: Record) -> tuple[Sample, bytes]:
        sample, labels = load(record), record.labels or _NO_LABELS
        boxes = np.round(labels.boxes, 2).astype("<f4").tobytes()
        return sample, record.pixels.fingerprint() + boxes + "\0".join(labels.names).encode()

    digest, faults, boxes_kept = hashlib.sha256(), Faults(), 0
    for sample, fingerprint in successes(inspect, records, "Reading images", faults, workers):
        visit(sample)
        digest.update(fingerprint)
        boxes_kept += len(sample.labels.names)
    faults.or_result(None)
    if dropped := sum(len(record.class_names) for record in records) - boxes_kept:
        where = f"the set that starts with {records[0].pixels}"
        if not boxes_kept:
            raise UserError(f"Every box is empty or outside its image in {where}.")
        log.warning("Dropped %d boxes that are empty or outside their image in %s.", dropped, where)
    return digest.hexdigest()


def typical_sizes(records: Sequence[Record]) -> list[tuple[int, ...]]:
    """The heights and widths of a few images from all over the set."""
    return [r.pixels.read().shape[:2] for r in records[:: max(len(records) // _SIZE_SAMPLE, 1)]]


class ImageSet:
    """Records at training size, as a Grain source.

    Building one decodes every image, so a bad file stops the run before it starts. As many as
    fit in `cache_bytes` are kept.
    """

    def __init__(
        self, records: Sequence[Record], sizing: Sizing, *, cache_bytes: int, workers: int
    ) -> None:
        self.records, self.sizing = records, sizing
        self._cache: list[Sample] = []
        self._room = cache_bytes
        self.fingerprint = survey(records, workers, self._load, self._keep)

    def __len__(self) -> int:
        return len(self.records)

    def __getitem__(self, index: int) -> Sample:
        return self._cache[index] if index < len(self._cache) else self._load(self.records[index])

    def _load(self, record: Record) -> Sample:
        image, labels = decode(record)
        scaled, factors = self.sizing.scale(image)
        return Sample(scaled, Labels(labels.boxes * factors, labels.names))

    def _keep(self, sample: Sample) -> None:
        self._room -= sample.image.nbytes
        if self._room >= 0:
            self._cache.append(sample)
