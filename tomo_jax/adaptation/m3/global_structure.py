"""Global-structure matching (GM): Algorithm 3 of the M³-UDA supplement."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from tomo_jax.adaptation.graph import CrossAttention, GraphConvolution, NodeClassifier
from tomo_jax.adaptation.matching import Matcher
from tomo_jax.adaptation.nodes import NodeSampler
from tomo_jax.adaptation.term import StructureGraphs, TermResult, View
from tomo_jax.ops.masked import unit
from tomo_jax.ot import Cloud

_NEIGHBOURS = 4
_SQUARINGS = 2


def spectral_edges(
    nodes: Float[Array, "batch m d"], present: Bool[Array, "batch m"]
) -> Float[Array, "batch m m"]:
    """Soft spectral clustering: rows that sum to one over the nodes of a node's own cluster.

    With S the normalised adjacency of the nearest-neighbour graph, the rows of S⁴ are the nodes'
    coordinates in S's eigenvectors, each scaled by its eigenvalue to the fourth power. An edge is
    the cosine between two such rows. Powers need neither a number of clusters nor a solver.
    """
    directions = unit(jax.lax.stop_gradient(nodes))
    pairs = present[:, None] & present[:, :, None]
    cosines = jnp.where(pairs, directions @ directions.mT, -2)
    last = min(_NEIGHBOURS, nodes.shape[1] - 1)  # A node is also its own nearest neighbour.
    near = pairs & (cosines >= -jnp.sort(-cosines)[..., last, None])
    adjacency = (near | near.mT).astype(jnp.float32)
    scale = jax.lax.rsqrt(jnp.maximum(adjacency.sum(-1), 1))
    embedding = adjacency * scale[:, None] * scale[:, :, None]
    for _ in range(_SQUARINGS):
        embedding = embedding @ embedding
    affinity = unit(embedding) @ unit(embedding).mT
    return affinity / jnp.maximum(affinity.sum(-1, keepdims=True), 1e-6)


class GlobalStructureMatching(nn.Module):
    """A `Term` that aligns the two images' graphs over the nodes of all structures.

    G = GCN(V, spectral edges); each image then attends to both images' nodes. The loss is
    Sinkhorn between the results, plus node classification on them.
    """

    sampler: NodeSampler
    matcher: Matcher
    weight: float
    compares_edges: bool = True
    """If not, the costs between a graph's own nodes stand in for its edges in the transport."""

    @nn.compact
    def __call__(self, source: View, target: View, step: Array, key: Array) -> TermResult:
        convolution = GraphConvolution(name="convolution")
        attend = CrossAttention(name="attention")
        classify = NodeClassifier(name="classifier")
        normalise = nn.LayerNorm(use_bias=False, use_scale=False)

        # Masses are [batch, classes, nodes of a class]; all else has the nodes on one axis.
        points, masses, edges = [], [], []
        for view in (source, target):
            features, weights = self.sampler(view)
            batch, classes, _, count, channels = features.shape
            masses.append(jnp.repeat(weights, count, axis=-1))
            nodes = normalise(features.reshape(batch, -1, channels))
            edges.append(spectral_edges(nodes, masses[-1].reshape(batch, -1) > 0))
            points.append(normalise(convolution(nodes, edges[-1])))
        present = jnp.concatenate(masses, axis=1).reshape(batch, -1) > 0
        attended = [attend(own, jnp.concatenate(points, axis=1), present) for own in points]
        classification = classify(attended[0].reshape(*masses[0].shape, -1), masses[0])
        classification += classify(attended[1].reshape(*masses[1].shape, -1), masses[1])

        # Each class has one mass in both images, or some would be forced onto another organ.
        source_total, target_total = (mass.sum(-1, keepdims=True) for mass in masses)
        source_mass = masses[0] * target_total / jnp.where(source_total > 0, source_total, 1)
        target_mass = masses[1] * (source_total > 0)
        labels = jnp.indices(source_mass.shape)[1].reshape(batch, -1)
        compared = edges if self.compares_edges else (None, None)
        transport, diagnostics, plan = self.matcher(
            Cloud(attended[0], source_mass.reshape(batch, -1), labels, compared[0]),
            Cloud(attended[1], target_mass.reshape(batch, -1), labels, compared[1]),
            key,
        )

        def by_class(matrix: Array) -> Array:
            return matrix.reshape(batch, classes, -1, classes, masses[0].shape[-1]).sum((2, 4))

        graphs = None if plan is None else StructureGraphs(*map(by_class, (*edges, plan)))
        losses = {"transport": self.weight * transport, "nodes": self.weight * classification}
        return TermResult(losses, diagnostics, graphs)
