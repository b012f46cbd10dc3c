"""Every transport problem, and small graphs to solve them on."""

import jax
import numpy as np
import pytest

from tomo_jax import ot

PROBLEMS = {
    "entropic": ot.Entropic(),
    "divergence": ot.Divergence(),
    "unbalanced": ot.Unbalanced(0.7),
    "low_rank": ot.LowRank(2),
    "sliced": ot.Sliced(8),
    "gromov_wasserstein": ot.GromovWasserstein(),
    "fused_gromov_wasserstein": ot.FusedGromovWasserstein(0.6),
}


def problems_with(**marks):
    cases = [pytest.param(p, id=name, marks=marks.get(name, ())) for name, p in PROBLEMS.items()]
    return pytest.mark.parametrize("problem", cases)


_SLOW, _EXHAUSTIVE = pytest.mark.slow, pytest.mark.exhaustive
each_problem = problems_with(
    divergence=_SLOW, gromov_wasserstein=_SLOW, fused_gromov_wasserstein=_SLOW
)
# These two are built from others.
each_kind_of_solver = problems_with(divergence=_EXHAUSTIVE, gromov_wasserstein=_EXHAUSTIVE)


def graphs(seed, dtype=np.float32):
    """Two directed graphs of 6 and 5 nodes in 3-D, with unequal weights that sum to one."""
    rng = np.random.default_rng(seed)

    def graph(count):
        points, weights = rng.normal(0, 0.5, (count, 3)), rng.uniform(0.5, 1.5, count)
        cloud = ot.Cloud(points, weights / weights.sum(), edges=rng.random((count, count)))
        return jax.tree.map(lambda array: array.astype(dtype), cloud)

    return graph(6), graph(5)


def distances(x, y):
    return np.square(x.points[:, None] - y.points[None]).sum(-1)
