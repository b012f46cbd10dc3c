"""The target's boxes, taken from a detector's candidates."""

import dataclasses
import functools

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array

from tomo_jax.anatomy.consensus import SAME_STRUCTURE_IOU
from tomo_jax.models.head import Boxes, Candidates, Truth
from tomo_jax.models.selection import best_of_each_class


@dataclasses.dataclass(frozen=True)
class PseudoLabeller:
    counts: tuple[int, ...]
    """The most boxes to take of each class."""
    threshold: float
    burn_in_steps: int
    ramp_steps: int

    def __call__(self, candidates: Candidates, step: Array) -> Boxes:
        """Each image's confident boxes, scored by confidence times the ramp, with no gradient."""
        found = self._confident(candidates)
        return found._replace(scores=found.scores * self.ramp(step))

    def as_truth(self, candidates: Candidates) -> Truth:
        """The confident boxes, for a detection loss.

        A class is complete only where all of its usual boxes were found. Otherwise an organ that
        the teacher misses would be taught as background, and missed ever more.
        """
        boxes, labels, scores = self._confident(candidates)
        found = (scores > 0).reshape(len(scores), len(self.counts), -1).sum(-1)
        return Truth(boxes, labels, scores > 0, found == jnp.array([self.counts]))

    def ramp(self, step: Array) -> Array:
        """Zero during the burn-in, then rising to one."""
        rise = optax.linear_schedule(0.0, 1.0, max(self.ramp_steps, 1), self.burn_in_steps)
        return jnp.asarray(rise(step + 1))

    def _confident(self, candidates: Candidates) -> Boxes:
        select = functools.partial(
            best_of_each_class,
            counts=self.counts,
            min_score=self.threshold,
            iou_threshold=SAME_STRUCTURE_IOU,
        )
        return jax.vmap(select)(jax.lax.stop_gradient(candidates))
