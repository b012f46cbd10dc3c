import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch

from tomo_jax.ops import convolution
from tomo_jax.ops.convolution import convolve

# The share of a result's norm that its error may have. Rounding the operands alone gives 0.003.
TOLERANCES = {"float32": 2e-6, "bfloat16": 0.012}
each_precision = pytest.mark.parametrize("dtype", TOLERANCES)


def assert_agrees_with_torch(shape, size, outputs, stride, dtype):
    rng = np.random.default_rng(0)
    images = rng.normal(size=shape).astype(np.float32)
    kernel = rng.normal(size=(size, size, shape[-1], outputs)).astype(np.float32)
    x, w = (torch.tensor(array, dtype=float, requires_grad=True) for array in (images, kernel))
    expected = torch.nn.functional.conv2d(
        x.permute(0, 3, 1, 2), w.permute(3, 2, 0, 1), stride=stride, padding=size // 2
    ).permute(0, 2, 3, 1)
    cotangent = rng.normal(size=expected.shape).astype(np.float32)
    expected.backward(torch.tensor(cotangent))

    @jax.jit
    def value_and_gradients(images, kernel, cotangent):
        value, pull_back = jax.vjp(functools.partial(convolve, stride=stride), images, kernel)
        return value, *pull_back(cotangent)

    results = value_and_gradients(*(jnp.asarray(a, dtype) for a in (images, kernel, cotangent)))
    for ours, theirs in zip(results, (expected.detach(), x.grad, w.grad), strict=True):
        assert (ours.shape, ours.dtype) == (theirs.shape, dtype)
        error = np.linalg.norm(np.float64(ours) - theirs.numpy())
        assert error < TOLERANCES[dtype] * theirs.norm()


@each_precision
@pytest.mark.parametrize(
    ("size", "inputs", "outputs"), [(1, 9, 4), (1, 40, 2), (3, 9, 4), (3, 8, 40), (7, 3, 4)]
)
@pytest.mark.parametrize("stride", [1, 2])
@pytest.mark.parametrize("sides", [(8, 6), (5, 7), (1, 1)])
def test_values_and_gradients_agree_with_torch(size, inputs, outputs, stride, sides, dtype):
    assert_agrees_with_torch((2, *sides, inputs), size, outputs, stride, dtype)


@each_precision
@pytest.mark.parametrize("sides", [(1, 1600), (40, 40), (41, 39), (42, 38), (43, 37)])
def test_large_layers_agree_too(sides, dtype):
    shape = 2, *sides, 128
    assert convolution._suits_winograd(jnp.empty(shape), jnp.empty((3, 3, 128, 5)), 1)
    assert_agrees_with_torch(shape, 3, 5, 1, dtype)


@pytest.mark.parametrize("stride", [1, 2])
def test_the_accelerators_branch_agrees_too(stride, monkeypatch):
    monkeypatch.setattr(jax.lax, "platform_dependent", lambda **branches: branches["default"]())
    # No other test has this shape, so none shares its trace.
    assert_agrees_with_torch((3, 9, 4, 11), 3, 5, stride, "float32")
