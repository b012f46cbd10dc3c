"""What holds for every problem, in single precision."""

import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tomo_jax import ot
from transports import PROBLEMS, distances, each_kind_of_solver, each_problem, graphs

seeds = st.integers(0, 2**32 - 1)
few = settings(max_examples=15)
SLOTS = 8


@jax.jit
def solved(problem, x, y, masks, epsilon=0.2):
    """The transport, and its gradients in points and edges, of the cost too where there is one."""

    def loss(*varied):
        clouds = [c._replace(points=p, edges=e) for c, (p, e) in zip((x, y), varied, strict=True)]
        result = ot.transport(
            *clouds, x_mask=masks[0], y_mask=masks[1], problem=problem, epsilon=epsilon
        )
        return result.objective + (result.cost if "implicit" in problem.gradients else 0), result

    return jax.grad(loss, (0, 1), has_aux=True)((x.points, x.edges), (y.points, y.edges))[::-1]


def spread(array, places, filling):
    """The array's rows, or rows and columns, in these of the slots."""
    padded = np.full([SLOTS] * len(places) + [*array.shape[len(places) :]], filling, np.float32)
    padded[np.ix_(*places)] = array
    return padded


def solved_in_slots(problem, x, y, places=(range(6), range(5)), filling=0.0, **options):
    clouds = [
        ot.Cloud(
            spread(cloud.points, [p], filling),
            spread(cloud.weights, [p], filling),
            edges=spread(cloud.edges, [p, p], filling),
        )
        for cloud, p in zip((x, y), places, strict=True)
    ]
    return solved(problem, *clouds, [np.isin(range(SLOTS), p) for p in places], **options)


def assert_finite(tree):
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(tree))


@each_problem
@few
@given(seeds, st.sampled_from([np.nan, np.inf, -1e30]))
def test_order_and_what_padding_holds_change_nothing(problem, seed, filling):
    x, y = graphs(seed)
    rng = np.random.default_rng(seed)
    places = rng.permutation(SLOTS)[:6], rng.permutation(SLOTS)[:5]
    plain, plain_slopes = solved_in_slots(problem, x, y)
    moved, slopes = solved_in_slots(problem, x, y, places, filling)
    np.testing.assert_allclose(moved.plan, spread(plain.plan[:6, :5], places, 0), atol=1e-3)
    np.testing.assert_allclose(moved[1:3], plain[1:3], atol=1e-3)
    for p, (points, edges), (plain_points, plain_edges) in zip(
        places, slopes, plain_slopes, strict=True
    ):
        n = len(p)
        np.testing.assert_allclose(points, spread(plain_points[:n], [p], 0), atol=3e-3)
        np.testing.assert_allclose(edges, spread(plain_edges[:n, :n], [p, p], 0), atol=3e-3)
        assert not np.delete(points, p, axis=0).any()


@pytest.mark.slow
@each_kind_of_solver
@pytest.mark.exhaustive
def test_the_amount_of_padding_changes_nothing(problem):
    for seed in range(5):
        x, y = graphs(seed)
        padded, ((padded_slopes, _), _) = solved_in_slots(problem, x, y)
        plain, ((slopes, _), _) = solved(problem, x, y, [None, None])
        np.testing.assert_allclose(padded.plan[:6, :5], plain.plan, atol=1e-3)
        np.testing.assert_allclose(padded[1:3], plain[1:3], atol=1e-3)
        np.testing.assert_allclose(padded_slopes[:6], slopes, atol=3e-3)


@each_problem
@few
@given(seeds)
def test_the_plan_has_the_marginals_and_reports_its_error(problem, seed):
    x, y = graphs(seed)
    result, _ = solved_in_slots(problem, x, y)
    plan = np.asarray(result.plan)[:6, :5]
    assert result.converged and plan.min() >= 0
    if isinstance(problem, ot.Unbalanced):
        # At the optimum, the objective's gradient in each entry of the plan is zero.
        pulls = np.log(plan.sum(1) / x.weights)[:, None] + np.log(plan.sum(0) / y.weights)[None]
        optimal = np.exp(-(distances(x, y) + problem.rho * pulls) / 0.2)
        np.testing.assert_allclose(plan, np.outer(x.weights, y.weights) * optimal, atol=2e-3)
    else:
        error = np.abs(plan.sum(1) - x.weights).sum() + np.abs(plan.sum(0) - y.weights).sum()
        assert error <= result.marginal_error + 1e-6 < 1e-3


