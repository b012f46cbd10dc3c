"""Differentiable optimal transport on padded point clouds and graphs. Usable without the detector.

`transport` and `solve` take one problem; `jax.vmap` makes a batch of them.
"""

from tomo_jax.ot.cloud import Cloud
from tomo_jax.ot.costs import cosine_distances, squared_distances
from tomo_jax.ot.entropic import Divergence, Entropic, Unbalanced
from tomo_jax.ot.gromov import FusedGromovWasserstein, GromovWasserstein
from tomo_jax.ot.interface import solve, transport
from tomo_jax.ot.low_rank import LowRank
from tomo_jax.ot.problem import Problem, Transport
from tomo_jax.ot.sliced import Sliced

__all__ = [  # noqa: RUF022  In the order of the reference.
    "transport",
    "solve",
    "Cloud",
    "Transport",
    "Problem",
    "Entropic",
    "Divergence",
    "Unbalanced",
    "LowRank",
    "Sliced",
    "GromovWasserstein",
    "FusedGromovWasserstein",
    "squared_distances",
    "cosine_distances",
]
