"""The Grain pipeline of (labelled, unlabelled) pairs."""

import copy
import dataclasses
import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import grain
import numpy as np

from tomo_jax.data.augmentation import Augmentation
from tomo_jax.data.hiding import hide_one
from tomo_jax.data.histogram import histogram, match_histogram
from tomo_jax.data.loading import ImageSet
from tomo_jax.data.records import Labels

_FEW_EVERY = 4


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
    guessed: Any = None
    """For self-training: boxes, labels and validity on `unlabelled`, and `Guess.complete`."""


class Guess(NamedTuple):
    """Pseudo-labels of one target image at training size, as plain lists."""

    boxes: list[list[float]]
    class_ids: list[int]
    complete: list[bool]
    """By class: whether what has no box is surely not that class."""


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
    """False when no loss but self-training's looks at the target."""
    yields_weak_view: bool
    batch_size: int
    seed: int
    few: ImageSet | None = None
    """Labelled target images, which take every fourth place among the labelled ones."""
    guess_slots: int = 0
    """The most boxes in a `Guess`; zero without self-training."""
    hiding: float = 0.0
    """The chance that one of an image's pseudo-labelled structures is covered up."""
    guesses: Mapping[int, Guess] = dataclasses.field(default_factory=dict)
    """By index in `unlabelled`."""

    def unlabelled_indices(self, start: int, stop: int) -> list[int]:
        """The target images that steps `start` to `stop` - 1 show."""
        assert self.unlabelled
        first, last = start * self.batch_size, stop * self.batch_size
        if last - first >= 2 * len(self.unlabelled):
            return list(range(len(self.unlabelled)))
        return sorted(set(self._order(1, self.unlabelled, last)[first:]))

    def batches(
        self, start: int, stop: int, workers: int, rows: Sequence[int] | None = None
    ) -> grain.IterDataset:
        """The batches of steps `start` to `stop` - 1, or only the given rows of each."""
        own = rows or range(self.batch_size)
        count = stop * self.batch_size
        order = [
            self._order(stream, images, count)
            for stream, images in enumerate(filter(None, (self.labelled, self.unlabelled)))
        ]
        records = [*self.labelled.records, *(self.few.records if self.few else ())]
        box_slots = max(1, *(len(record.class_names) for record in records))
        pairs = grain.experimental.ZipMapDataset(order).map_with_index(
            lambda position, indices: self._pair(position, indices, box_slots)
        )
        options = grain.ReadOptions(num_threads=workers, prefetch_buffer_size=2 * workers)
        chosen = grain.MapDataset.range(start * len(own), stop * len(own)).map(
            lambda i: pairs[i // len(own) * self.batch_size + own[i % len(own)]]
        )
        return chosen.batch(len(own)).to_iter_dataset(options)

    def _order(self, stream: int, images: ImageSet, count: int) -> grain.MapDataset:
        seed = int(np.random.default_rng([self.seed, stream]).integers(2**32))
        shuffled = grain.MapDataset.range(len(images)).shuffle(seed=seed)
        return shuffled.repeat(math.ceil(count / len(images)))[:count]

    def _pair(self, position: int, indices: tuple[int, ...], box_slots: int) -> Batch:
        # One generator for each use, so that every method sees the same source augmentation.
        source_rng, target_rng, matching_rng = np.random.default_rng([self.seed, position]).spawn(3)
        image, labels = self.labelled[indices[0]]
        target: tuple[Any, ...] = (None,)
        if self.unlabelled:
            other = self.unlabelled[indices[1]].image
            if self.equilibrium:
                image, other = self.equilibrium(image, other, matching_rng)
            target = self._target(other, self.guesses.get(indices[1]), target_rng)
        if self.few and position % _FEW_EVERY == _FEW_EVERY - 1:
            image, labels = self.few[position // _FEW_EVERY % len(self.few)]
        image, labels = self.augmentation(image, labels, self.labelled.sizing.canvas, source_rng)
        return Batch(image, *self._padded(labels, box_slots), *target)

    def _target(
        self, image: np.ndarray, guess: Guess | None, rng: np.random.Generator
    ) -> tuple[Any, ...]:
        """The batch's fields from `unlabelled` on."""
        canvas = self.labelled.sizing.canvas
        boxes, class_ids, complete = guess or Guess([], [], [False] * len(self.classes))
        names = tuple(self.classes[class_id] for class_id in class_ids)
        labels = Labels(np.array(boxes, np.float32).reshape(-1, 4), names)
        if names and rng.random() < self.hiding:
            image, labels, spoilt = hide_one(image, labels, rng)
            complete = [c and n not in spoilt for c, n in zip(complete, self.classes, strict=True)]
        strong = weak = guessed = None
        if self.yields_weak_view:
            # A copy of the generator draws the same placement.
            weak, _ = self.augmentation.weak(image, labels, canvas, copy.deepcopy(rng))
        if self.yields_unlabelled or guess:
            strong, labels = self.augmentation(image, labels, canvas, rng)
        elif self.guess_slots:
            strong = np.zeros((*canvas, 3), np.uint8)
        if self.guess_slots:
            guessed = *self._padded(labels, self.guess_slots), np.array(complete)
        return strong, weak, guessed

    def _padded(self, labels: Labels, slots: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        count = len(labels.names)
        boxes, class_ids = np.zeros((slots, 4), np.float32), np.zeros(slots, np.int32)
        boxes[:count] = labels.boxes
        class_ids[:count] = [self.classes.index(name) for name in labels.names]
        return boxes, class_ids, np.arange(slots) < count
