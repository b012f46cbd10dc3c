"""How often each structure occurs in one image."""

import collections
from collections.abc import Iterable, Sequence

import numpy as np

_USUAL_SHARE = 0.95


def usual_counts(images: Iterable[Sequence[str]], classes: Sequence[str]) -> tuple[int, ...]:
    """The most boxes that each class usually has, given the class names in each image.

    Among the images that show a class, 95% have at most this many, so a few doubled labels do
    not turn a single organ into a pair. A class with no box counts zero.
    """
    counts = collections.defaultdict(list)
    for names in images:
        for name, count in collections.Counter(names).items():
            counts[name].append(count)
    return tuple(
        int(np.quantile(counts[name] or [0], _USUAL_SHARE, method="inverted_cdf"))
        for name in classes
    )


def expected_counts(images: Iterable[Sequence[str]], classes: Sequence[str]) -> dict[str, int]:
    """How many boxes of a class most images have. Classes that most lack are left out."""
    counts = [[names.count(name) for name in classes] for names in images]
    medians = np.quantile(counts, 0.5, axis=0, method="lower").tolist()
    return {name: int(count) for name, count in zip(classes, medians, strict=True) if count}


def occurrence_rates(images: Iterable[Sequence[str]], classes: Sequence[str]) -> list[list[float]]:
    """For each class, the share of images with a first box, a second one, and so on as is usual."""
    images = list(images)
    counts = np.array([[names.count(name) for name in classes] for names in images])
    return [
        [float(np.mean(own > slot)) for slot in range(usual)]
        for own, usual in zip(counts.T, usual_counts(images, classes), strict=True)
    ]
