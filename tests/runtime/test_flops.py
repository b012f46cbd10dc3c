import jax
import jax.numpy as jnp
import timm
import torch
from torch.utils.flop_counter import FlopCounterMode

from tomo_jax.models.backbones.resnet import ResNet
from tomo_jax.runtime.flops import count_flops


def test_both_passes_of_a_resnet_count_as_in_pytorch():
    model, images = ResNet("resnet18"), jnp.zeros((2, 64, 96, 3))
    variables = jax.eval_shape(model.init, jax.random.key(0), images)

    def loss(weights, variables):
        return model.apply(variables | {"params": weights}, images)[-1].sum()

    with FlopCounterMode(display=False) as counter:
        timm.create_model("resnet18").forward_features(torch.zeros(2, 3, 64, 96)).sum().backward()
    ours = count_flops(jax.value_and_grad(loss), variables["params"], variables)
    assert ours == counter.get_total_flops()


def test_a_scan_counts_each_turn_and_unused_work_does_not_count():
    def program(x):
        _unused = x @ x
        return jax.lax.scan(lambda y, _: (y @ x, None), x, length=7)[0]

    assert count_flops(program, jnp.ones((5, 5))) == 7 * 2 * 5**3
