import jax
import numpy as np
import pytest
from scipy.special import kl_div

import ot as pot
from references import pot_solution
from tomo_jax import ot
from transports import distances, graphs

EPSILON = 0.1
each_seed = pytest.mark.parametrize("seed", range(3))


@pytest.fixture(autouse=True)
def _double_precision():
    with jax.enable_x64(True):
        yield


def solved(x, y, **options):
    result = ot.transport(x, y, epsilon=EPSILON, tolerance=1e-9, **options)
    assert result.converged
    return result


def assert_matches(result, plan, cost, objective):
    np.testing.assert_allclose(result.plan, plan, atol=1e-6)
    np.testing.assert_allclose([result.cost, result.objective], [cost, objective], rtol=1e-6)


def entropy_term(plan, x, y):
    return EPSILON * kl_div(plan, np.outer(x.weights, y.weights)).sum()


@pytest.mark.parametrize(
    ("cost", "metric"),
    [
        ("sqeuclidean", "sqeuclidean"),
        ("cosine", "cosine"),
        (lambda x, y: abs(x[:, None] - y[None]).sum(-1), "cityblock"),
    ],
)
@pytest.mark.parametrize("class_cost", [0.0, 0.3])
def test_entropic_with_each_cost(cost, metric, class_cost):
    x, y = (g._replace(labels=np.arange(len(g.points)) % 2) for g in graphs(0, float))
    costs = pot.dist(x.points, y.points, metric) + class_cost * (x.labels[:, None] != y.labels)
    plan, objective = pot_solution(costs, x.weights, y.weights, EPSILON)
    result = solved(x, y, cost=cost, class_cost=class_cost)
    assert_matches(result, plan, (plan * costs).sum(), objective)
    assert result.entropy == pytest.approx(-(plan * np.log(plan)).sum(), rel=1e-5)
    assert result.diagonal_mass == pytest.approx(np.trace(plan), abs=1e-6)


@pytest.mark.parametrize("iterations", [7, 20])
@pytest.mark.filterwarnings("ignore:Sinkhorn did not converge")
def test_fixed_iterations_are_sinkhorns_own(iterations):
    x, y = graphs(0, float)
    costs = distances(x, y)
    costs -= costs.min(1, keepdims=True)
    plan = pot.sinkhorn(x.weights, y.weights, costs, 0.02, numItermax=iterations, stopThr=0)
    result = ot.transport(x, y, epsilon=0.02, iterations=iterations)
    assert result.iterations == iterations and not result.converged
    np.testing.assert_allclose(result.plan, plan, atol=1e-12)


def test_divergence():
    # POT's own function leaves out the entropy, so its three problems are solved here.
    x, y = graphs(1, float)
    across, within_x, within_y = (
        pot_solution(distances(p, q), p.weights, q.weights, 0.5)[1]
        for p, q in ((x, y), (x, x), (y, y))
    )
    result = ot.transport(x, y, problem=ot.Divergence(), epsilon=0.5, tolerance=1e-9)
    assert result.objective == pytest.approx(across - (within_x + within_y) / 2, rel=1e-6)


@each_seed
@pytest.mark.parametrize(("rho", "masses"), [(0.05, (1, 1)), (30.0, (1, 1)), (0.7, (3, 0.5))])
def test_unbalanced(seed, rho, masses):
    x, y = (
        g._replace(weights=m * g.weights) for g, m in zip(graphs(seed, float), masses, strict=True)
    )
    costs = distances(x, y)
    plan = pot.sinkhorn_unbalanced(
        x.weights, y.weights, costs, EPSILON, rho, reg_type="kl", numItermax=10**4, stopThr=1e-12
    )
    penalty = kl_div(plan.sum(1), x.weights).sum() + kl_div(plan.sum(0), y.weights).sum()
    cost = (plan * costs).sum()
    result = solved(x, y, problem=ot.Unbalanced(rho, normalise=masses == (1, 1)))
    assert_matches(result, plan, cost, cost + entropy_term(plan, x, y) + rho * penalty)


@pytest.mark.parametrize("seed", [1, 2])
@pytest.mark.parametrize("alpha", [0.6, 1])
def test_gromov_wasserstein_on_directed_graphs(seed, alpha):
    x, y = graphs(seed, float)
    arguments = x.edges, y.edges, x.weights, y.weights
    options = {"epsilon": EPSILON, "symmetric": False, "tol": 1e-11, "numItermax": 10**4}
    if alpha == 1:
        problem = ot.GromovWasserstein()
        plan = pot.gromov.entropic_gromov_wasserstein(*arguments, **options)
    else:
        problem = ot.FusedGromovWasserstein(alpha)
        plan = pot.gromov.entropic_fused_gromov_wasserstein(
            distances(x, y), *arguments, alpha=alpha, **options
        )
    mismatch = np.square(x.edges[:, None, :, None] - y.edges[None, :, None, :])
    cost = alpha * np.einsum("ijkl,ij,kl", mismatch, plan, plan)
    cost += (1 - alpha) * (plan * distances(x, y)).sum()
    assert_matches(solved(x, y, problem=problem), plan, cost, cost + entropy_term(plan, x, y))


@pytest.mark.slow
@pytest.mark.exhaustive
def test_gromov_wasserstein_finds_a_shuffled_copy_in_another_space():
    rng = np.random.default_rng(0)
    x, order = rng.normal(size=(6, 2)), rng.permutation(6)
    y = x[order] @ np.linalg.qr(rng.normal(size=(4, 2)))[0].T
    plan = ot.transport(x, y, problem=ot.GromovWasserstein(), epsilon=0.5).plan
    np.testing.assert_array_equal(plan.argmax(0), order)


@each_seed
def test_sliced(seed):
    x, y = graphs(seed, float)
    problem = ot.Sliced(8, jax.random.key(seed))
    lines = np.asarray(problem.lines(3), float)
    distance = pot.sliced_wasserstein_distance(
        x.points, y.points, x.weights, y.weights, projections=lines.T
    )
    plans = [pot.emd_1d(x.points @ line, y.points @ line, x.weights, y.weights) for line in lines]
    plan = np.mean(plans, axis=0)
    assert_matches(solved(x, y, problem=problem), plan, (plan * distances(x, y)).sum(), distance**2)


@pytest.mark.slow
@pytest.mark.exhaustive
def test_low_rank_on_clusters_of_unequal_mass():
    # The problem is not convex. Here both programs reach the same optimum from their own starts.
    rng = np.random.default_rng(0)
    centres = np.array([[0.0, 0], [1, 1]])
    x = centres[[0, 0, 1, 1, 1, 1]] + rng.normal(0, 0.1, (6, 2))
    y = centres[[1, 1, 0]] + rng.normal(0, 0.1, (3, 2))
    q, r, g = pot.lowrank_sinkhorn(x, y, rank=2, rescale_cost=False, numItermax=200, warn=False)
    plan = q / g @ r.T
    result = ot.transport(x, y, problem=ot.LowRank(2), tolerance=1e-4)
    assert result.converged and np.linalg.matrix_rank(result.plan, 1e-9) == 2
    np.testing.assert_allclose(result.plan, plan, atol=1e-3)
    assert result.objective == pytest.approx((plan * pot.dist(x, y)).sum(), rel=1e-2)
