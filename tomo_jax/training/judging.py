"""Looks at the target without its labels: for the verdict, and for self-training's guesses."""

import dataclasses
import functools
import logging
from collections.abc import Callable, Sequence

import numpy as np

from tomo_jax.anatomy.consensus import Consensus
from tomo_jax.anatomy.guesses import sure_guesses
from tomo_jax.anatomy.verdict import Verdict, signs_of
from tomo_jax.data.datasets.task import Task
from tomo_jax.data.histogram import histogram
from tomo_jax.data.loading import ImageSet, decode
from tomo_jax.data.pipeline import Guess
from tomo_jax.data.records import Record, staggered, without
from tomo_jax.data.threads import or_fault
from tomo_jax.inference.predictor import Predictor
from tomo_jax.inference.stored_model import ModelCard, ReferenceHistogram
from tomo_jax.inference.views import ImageAt, consensus_on
from tomo_jax.runtime import cluster

_SAMPLE = {"source": 64, "target": 128}
log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Judge:
    """All hosts must call its methods."""

    task: Task
    card: ModelCard
    learnt_domain: str
    """It stands for the source."""
    black_level: int

    def verdict(self, predictor: Predictor) -> Verdict | None:
        """None if there is no target image."""
        if not all(self._samples.values()):
            return None
        assert self.card.layout
        source, target = (
            self._look(predictor, images.__getitem__, len(images), "Judging")
            for images in self._samples.values()
        )
        return Verdict(*(signs_of(x, self._rates, self.card.layout) for x in (source, target)))

    def guesses(
        self,
        predictor: Predictor,
        images: ImageSet,
        indices: Sequence[int],
        share: float,
        below: float,
    ) -> dict[int, Guess]:
        """By index. See the `self_training.*` keys.

        A model that has failed gets none, since it would learn to be sure. Nor does one that is as
        sure as on the source, which would learn only its own errors.
        """
        verdict = self.verdict(predictor)
        assert verdict
        if verdict.failed:
            log.warning("Self-training has no pseudo-labels: the verdict is `%s`.", verdict.grade)
            return {}
        log.info("The target's index is %.0f%% of the source's.", 100 * verdict.share)
        if verdict.share >= below:
            log.info("That leaves self-training nothing to gain, so it is left out.")
            return {}
        found = self._look(predictor, lambda i: images[indices[i]].image, len(indices), "Labelling")
        guesses = sure_guesses(found, self._rates, share)
        boxes = sum(len(guess.boxes) for guess in guesses)
        tell = log.info if boxes else log.warning
        tell("Self-training has %s pseudo-labels in %d target images.", boxes or "no", len(guesses))
        return dict(zip(indices, guesses, strict=True))

    def _look(self, predictor: Predictor, image_at: ImageAt, count: int, title: str) -> Consensus:
        counts = [*map(len, self._rates)]
        return consensus_on(predictor, image_at, count, counts, self._learnt_tones, title)

    @property
    def _rates(self) -> list[list[float]]:
        return [self.card.rates[name] for name in self.card.classes]

    @functools.cached_property
    def _learnt_tones(self) -> ReferenceHistogram:
        counts = np.sum([*map(histogram, self._samples["source"])], axis=0)
        return ReferenceHistogram((counts / counts.sum()).tolist(), self.black_level)

    @functools.cached_property
    def _samples(self) -> dict[str, list[np.ndarray]]:
        def scaled(record: Record) -> np.ndarray:
            return self.card.sizing.scale(decode(record).image)[0]

        source = getattr(self.task, self.learnt_domain)
        sets = {"source": source.splits.get("val") or source.labelled("train")}
        sets["target"] = without(self.task.unlabelled, self.task.few) or self.task.unlabelled
        return {role: _readable(scaled, staggered(sets[role], _SAMPLE[role])) for role in sets}


def _readable(read: Callable[[Record], np.ndarray], records: list[Record]) -> list[np.ndarray]:
    """Under `source_only` nothing has read the target yet, and one host's copy may be damaged."""
    images = [*map(or_fault(read), records)]
    on_all = np.all(cluster.gathered([isinstance(image, np.ndarray) for image in images]), axis=0)
    return [
        image
        for image, kept in zip(images, on_all, strict=True)
        if kept and isinstance(image, np.ndarray)
    ]
