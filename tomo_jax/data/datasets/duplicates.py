"""Finds images that are nearly the same, such as stills of one scan or a tool's altered copies."""

import re
from collections.abc import Sequence

import cv2
import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from tomo_jax.data.histogram import luminance
from tomo_jax.data.records import Record
from tomo_jax.data.threads import in_order, or_fault
from tomo_jax.progress import over_images

_SIDE = 16
_LEAST_COSINE = 0.95
_NOISE = 2.0  # Grey levels, as a root mean square.
_AT_ONCE = 256
_ROBOFLOW_COPY = re.compile(r"\.rf\.[0-9a-f]{32}\.\w+$")


def thumbnail(image: np.ndarray) -> np.ndarray:
    grey = luminance(image).astype(np.float32)
    return cv2.resize(grey, (_SIDE, _SIDE), interpolation=cv2.INTER_AREA).ravel()


def near_duplicate_groups(records: Sequence[Record]) -> list[int]:
    """For each record, the index of the first that a chain of near-duplicates links it to."""
    read = in_order(or_fault(lambda record: thumbnail(record.pixels.read())), records, workers=2)
    results = list(over_images(read, "Comparing images", len(records)))
    # A file that cannot be read is reported later.
    readable = np.flatnonzero([isinstance(result, np.ndarray) for result in results])
    originals: dict[str, int] = {}
    names = (_ROBOFLOW_COPY.sub("", record.name) for record in records)
    groups = np.array([originals.setdefault(name, i) for i, name in enumerate(names)])
    if not len(readable):
        return groups.tolist()

    # All images of a scanner share its fan and lettering, so only departures from the mean count.
    departures = np.array([results[i] for i in readable])
    departures -= departures.mean(0, keepdims=True)
    departures -= departures.mean(1, keepdims=True)
    squares = np.square(departures).sum(1)
    for start in range(0, len(readable), _AT_ONCE):
        own, later = squares[start : start + _AT_ONCE, None], squares[None, start:]
        products = departures[start : start + _AT_ONCE] @ departures[start:].T
        near = products > _LEAST_COSINE * np.sqrt(own * later)
        near |= own + later - 2 * products < (_NOISE * _SIDE) ** 2
        groups = _joined(groups, *(readable[start + side] for side in np.nonzero(near)))
    return groups.tolist()


def _joined(groups: np.ndarray, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    count = len(groups)
    ends = np.r_[first, np.arange(count)], np.r_[second, groups]
    links = coo_array((np.ones(len(ends[0]), bool), ends), (count, count))
    labels = connected_components(links, directed=False)[1]
    return np.unique(labels, return_index=True)[1][labels]
