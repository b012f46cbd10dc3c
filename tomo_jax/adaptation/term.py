"""What every adaptation term takes and gives."""

from typing import Any, NamedTuple, Protocol

from jaxtyping import Array, Float

from tomo_jax.models.fpn import Pyramid
from tomo_jax.models.head import Boxes, Candidates


class View(NamedTuple):
    """One domain's half of a batch. Image i of the source meets image i of the target."""

    pyramid: Pyramid
    outputs: Any
    """The head's dense outputs."""
    boxes: Boxes
    """Ground truth on the source. On the target, pseudo-labels whose scores are their weights."""
    candidates: Candidates | None = None
    """On the target, the student's boxes before selection, with their gradient."""


class StructureGraphs(NamedTuple):
    """What a term saw in each pair of images, from class to class, for drawing."""

    source_edges: Float[Array, "batch classes classes"]
    target_edges: Float[Array, "batch classes classes"]
    plan: Float[Array, "batch classes classes"]
    """The mass that moves from a source class to a target class."""


class TermResult(NamedTuple):
    losses: dict[str, Array]
    """Scalars, already weighted: the step adds them up."""
    diagnostics: dict[str, Array]
    graphs: StructureGraphs | None = None


class Term(Protocol):
    """A Flax module that computes losses from the two views.

    Its weights are in the collection `params`. What it carries from step to step is in `MEMORY`,
    which `apply` takes and returns, so the term stays a pure function.
    """

    def __call__(self, source: View, target: View, step: Array, key: Array) -> TermResult: ...


MEMORY = "memory"
