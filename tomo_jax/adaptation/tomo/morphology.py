"""Morphology knowledge transfer (MKT): Eq. 4, Eq. 9 and Algorithm 2."""

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float

from tomo_jax.adaptation.graph import CrossAttention, GraphConvolution, NodeClassifier
from tomo_jax.adaptation.matching import Matcher
from tomo_jax.adaptation.nodes import NodeSampler
from tomo_jax.adaptation.term import TermResult, View
from tomo_jax.ot import Cloud


class MorphologyGNN(nn.Module):
    """MAGNN (Fig. 4): a graph convolution within one structure, with edges from μ(o)·φ(o)ᵀ."""

    edge_norm: str
    """`softmax` for non-negative rows that sum to one, `layer` for the paper's printed form."""

    @nn.compact
    def __call__(
        self, nodes: Float[Array, "*batch m d"]
    ) -> tuple[Float[Array, "*batch m d"], Float[Array, "*batch m m"]]:
        """The embedded nodes, and the edges."""
        points, channels = nodes.shape[-2:]
        normalise = nn.LayerNorm(use_bias=False, use_scale=False)
        nodes = normalise(nodes)
        mu = nn.Dense(channels, name="mu")(nodes)
        phi = nn.Dense(channels, use_bias=False, name="phi")(nodes)
        affinity = jnp.einsum("...id,...jd->...ij", mu, phi) / channels**0.5
        edges = (
            nn.softmax(affinity) if self.edge_norm == "softmax" else normalise(affinity) / points
        )
        return normalise(GraphConvolution(name="convolution")(nodes, edges)), edges


class MorphologyTransfer(nn.Module):
    """A `Term` that aligns each structure's nodes with those of its class in the other image.

    The loss is Sinkhorn(g_s, g_t) for each class, plus node classification on g before and after
    each image has attended to all nodes of the other.
    """

    sampler: NodeSampler
    matcher: Matcher
    weight: float
    edge_norm: str

    @nn.compact
    def __call__(self, source: View, target: View, step: Array, key: Array) -> TermResult:
        gnn = MorphologyGNN(self.edge_norm, name="gnn")
        attend = CrossAttention(name="attention")
        classify_before = NodeClassifier(name="classifier_before")
        classify_after = NodeClassifier(name="classifier_after")

        def embed(view: View) -> Cloud:
            features, weights = self.sampler(view)
            batch, classes, slots, points, channels = features.shape
            nodes, edges = gnn(features)
            # No edge joins two structures of a class.
            edges = jnp.einsum("bcsij,st->bcsitj", edges, jnp.eye(slots))
            return Cloud(
                nodes.reshape(batch, classes, -1, channels),
                jnp.repeat(weights, points, axis=-1),
                edges=edges.reshape(batch, classes, slots * points, -1),
            )

        def classification(own: Cloud, other: Cloud) -> Array:
            batch, *_, channels = own.points.shape
            attended = attend(
                own.points.reshape(batch, -1, channels),
                other.points.reshape(batch, -1, channels),
                other.weights.reshape(batch, -1) > 0,
            ).reshape(own.points.shape)
            before = classify_before(own.points, own.weights)
            return (before + classify_after(attended, own.weights)) / 2

        source_cloud, target_cloud = embed(source), embed(target)
        transport, diagnostics, _ = self.matcher(source_cloud, target_cloud, key)
        nodes = classification(source_cloud, target_cloud)
        nodes += classification(target_cloud, source_cloud)
        losses = {"transport": self.weight * transport, "nodes": self.weight * nodes}
        return TermResult(losses, diagnostics)
