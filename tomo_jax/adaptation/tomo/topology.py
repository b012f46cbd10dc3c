"""Topology knowledge transfer (TKT): Eq. 3 and Algorithm 1."""

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array

from tomo_jax.adaptation.graph import GraphConvolution, NodeClassifier
from tomo_jax.adaptation.matching import Matcher
from tomo_jax.adaptation.memory_bank import MemoryBank
from tomo_jax.adaptation.nodes import NodeSampler
from tomo_jax.adaptation.term import StructureGraphs, TermResult, View
from tomo_jax.ops.masked import masked_softmax, unit, weighted_mean
from tomo_jax.ot import Cloud

_EDGE_TEMPERATURE = 0.2


class TopologyTransfer(nn.Module):
    """A `Term` that aligns the two images' graphs of structures, one node a class.

    c_k is the mean of class k's nodes and θ_k the bank's centroid, which also stands in for a
    missing class. G = GCN(c, softmax_j cos(c_i, θ_j)), and the loss is Sinkhorn(G_s, G_t) plus
    node classification on G.
    """

    sampler: NodeSampler
    matcher: Matcher
    weight: float
    bank_momentum: float

    @nn.compact
    def __call__(self, source: View, target: View, step: Array, key: Array) -> TermResult:
        source_centroids, source_weights = self._centroids(source)
        target_centroids, target_weights = self._centroids(target)
        bank, seen = MemoryBank(self.bank_momentum, name="bank")(
            source_centroids, source_weights > 0
        )
        convolution = GraphConvolution(name="convolution")
        classify = NodeClassifier(name="classifier")
        normalise = nn.LayerNorm(use_bias=False, use_scale=False)

        def embed(centroids: Array, weights: Array) -> tuple[Array, Array]:
            nodes = normalise(jnp.where(weights[..., None] > 0, centroids, bank[None]))
            cosines = unit(nodes) @ unit(normalise(bank)).T
            edges = masked_softmax(cosines / _EDGE_TEMPERATURE, seen[None, None])
            return normalise(convolution(nodes, edges)), edges

        source_graph, source_edges = embed(source_centroids, source_weights)
        target_graph, target_edges = embed(target_centroids, target_weights)
        # A class that either image lacks has no mass: it would be forced onto another organ.
        masses = target_weights * (source_weights > 0)
        labels = jnp.indices(masses.shape)[1]
        transport, diagnostics, plan = self.matcher(
            Cloud(source_graph, masses, labels, source_edges),
            Cloud(target_graph, masses, labels, target_edges),
            key,
        )
        classification = classify(source_graph[:, :, None], source_weights[..., None])
        classification += classify(target_graph[:, :, None], target_weights[..., None])
        losses = {"transport": self.weight * transport, "nodes": self.weight * classification}
        graphs = None if plan is None else StructureGraphs(source_edges, target_edges, plan)
        return TermResult(losses, diagnostics, graphs)

    @nn.nowrap
    def _centroids(self, view: View) -> tuple[Array, Array]:
        features, weights = self.sampler(view)
        return weighted_mean(features.mean(3), weights[..., None], axis=2), weights.max(-1)
