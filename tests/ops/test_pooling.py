import jax
import numpy as np
import pytest
import torch

from tomo_jax.ops.pooling import rectified_max_pool


@pytest.mark.parametrize("branch", ["cpu", "default"])
def test_values_and_gradients_agree_with_torch(branch, monkeypatch):
    monkeypatch.setattr(jax.lax, "platform_dependent", lambda **branches: branches[branch]())
    values = np.random.default_rng(0).normal(-1, 1, (2, 6, 10, 3)).astype(np.float32)
    x = torch.tensor(values, requires_grad=True)
    expected = torch.max_pool2d(x.relu().permute(0, 3, 1, 2), 3, 2, 1).permute(0, 2, 3, 1)
    expected.backward(expected.detach() + 1)
    ours, pull_back = jax.vjp(rectified_max_pool, jax.device_put(values))
    np.testing.assert_array_equal(ours, expected.detach())
    np.testing.assert_allclose(pull_back(ours + 1)[0], x.grad, rtol=1e-6)
