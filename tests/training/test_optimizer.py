import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from optax.contrib._muon import orthogonalize_via_newton_schulz

from tomo_jax.training.muon import orthogonalised, scale_by_muon
from tomo_jax.training.optimizer import learning_rate_schedule


@pytest.mark.parametrize("rank", [0, 1, 5, 32])
def test_the_gram_iteration_gives_optaxs_result(rank):
    rng = np.random.default_rng(rank)
    matrix = jnp.asarray(rng.normal(size=(288, rank)) @ rng.normal(size=(rank, 32)), "f4")
    expected = orthogonalize_via_newton_schulz(matrix, jnp.array([3.4445, -4.7750, 2.0315]))
    np.testing.assert_allclose(orthogonalised(matrix), expected, atol=3e-3)


def test_only_the_detectors_hidden_kernels_are_orthogonalised():
    rng = np.random.default_rng(0)
    layer = {"kernel": rng.normal(size=(1, 1, 8, 32)).astype("f4"), "bias": np.ones(32, "f4")}
    gradients = {"detector": {"conv0": layer, "classify": layer}, "terms": {"conv0": layer}}
    updates, _ = scale_by_muon().update(gradients, scale_by_muon().init(gradients))
    singular = np.linalg.svd(updates["detector"]["conv0"].pop("kernel")[0, 0], compute_uv=False)
    np.testing.assert_allclose(singular, 0.2 * 32**0.5, rtol=0.35)
    for first_adam_update in jax.tree.leaves(updates):
        np.testing.assert_allclose(np.abs(first_adam_update), 1, rtol=1e-3)


@pytest.mark.parametrize(("steps", "warmup"), [(1, 0.05), (5, 0.05), (100, 0.05), (100, 1.0)])
def test_without_a_plateau_the_schedule_is_optaxs(steps, warmup):
    rise = min(round(warmup * steps), steps - 1)
    expected = optax.warmup_cosine_decay_schedule(2 / (rise + 1), 2, rise, steps, 0.02)
    ours, at = learning_rate_schedule(2, steps, warmup), jnp.arange(steps)
    np.testing.assert_allclose(ours(at), expected(at), rtol=1e-6)


@pytest.mark.parametrize("warmup", [0, 0.05])
def test_the_rate_holds_until_its_decay(warmup):
    rates = learning_rate_schedule(2, 100, warmup, 0.5)(jnp.array([5, 50, 75, 100]))
    np.testing.assert_allclose(rates, [2, 2, 1.01, 0.02], rtol=1e-5)
