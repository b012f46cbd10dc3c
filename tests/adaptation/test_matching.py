import jax
import jax.numpy as jnp
import numpy as np
import pytest

from references import pot_solution
from tomo_jax.adaptation.matching import Matcher
from tomo_jax.ot import Cloud


def test_identical_clouds_match_on_the_diagonal_and_a_collapse_is_reported():
    points, masses = jnp.eye(4)[None], jnp.ones((1, 4))
    loss, report, _ = Matcher(0.05, 50)(Cloud(points, masses), Cloud(points, masses))
    assert loss == pytest.approx(0.05 * np.log(4), rel=1e-4)
    assert report["diagonal_mass"] == pytest.approx(1)
    assert report["plan_entropy"] == pytest.approx(np.log(4)) and report["iterations"] == 50
    assert report["target_variance"] == pytest.approx(0.75, rel=1e-5)
    collapsed, report, _ = Matcher(0.05, 50)(Cloud(points, masses), Cloud(points * 0 + 1, masses))
    assert report["target_variance"] == pytest.approx(0, abs=1e-6) and collapsed > 10 * loss


def test_a_class_cost_makes_swapping_two_structures_expensive():
    source = Cloud(jnp.eye(2)[None], jnp.ones((1, 2)), labels=jnp.arange(2)[None])
    swapped = source._replace(points=source.points[:, ::-1])
    assert Matcher(0.05, 50)(source, swapped)[0] < 0.05
    assert Matcher(0.05, 50, class_cost=4.0)(source, swapped)[0] > 2


def test_the_source_gets_no_gradient():
    source, target = jax.random.normal(jax.random.key(0), (2, 1, 4, 3))

    def loss(x, y):
        return Matcher(0.05, 50)(Cloud(x, jnp.ones((1, 4))), Cloud(y, jnp.ones((1, 4))))[0]

    from_source, from_target = jax.jit(jax.grad(loss, (0, 1)))(source, target)
    assert not np.any(from_source) and np.any(from_target)


def test_the_default_iterations_come_close_to_the_optimum():
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(2, 14, 64)).astype(np.float32)
    x, y = (points / np.linalg.norm(points, axis=1, keepdims=True) for points in (x, y))
    loss, report, _ = Matcher(0.05, 50)(*(Cloud(jnp.asarray(p), jnp.ones(14)) for p in (x, y)))
    _, expected = pot_solution(2 - 2 * x @ y.T, np.ones(14), np.ones(14), 0.05)
    assert loss == pytest.approx(expected, rel=1e-3) and report["marginal_error"] < 0.02


def test_the_share_of_unconverged_problems_leaves_out_empty_ones():
    points = jax.random.normal(jax.random.key(0), (3, 4, 3))
    source = Cloud(points, jnp.ones((3, 4)))
    target = Cloud(points, jnp.array([[1.0, 2, 3, 4], [1, 0, 0, 0], [0, 0, 0, 0]]))
    assert jax.jit(Matcher(0.05, 2))(source, target).diagnostics["unconverged"] == 0.5


def test_a_users_function_is_spared_empty_clouds():
    def gap(source, target, transport):  # NaN for no weight, and so is its gradient at zero.
        means = [c.weights @ c.points / c.weights.sum() for c in (source, target)]
        return jnp.linalg.norm(means[0] - means[1])

    source = Cloud(jnp.array([[[1.0, 0]], [[1, 0]]]), jnp.ones((2, 1)))

    def loss(points):
        match = Matcher(0.05, 50, gap)(source, Cloud(points, jnp.array([[0.5], [0]])))
        assert match.plans is None and "marginal_error" not in match.diagnostics
        return match.loss

    value, slopes = jax.jit(jax.value_and_grad(loss))(jnp.array([[[0.0, 1]], [[1, 0]]]))
    assert value == pytest.approx(0.5 * 2**0.5) and slopes[0].any() and not slopes[1].any()
