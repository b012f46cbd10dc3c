"""Sub-structure matching (SM): Algorithm 2 of the M³-UDA supplement."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from tomo_jax.adaptation.term import TermResult, View
from tomo_jax.models.head import Boxes, Candidates
from tomo_jax.ops.boxes import centre, iou, sides
from tomo_jax.ops.masked import discounted_mean, pick, unit, weighted_mean

_SOFTENING = 1.0  # pixels
_SHORTEST_EDGE = 0.25  # of the mean side of the two boxes
_SAME_STRUCTURE_IOU = 0.5


class SubstructureMatching(nn.Module):
    """A `Term` that compares the directions between structures' centres in the two images.

    The loss is the mean over pairs of classes of ½|u_s − u_t|², which is 1 − cos of the angle
    between two unit directions, after the source's layout is turned or mirrored onto the target's.
    """

    counts: tuple[int, ...]
    """How often each class usually occurs. With one of a pair missing, its centre means nothing."""
    weight: float
    any_angle: bool
    mirrors: bool

    def __call__(self, source: View, target: View, step: Array, key: Array) -> TermResult:
        assert target.candidates is not None
        source_edges, source_weights = self._edges(source.boxes, centre(source.boxes.boxes))
        centres = jax.vmap(_voted_centres)(target.boxes, target.candidates)
        target_edges, target_weights = self._edges(target.boxes, centres)
        weights = source_weights * target_weights
        posed = jax.vmap(self._posed)(source_edges, jax.lax.stop_gradient(target_edges), weights)
        errors = jnp.square(posed - target_edges).sum(-1) / 2
        degrees = jnp.degrees(2 * jnp.arcsin(jnp.sqrt(jnp.minimum(errors / 2, 1))))
        return TermResult(
            {"angles": self.weight * discounted_mean(errors, weights)},
            {"degrees": weighted_mean(jax.lax.stop_gradient(degrees), weights > 0)},
        )

    @nn.nowrap
    def _edges(self, boxes: Boxes, centres: Float[Array, "batch n 2"]) -> tuple[Array, Array]:
        """Directions [batch, classes, classes, 2] from class to class, and their weights."""
        counts = jnp.array([self.counts])
        members = boxes.labels[:, None] == jnp.arange(len(self.counts))[None, :, None]
        members &= boxes.scores[:, None] > 0

        def class_mean(values: Array) -> Array:
            spread = jnp.broadcast_to(values[:, None], (*members.shape, values.shape[-1]))
            return weighted_mean(spread, members[..., None], axis=2)

        points, size = class_mean(centres), class_mean(sides(boxes.boxes)).mean(-1)
        trust = class_mean(boxes.scores[..., None])[..., 0] * (members.sum(-1) == counts)
        edges = points[:, None] - points[:, :, None]
        squares = jnp.square(edges).sum(-1)
        # Concentric structures have no direction between them.
        long = squares > jnp.square(_SHORTEST_EDGE * (size[:, None] + size[:, :, None]) / 2)
        directions = edges * jax.lax.rsqrt(squares + _SOFTENING**2)[..., None]
        return directions, jnp.minimum(trust[:, None], trust[:, :, None]) * long

    @nn.nowrap
    def _posed(self, source: Array, target: Array, weights: Array) -> Array:
        """One source's directions in the allowed pose that fits the target best (Procrustes)."""
        poses = [source, source * jnp.array([[[-1, 1]]])] if self.mirrors else [source]
        if self.any_angle:
            poses = [_turned_onto(pose, target, weights) for pose in poses]
        fits = jnp.stack([(weights[..., None] * pose * target).sum() for pose in poses])
        return jnp.stack(poses)[fits.argmax()]


def _turned_onto(source: Array, target: Array, weights: Array) -> Array:
    quarter_turned = jnp.stack([-source[..., 1], source[..., 0]], axis=-1)
    fits = [(weights[..., None] * axis * target).sum() for axis in (source, quarter_turned)]
    cosine, sine = unit(jnp.stack(fits) / jnp.where(weights.any(), weights.sum(), 1))
    return cosine * source + sine * quarter_turned


def _voted_centres(boxes: Boxes, candidates: Candidates) -> Float[Array, "n 2"]:
    """Each pseudo-label's centre, with the gradient of the candidates that agree with it.

    Pseudo-labels carry no gradient, and a teacher's are not the student's output at all. The
    scores only weigh the votes: a loss that could lower them would hide an awkward structure.
    """
    by_class = jnp.broadcast_to(candidates.boxes, (*candidates.scores.shape, 4))
    voters = jax.vmap(pick, (0, None))(by_class, boxes.labels)
    agree = iou(voters, boxes.boxes[None]) > _SAME_STRUCTURE_IOU
    votes = jax.lax.stop_gradient(candidates.scores[:, boxes.labels]) * agree
    voted = weighted_mean(centre(voters), votes[..., None], axis=0)
    return jnp.where(votes.any(0)[:, None], voted, centre(boxes.boxes))
