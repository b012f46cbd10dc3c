"""The Grain pipeline of (labelled, unlabelled) pairs."""

import copy
import dataclasses
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import grain
import numpy as np

from tomo_jax.data.augmentation import Augmentation
from tomo_jax.data.histogram import histogram, match_histogram
from tomo_jax.data.loading import ImageSet, Sample


class Batch(NamedTuple):
    """NumPy arrays on the host, JAX arrays in the step."""

    images: Any
    """uint8 [batch, height, width, 3]."""
    boxes: Any
    """float32 [batch, n, 4], xyxy on the canvas; n is the most boxes of any training image."""
    labels: Any
    """int32 [batch, n]."""
    valid: Any
    """bool [batch, n]; false for padding."""
    unlabelled: Any
    """uint8 like `images`, or None when no loss looks at the target."""
    unlabelled_weak: Any = None
    """For a teacher: `unlabelled` placed alike, but with no change of tone and nothing erased."""


@dataclasses.dataclass(frozen=True)
class Equilibrium:
    """Histogram matching within a pair. See the `ne.*` keys."""

    direction: str
    probability: float
    black_level: int

    def __call__(
        self, source: np.ndarray, target: np.ndarray, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        if rng.random() >= self.probability:
            return source, target
        if self.direction == "source_to_target":
            return match_histogram(source, histogram(target), self.black_level), target
        return source, match_histogram(target, histogram(source), self.black_level)


@dataclasses.dataclass(frozen=True)
class Pipeline:
    """Element i is a function of the seed and i alone, and step s holds elements s·batch on."""

    labelled: ImageSet
    unlabelled: ImageSet | None
    classes: Sequence[str]
    augmentation: Augmentation
    equilibrium: Equilibrium | None
    yields_unlabelled: bool
    """False when the target only lends its histograms."""
    yields_weak_view: bool
    batch_size: int
    seed: int

    def batches(
        self, start: int, stop: int, workers: int, rows: Sequence[int] | None = None
    ) -> grain.IterDataset:
        """The batches of steps `start` to `stop` - 1, or only the given rows of each."""
        own = rows or range(self.batch_size)
        count = stop * self.batch_size
        order = [
            grain.MapDataset.range(len(images))
            .shuffle(seed=int(np.random.default_rng([self.seed, stream]).integers(2**32)))
            .repeat(math.ceil(count / len(images)))[:count]
            for stream, images in enumerate(filter(None, (self.labelled, self.unlabelled)))
        ]
        box_slots = max(1, *(len(record.class_names) for record in self.labelled.records))
        pairs = grain.experimental.ZipMapDataset(order).map_with_index(
            lambda position, indices: self._pair(position, indices, box_slots)
        )
        options = grain.ReadOptions(num_threads=workers, prefetch_buffer_size=2 * workers)
        chosen = grain.MapDataset.range(start * len(own), stop * len(own)).map(
            lambda i: pairs[i // len(own) * self.batch_size + own[i % len(own)]]
        )
        return chosen.batch(len(own)).to_iter_dataset(options)

    def _pair(self, position: int, indices: tuple[int, ...], box_slots: int) -> Batch:
        # One generator for each use, so that every method sees the same source augmentation.
        source_rng, target_rng, matching_rng = np.random.default_rng([self.seed, position]).spawn(3)
        canvas = self.labelled.sizing.canvas
        image, labels = self.labelled[indices[0]]
        unlabelled = weak = None
        if self.unlabelled:
            target: Sample = self.unlabelled[indices[1]]
            other = target.image
            if self.equilibrium:
                image, other = self.equilibrium(image, other, matching_rng)
            if self.yields_weak_view:
                # A copy of the generator draws the same placement.
                same_rng = copy.deepcopy(target_rng)
                weak, _ = self.augmentation.weak(other, target.labels, canvas, same_rng)
            if self.yields_unlabelled:
                unlabelled, _ = self.augmentation(other, target.labels, canvas, target_rng)
        image, labels = self.augmentation(image, labels, canvas, source_rng)

        count = len(labels.names)
        boxes, class_ids = np.zeros((box_slots, 4), np.float32), np.zeros(box_slots, np.int32)
        boxes[:count] = labels.boxes
        class_ids[:count] = [self.classes.index(name) for name in labels.names]
        return Batch(image, boxes, class_ids, np.arange(box_slots) < count, unlabelled, weak)
