"""Decodes records: one at a time, in order on threads, or all of them as a check."""

import hashlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, TypeVar

import grain
import numpy as np

from tomo_jax.data.records import Labels, Record
from tomo_jax.data.sizing import Sizing
from tomo_jax.errors import UserError, listing
from tomo_jax.progress import over_images

_SIZE_SAMPLE = 32
_NO_LABELS = Labels(np.zeros((0, 4), np.float32), ())
T = TypeVar("T")


class Sample(NamedTuple):
    image: np.ndarray
    labels: Labels


def decode(record: Record) -> Sample:
    """The record's image, with its boxes cut to it."""
    image = record.pixels.read()
    height, width = image.shape[:2]
    if record.stated_size not in (None, (height, width)):
        stated = "×".join(map(str, reversed(record.stated_size or ())))
        raise UserError(
            f"{record.pixels} is {width}×{height} pixels, but its label file says {stated}, so its "
            "boxes would be misplaced. Was it resized or turned after labelling?"
        )
    return Sample(image, (record.labels or _NO_LABELS).within(height, width))


def in_order(function: Callable[[Any], T], items: Sequence[Any], workers: int) -> Iterator[T]:
    """Maps on threads, holding only a few results at a time."""
    options = grain.ReadOptions(num_threads=workers, prefetch_buffer_size=4 * workers)
    return iter(grain.MapDataset.source(items).map(function).to_iter_dataset(options))


def or_fault(function: Callable[[Any], T]) -> Callable[[Any], T | UserError]:
    """Returns a user's error instead of raising it, so that one bad file does not hide others."""

    def attempt(item: Any) -> T | UserError:
        try:
            return function(item)
        except UserError as fault:
            return fault

    return attempt


def read_all(
    function: Callable[[Record], T], records: Sequence[Record], workers: int, title: str
) -> Iterator[T]:
    """Maps with a progress bar. At the end, raises one error that lists the bad files."""
    faults = []
    results = in_order(or_fault(function), records, workers)
    for result in over_images(results, title, len(records)):
        if isinstance(result, UserError):
            faults.append(result)
        else:
            yield result
    if faults:
        raise UserError(listing(faults, separator="\n"))


def require_readable(records: Sequence[Record], workers: int) -> None:
    for _ in read_all(decode, records, workers, "Checking images"):
        pass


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
        digest = hashlib.sha256()
        for sample, fingerprint in read_all(self._inspect, records, workers, "Reading images"):
            digest.update(fingerprint)
            cache_bytes -= sample.image.nbytes
            if cache_bytes >= 0:
                self._cache.append(sample)
        self.fingerprint = digest.hexdigest()
        """Of the images and labels in order, and not of their names."""

    def __len__(self) -> int:
        return len(self.records)

    def __getitem__(self, index: int) -> Sample:
        return self._cache[index] if index < len(self._cache) else self._load(self.records[index])

    def _load(self, record: Record) -> Sample:
        image, labels = decode(record)
        scaled, factors = self.sizing.scale(image)
        return Sample(scaled, Labels(labels.boxes * factors, labels.names))

    def _inspect(self, record: Record) -> tuple[Sample, bytes]:
        sample = self._load(record)
        labels = record.labels or _NO_LABELS
        boxes = np.round(labels.boxes, 2).astype("<f4").tobytes()
        return sample, record.pixels.fingerprint() + boxes + "\0".join(labels.names).encode()
