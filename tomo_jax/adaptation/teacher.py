"""What the student learns from a mean teacher (Tarvainen and Valpola, 2017)."""

import dataclasses

from jaxtyping import Array

from tomo_jax.adaptation.pseudo_labels import PseudoLabeller
from tomo_jax.adaptation.term import View
from tomo_jax.models.head import Candidates, Head

# A confident box may still be ill placed, and learning its sides spoils the student's own.
_LEARNT = ("class", "objectness")


@dataclasses.dataclass(frozen=True)
class Teaching:
    labeller: PseudoLabeller
    """Its burn-in is later than the terms': a teacher's early mistakes are never unlearnt."""
    weight: float

    def losses(
        self, head: Head, student: View, taught: Candidates, step: Array, key: Array
    ) -> dict[str, Array]:
        """The head's classification losses on the teacher's boxes."""
        if not self.weight:
            return {}
        losses = head.losses(student.pyramid, student.outputs, self.labeller.as_truth(taught), key)
        weight = self.weight * self.labeller.ramp(step)
        return {name: weight * loss for name, loss in losses.items() if name in _LEARNT}
