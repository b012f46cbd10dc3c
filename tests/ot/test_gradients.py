"""Derivatives against central differences, in double precision."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from tomo_jax import ot
from transports import PROBLEMS, graphs

STEP = 1e-5


@pytest.fixture(autouse=True)
def _double_precision():
    with jax.enable_x64(True):
        yield


def along_a_line(problem, gradient):
    """t → the results, as every input moves by t in a random direction. x has a padded slot."""
    rng = np.random.default_rng(1)
    start = *graphs(0, float), problem, 0.3
    direction = jax.tree.map(lambda leaf: leaf * rng.normal(size=np.shape(leaf)), start)
    probe, mask = rng.normal(size=(6, 5)), np.arange(6) != 2
    solver = {"iterations": 150} if gradient == "unroll" else {"tolerance": 1e-12}

    def results(t):
        x, y, moved, epsilon = jax.tree.map(lambda a, d: a + t * d, start, direction)
        x = x._replace(points=jnp.where(mask[:, None], x.points, jnp.nan))
        if isinstance(problem, ot.LowRank):
            x, y = x._replace(weights=start[0].weights), y._replace(weights=start[1].weights)
        result = ot.transport(
            x, y, x_mask=mask, problem=moved, epsilon=epsilon, gradient=gradient, **solver
        )
        parts = [result.objective, result.cost, (probe * result.plan).sum()]
        return jnp.stack(parts[:1] if gradient == "envelope" else parts)

    return results


def check(function, differentiate=jax.jacrev):
    slope_and_value = jax.jit(differentiate(lambda t: (function(t),) * 2, has_aux=True))
    (_, before), (slope, _), (_, after) = map(slope_and_value, (-STEP, 0.0, STEP))
    expected = (after - before) / (2 * STEP)
    assert np.abs(expected).max() > 1e-3
    np.testing.assert_allclose(slope, expected, rtol=1e-5, atol=1e-6)


def cases(names, modes, quick, slow):
    def marks(case):
        if case in quick:
            return []
        return [pytest.mark.slow] + ([] if case in slow else [pytest.mark.exhaustive])

    pairs = [(name, mode) for name in names for mode in modes if mode in PROBLEMS[name].gradients]
    return [pytest.param(*case, marks=marks(case)) for case in pairs]


FUSED = "fused_gromov_wasserstein"


@pytest.mark.parametrize(
    ("name", "gradient"),
    cases(
        PROBLEMS,
        ("implicit", "envelope", "unroll"),
        quick=[("entropic", "implicit"), ("low_rank", "envelope")],
        slow=[(name, "implicit") for name in PROBLEMS]
        + [(FUSED, "envelope"), ("unbalanced", "unroll")],
    ),
)
def test_first_derivatives(name, gradient):
    check(along_a_line(PROBLEMS[name], gradient))


@pytest.mark.parametrize(
    ("name", "gradient"),
    cases(
        PROBLEMS,
        ("implicit", "unroll"),
        quick=[],
        slow=[("entropic", "implicit"), (FUSED, "implicit")],
    ),
)
def test_second_derivatives(name, gradient):
    check(jax.jacrev(along_a_line(PROBLEMS[name], gradient)), jax.jacfwd)


@pytest.mark.slow
def test_unbalanced_derivatives_in_the_total_masses():
    check(along_a_line(dataclasses.replace(PROBLEMS["unbalanced"], normalise=False), "implicit"))


@pytest.mark.slow
def test_unrolling_differentiates_what_ran_even_before_convergence():
    x, y = (cloud.points for cloud in graphs(0, float))
    check(lambda t: ot.transport(x * (1 + t), y, iterations=3, gradient="unroll").cost)


@pytest.mark.parametrize("epsilon", [0.5, 0.05, 0.005])
def test_the_defaults_give_the_right_gradient_of_cost_and_plan_in_single_precision(epsilon):
    x, y = np.random.default_rng(0).normal(0, 0.5, (2, 6, 3))
    probe = np.random.default_rng(1).normal(size=(6, 6))

    def parts(x, **options):
        result = ot.transport(x, y.astype(x.dtype), epsilon=epsilon, **options)
        return jnp.stack([result.cost, (probe * result.plan).sum()])

    steps = STEP * np.eye(18).reshape(18, 6, 3)
    exact = [parts(x + s, iterations=20_000) - parts(x - s, iterations=20_000) for s in steps]
    exact = np.transpose(exact).reshape(2, 6, 3) / (2 * STEP)
    with jax.enable_x64(False):
        found = jax.jacrev(parts)(x.astype(np.float32))
    for part, expected in zip(found, exact, strict=True):
        np.testing.assert_allclose(part, expected, atol=3e-3 * max(np.abs(expected).max(), 1))


def test_a_users_cost_gets_its_gradient_and_never_sees_padding():
    x, y = graphs(0, float)

    def objective(scale, masks):
        def euclidean(p, q):  # It has no gradient where two points coincide, as zeros would.
            return jnp.linalg.norm(scale * (p[:, None] - q[None]), axis=-1)

        options = {"x_mask": masks[0], "y_mask": masks[1], "epsilon": 0.3, "tolerance": 1e-12}
        return ot.transport(x, y, cost=euclidean, **options).objective

    check(lambda t: objective(1 + t, (np.arange(6) > 1, np.arange(5) > 0)))
    assert jax.grad(objective)(1.0, (np.zeros(6, bool), np.ones(5, bool))) == 0


def test_the_objectives_gradient_needs_no_linear_solve():
    x, y = (cloud.points for cloud in graphs(0))

    def program(part):
        slope = jax.grad(lambda x: getattr(ot.transport(x, y), part))
        return jax.jit(slope).lower(x).as_text()

    assert "getrf" in program("cost") and "getrf" not in program("objective")


@pytest.mark.parametrize("name", ["entropic", FUSED, "low_rank"])
def test_the_envelope_refuses_all_but_the_objectives_first_derivative(name):
    x, y = (cloud.points for cloud in graphs(0))

    def part(part):
        options = {"problem": PROBLEMS[name], "gradient": "envelope"}
        return lambda x: getattr(ot.transport(x, y, **options), part).sum()

    for through in ("cost", "plan", "entropy"):
        with pytest.raises(TypeError, match="Train on the objective"):
            jax.eval_shape(jax.grad(part(through)), x)
    for again in (jax.jacrev, jax.jacfwd):
        with pytest.raises(TypeError, match="no second derivative"):
            jax.eval_shape(again(jax.grad(part("objective"))), x)


def test_low_rank_refuses_a_gradient_in_the_weights():
    with pytest.raises(TypeError, match="in the weights"):
        jax.grad(lambda a: ot.solve(np.eye(3), a, problem=ot.LowRank(2)).objective)(np.ones(3))
