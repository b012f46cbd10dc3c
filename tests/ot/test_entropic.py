import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from references import pot_solution
from tomo_jax.ot import solve, transport

seeds = st.integers(0, 2**32 - 1)


def clouds(seed):
    rng = np.random.default_rng(seed)
    return rng.normal(size=(7, 3)).astype(np.float32), rng.normal(size=(5, 3)).astype(np.float32)


@jax.jit
def solution_and_gradients(x, y, x_mask=None, y_mask=None):
    def objective(x, y):
        result = transport(x, y, x_mask=x_mask, y_mask=y_mask, epsilon=0.5)
        return result.objective, result

    gradients, result = jax.grad(objective, (0, 1), has_aux=True)(x, y)
    return result, gradients


@given(seeds)
def test_plan_cost_and_objective_agree_with_pot(seed):
    x, y = clouds(seed)
    costs = np.square(x[:, None] - y[None]).sum(-1)
    plan, objective = pot_solution(costs, np.ones(7), np.ones(5), 0.5)
    result, _ = solution_and_gradients(x, y)
    assert result.converged
    np.testing.assert_allclose(result.plan, plan, atol=1e-3)
    np.testing.assert_allclose(result.cost, (plan * costs).sum(), rtol=2e-3)
    np.testing.assert_allclose(result.objective, objective, rtol=1e-4)


@given(seeds)
def test_what_padding_holds_changes_nothing(seed):
    x, y = clouds(seed)
    padded_x, padded_y = np.insert(x, 2, np.nan, axis=0), np.insert(y, 0, np.inf, axis=0)
    padded, (dx, dy) = solution_and_gradients(
        padded_x, padded_y, np.arange(8) != 2, np.arange(6) != 0
    )
    plain, (plain_dx, plain_dy) = solution_and_gradients(x, y)
    np.testing.assert_allclose(padded.objective, plain.objective, rtol=1e-4)
    np.testing.assert_allclose(dx, np.insert(plain_dx, 2, 0, axis=0), atol=5e-3)
    np.testing.assert_allclose(dy, np.insert(plain_dy, 0, 0, axis=0), atol=5e-3)


def test_large_costs_and_small_epsilon_keep_the_plan():
    # Multiples of 1/1024 stay exact in float32 when 500 is added.
    costs = jnp.asarray(np.random.default_rng(0).integers(100, size=(6, 6)) / 1024, jnp.float32)
    low, high = (
        solve(costs + offset, jnp.ones(6), jnp.ones(6), epsilon=0.01) for offset in (0, 500)
    )
    assert high.converged
    np.testing.assert_allclose(high.plan, low.plan, atol=1e-6)
    np.testing.assert_allclose(high.objective, low.objective + 500, rtol=1e-6)


def test_a_solver_that_has_not_converged_says_so():
    costs = jnp.asarray(np.random.default_rng(0).uniform(400, 600, (6, 5)), jnp.float32)
    result = solve(costs, jnp.ones(6), jnp.ones(5), epsilon=0.01, iterations=10)
    plan = np.asarray(result.plan)
    error = np.abs(plan.sum(1) - 1 / 6).sum() + np.abs(plan.sum(0) - 1 / 5).sum()
    assert np.isfinite(result.objective) and not result.converged
    assert result.marginal_error == pytest.approx(error, rel=1e-4)