@each_problem
@pytest.mark.parametrize("empty", [[0], [1], [0, 1]])
def test_an_empty_side_gives_zeros(problem, empty):
    pair = [
        jax.tree.map(lambda array: array * np.nan, cloud)._replace(weights=0 * cloud.weights)
        if side in empty
        else cloud
        for side, cloud in enumerate(graphs(0))
    ]
    result, slopes = solved_in_slots(problem, *pair)
    assert result.converged and result.entropy == 0
    assert not any(np.any(part) for part in jax.tree.leaves((result[:4], slopes)))


@each_problem
def test_identical_and_coincident_points_have_finite_gradients(problem):
    x, _ = graphs(0)
    one_place = x._replace(points=0 * x.points, edges=0 * x.edges)
    alone = x._replace(weights=np.eye(6)[2])
    for pair in ((x, x), (one_place, one_place), (one_place, x), (alone, alone), (alone, x)):
        result, slopes = solved_in_slots(problem, *pair, [range(6)] * 2, epsilon=0.01)
        assert_finite((result, slopes))
        assert result.plan.sum() > 0.1


@each_problem
def test_costs_in_the_hundreds_with_a_small_epsilon_stay_finite(problem):
    for seed in range(3):
        x, y = (c._replace(points=18 * c.points, edges=30 * c.edges) for c in graphs(seed))
        result, slopes = solved_in_slots(problem, x, y, epsilon=0.01)
        assert_finite((result, slopes))
        assert result.marginal_error < 1e-3 or not result.converged


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name in PROBLEMS if name != "sliced"])
def test_a_constant_added_to_the_costs_keeps_the_plan(name):
    # Multiples of 1/1024 stay exact in float32 when 500 is added.
    x, y = (c._replace(points=np.round(c.points * 8) / 32, edges=None) for c in graphs(0))
    # With a small ρ no mass would move at such a cost.
    problem = ot.Unbalanced(200.0) if name == "unbalanced" else PROBLEMS[name]

    def with_constant(constant):
        def cost(p, q):
            return ot.squared_distances(p, q) + constant

        return ot.transport(x, y, problem=problem, cost=cost, epsilon=0.01)

    low, high = with_constant(0), with_constant(500)
    assert high.converged
    scale = np.exp(-500 / 400.01) if name == "unbalanced" else 1
    np.testing.assert_allclose(high.plan, scale * low.plan, atol=1e-4)


@each_problem
def test_clouds_far_from_the_origin_keep_their_plan(problem):
    near = [c._replace(points=np.round(c.points * 256) / 256) for c in graphs(1)]
    far = [cloud._replace(points=cloud.points + 3000) for cloud in near]
    plans = [solved_in_slots(problem, *pair)[0].plan for pair in (near, far)]
    np.testing.assert_allclose(*plans, atol=1e-3)


@pytest.mark.slow
@few
@given(seeds)
def test_the_divergence_is_zero_only_between_equal_clouds(seed):
    x, y = graphs(seed)
    places = range(6), np.random.default_rng(seed).permutation(SLOTS)[:6]
    assert abs(solved_in_slots(ot.Divergence(), x, x, places)[0].objective) < 1e-5
    assert solved_in_slots(ot.Divergence(), x, y)[0].objective > 1e-2


def test_unbalanced_transport_leaves_an_outlier_where_it_is():
    x, y = graphs(0)
    x.points[0] += 100
    result, ((slopes, _), _) = solved_in_slots(PROBLEMS["unbalanced"], x, y)
    assert result.converged and result.plan[1:].sum() > 0.3
    assert not result.plan[0].any() and not slopes[0].any()


def test_weights_of_very_different_sizes_converge():
    x, y = graphs(0)
    x, y = (c._replace(weights=10.0 ** (-5 * np.arange(len(c.points)))) for c in (x, y))
    result, slopes = solved_in_slots(ot.Entropic(), x, y, epsilon=0.002)
    assert_finite(slopes)
    assert result.converged and result.plan[0, 0] > 0.999


@pytest.mark.slow
def test_gromov_wasserstein_converges_on_edges_where_full_steps_would_swing():
    for seed in range(10):
        result, slopes = solved_in_slots(ot.GromovWasserstein(), *graphs(seed), epsilon=0.03)
        assert result.converged and np.abs(slopes[0][1]).max() < 10


@pytest.mark.slow
def test_gromov_wasserstein_has_a_finite_gradient_on_a_symmetric_graph():
    corners = np.exp(2j * np.pi * np.arange(6) / 6)
    hexagon = ot.Cloud(np.zeros((6, 3)), np.ones(6), edges=abs(corners[:, None] - corners) ** 2)
    problem, places = ot.GromovWasserstein(), [range(6)] * 2
    assert_finite(solved_in_slots(problem, hexagon, hexagon, places, epsilon=0.01))
