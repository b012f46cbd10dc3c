"""The target's boxes, taken from a detector's own candidates."""

import dataclasses
import functools

import jax
import optax
from jaxtyping import Array

from tomo_jax.models.head import Boxes, Candidates
from tomo_jax.models.selection import best_of_each_class

# Two structures of one class, such as ribs, barely overlap; two boxes on one structure do.
_SAME_STRUCTURE_IOU = 0.3


@dataclasses.dataclass(frozen=True)
class PseudoLabeller:
    counts: tuple[int, ...]
    """The most boxes to take of each class."""
    threshold: float
    burn_in_steps: int
    ramp_steps: int

    def __call__(self, candidates: Candidates, step: Array) -> Boxes:
        """Each image's best boxes, scored by confidence times the ramp, with no gradient."""
        select = functools.partial(
            best_of_each_class,
            counts=self.counts,
            min_score=self.threshold,
            iou_threshold=_SAME_STRUCTURE_IOU,
        )
        found = jax.vmap(select)(jax.lax.stop_gradient(candidates))
        ramp = optax.linear_schedule(0.0, 1.0, max(self.ramp_steps, 1), self.burn_in_steps)
        return found._replace(scores=found.scores * ramp(step + 1))
