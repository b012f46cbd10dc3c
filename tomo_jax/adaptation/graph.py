"""Layers on batches of small complete graphs."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import jraph
import numpy as np
import optax
from jaxtyping import Array, Bool, Float

from tomo_jax.ops.masked import discounted_mean, masked_softmax


def pass_messages(
    nodes: Float[Array, "*batch n d"], edges: Float[Array, "*batch n n"]
) -> Float[Array, "*batch n d"]:
    """Node i receives Σ_j edges[i, j] · nodes[j]."""
    count, channels = nodes.shape[-2:]
    receivers, senders = np.divmod(np.arange(count * count), count)

    def on_one_graph(features: Array, weights: Array) -> Array:
        # Edges are sorted by receiver, so senders repeat and messages add up in blocks. jraph's
        # own gather and sum would be scatters, in one pass or the other, which are slow on TPUs.
        network = jraph.GraphNetwork(
            update_edge_fn=lambda weight, *_: weight * jnp.tile(features, (count, 1)),
            update_node_fn=lambda _node, _sent, received, _globals: received,
            aggregate_edges_for_nodes_fn=lambda x, _ids, n: x.reshape(n, n, channels).sum(1),
        )
        graph = jraph.GraphsTuple(
            nodes=features,
            edges=weights.reshape(-1, 1),
            senders=senders,
            receivers=receivers,
            globals=None,
            n_node=np.array([count]),
            n_edge=np.array([count * count]),
        )
        return network(graph).nodes

    return jnp.vectorize(on_one_graph, signature="(n,d),(n,n)->(n,d)")(nodes, edges)


class GraphConvolution(nn.Module):
    """V + ReLU(E·V·W + β). The residual keeps nodes apart when their rows of E are alike."""

    @nn.compact
    def __call__(
        self, nodes: Float[Array, "*batch n d"], edges: Float[Array, "*batch n n"]
    ) -> Float[Array, "*batch n d"]:
        return nodes + nn.relu(nn.Dense(nodes.shape[-1])(pass_messages(nodes, edges)))


class CrossAttention(nn.Module):
    """LN(X + softmax(Q(X)·K(Y)ᵀ / √d)·V(Y)): one image's nodes X query another's, Y."""

    @nn.compact
    def __call__(
        self,
        nodes: Float[Array, "batch n d"],
        others: Float[Array, "batch m d"],
        others_present: Bool[Array, "batch m"],
    ) -> Float[Array, "batch n d"]:
        channels = nodes.shape[-1]
        queries = nn.Dense(channels, name="query")(nodes)
        keys = nn.Dense(channels, use_bias=False, name="key")(others)
        values = nn.Dense(channels, name="value")(others)
        logits = jnp.einsum("bnd,bmd->bnm", queries, keys) / channels**0.5
        return nn.LayerNorm()(nodes + masked_softmax(logits, others_present[:, None]) @ values)


class NodeClassifier(nn.Module):
    """The cross-entropy of naming each node's class from its embedding (Eq. 4)."""

    @nn.compact
    def __call__(
        self, nodes: Float[Array, "batch classes n d"], weights: Float[Array, "batch classes n"]
    ) -> Array:
        classes = nodes.shape[1]
        logits = nn.Dense(classes)(nodes)
        truth = jax.nn.one_hot(jnp.arange(classes), classes)[None, :, None]
        losses = optax.softmax_cross_entropy(logits, jnp.broadcast_to(truth, logits.shape))
        return discounted_mean(losses, weights)
