import jax
import numpy as np
import pytest
import torch

from tomo_jax.ops.convolution import convolve


@pytest.mark.parametrize("size", [1, 3, 7])
@pytest.mark.parametrize("stride", [1, 2])
@pytest.mark.parametrize("shape", [(8, 6), (5, 7), (1, 1)])
def test_values_and_gradients_agree_with_torch(size, stride, shape):
    rng = np.random.default_rng(0)
    images = rng.normal(size=(2, *shape, 3)).astype(np.float32)
    kernel = rng.normal(size=(size, size, 3, 4)).astype(np.float32)
    x, w = (torch.tensor(array, requires_grad=True) for array in (images, kernel))
    expected = torch.nn.functional.conv2d(
        x.permute(0, 3, 1, 2), w.permute(3, 2, 0, 1), stride=stride, padding=size // 2
    ).permute(0, 2, 3, 1)
    cotangent = rng.normal(size=expected.shape).astype(np.float32)
    expected.backward(torch.tensor(cotangent))

    @jax.jit
    def value_and_gradients(images, kernel):
        value, pull_back = jax.vjp(lambda x, w: convolve(x, w, stride), images, kernel)
        return value, *pull_back(cotangent)

    references = expected.detach(), x.grad, w.grad
    for ours, theirs in zip(value_and_gradients(images, kernel), references, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-4)
