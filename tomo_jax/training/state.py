"""Everything that changes during training, and the split of weights into trained and frozen."""

from typing import Any, NamedTuple

from flax import traverse_util
from jaxtyping import Array

from tomo_jax.models.backbones.catalogue import stage_of

Variables = dict[str, Any]


class Learnt(NamedTuple):
    """What a step changes, as a whole or not at all."""

    detector: Variables
    """The detector's trained variables."""
    terms: Variables
    """Each adaptation term's weights, by the term's name."""
    memory: Variables
    """Each term's carried state."""
    optimizer: Any
    average: Variables
    """The running average of `detector`."""


class TrainState(NamedTuple):
    step: Array
    """Batches consumed, skipped ones included."""
    skipped: Array
    skipped_in_a_row: Array
    frozen: Variables
    learnt: Learnt

    @property
    def averaged_variables(self) -> Variables:
        return merge(self.learnt.average, self.frozen)


def split(variables: Variables, frozen_stages: int) -> tuple[Variables, Variables]:
    """Trained and frozen variables. Nothing is differentiated or averaged for the frozen ones."""

    def is_frozen(path: tuple[str, ...]) -> bool:
        collection, part, module, *_ = path
        in_frozen_stage = part == "backbone" and max(stage_of(module), 1) <= frozen_stages
        return collection != "params" or in_frozen_stage

    flat = traverse_util.flatten_dict(variables)
    trained = {path: value for path, value in flat.items() if not is_frozen(path)}
    frozen = {path: value for path, value in flat.items() if is_frozen(path)}
    return traverse_util.unflatten_dict(trained), traverse_util.unflatten_dict(frozen)


def merge(base: Variables, changes: Variables) -> Variables:
    flat = traverse_util.flatten_dict(base) | traverse_util.flatten_dict(changes)
    return traverse_util.unflatten_dict(flat)


def replace(base: Variables, changes: Variables) -> Variables:
    """As `merge`, but without what `base` lacks, such as a stage that the pyramid does not read."""
    given = traverse_util.flatten_dict(changes)
    return dict(traverse_util.path_aware_map(given.get, base))
