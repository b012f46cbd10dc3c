"""Chooses which of a model's findings on the target it may learn from."""

from collections.abc import Sequence

import numpy as np

from tomo_jax.anatomy.consensus import Consensus
from tomo_jax.anatomy.verdict import ranks
from tomo_jax.data.pipeline import Guess

_LEAST_TRUST = 0.2
_SURE_ABSENCES = 0.7


def sure_guesses(found: Consensus, rates: Sequence[Sequence[float]], share: float) -> list[Guess]:
    """For each image, the surest presences and absences; nothing is said of the rest.

    A structure that the source shows in a share r of its images is taken as present in the
    `share` · r most trusted target images, and as absent in some of the 1 − r least trusted. So
    every class is learnt, however it scores. The rates only limit: a box needs its own evidence.
    """
    class_ids = np.repeat(np.arange(len(rates)), [*map(len, rates)])
    slot_rates, trust = np.concatenate(rates), found.trust
    place = (ranks(trust) + 0.5) / len(trust)
    present = (place < share * slot_rates) & (trust > _LEAST_TRUST)
    absent = (1 - place < _SURE_ABSENCES * (1 - slot_rates)) & (trust <= _LEAST_TRUST)
    in_class = class_ids[:, None] == np.arange(len(rates))
    complete = ~(~(present | absent) @ in_class) & in_class.any(0)
    return [
        Guess(boxes[kept].round(2).tolist(), class_ids[kept].tolist(), known.tolist())
        for boxes, kept, known in zip(found.boxes, present, complete, strict=True)
    ]
