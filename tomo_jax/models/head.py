"""What every detection head takes and gives."""

from typing import Any, NamedTuple, Protocol

from jaxtyping import Array, Bool, Float, Int

from tomo_jax.models.fpn import Pyramid


class Boxes(NamedTuple):
    """Padded xyxy boxes in the pixels of the network's input."""

    boxes: Float[Array, "*batch n 4"]
    labels: Int[Array, "*batch n"]
    scores: Float[Array, "*batch n"]
    """One for ground truth, the confidence for a detection, zero for padding."""


class Truth(NamedTuple):
    """What a head is taught."""

    boxes: Float[Array, "*batch n 4"]
    labels: Int[Array, "*batch n"]
    valid: Bool[Array, "*batch n"]
    complete: Bool[Array, "*batch classes"]
    """Whether all of a class's structures have a box. If not, what has none may still be one."""


class Candidates(NamedTuple):
    """A head's boxes before suppression."""

    boxes: Float[Array, "*batch n #classes 4"]
    """The class axis has length one when all classes share a box."""
    scores: Float[Array, "*batch n classes"]


class Head(Protocol):
    """A Flax module on a pyramid. A two-stage head runs its second stage in the two methods."""

    def __call__(self, pyramid: Pyramid) -> Any:
        """The head's dense outputs."""

    def losses(self, pyramid: Pyramid, outputs: Any, truth: Truth, key: Array) -> dict[str, Array]:
        """Named scalar losses, normalised over the global batch."""

    def candidates(self, pyramid: Pyramid, outputs: Any) -> Candidates: ...
