"""A config file that gives MKT a new loss, on the heart phantom.

tomo-jax --config=examples/new_loss.py --workdir=runs/new_loss
python examples/plot_run.py runs/new_loss new_loss.png
"""

from collections.abc import Callable

import jax.numpy as jnp
from ml_collections import ConfigDict

from tomo_jax import ot
from tomo_jax.config import new_config


def barycentric(
    source: ot.Cloud, target: ot.Cloud, transport: Callable[..., ot.Transport]
) -> ot.Transport:
    """Pulls each target node to the mean of its partners. The gradient goes through the plan."""
    solved = transport(source, target, problem=ot.Unbalanced(rho=0.5))
    received = solved.plan.sum(0)[:, None]
    partners = solved.plan.T @ source.points / jnp.maximum(received, 1e-6)
    distances = jnp.square(target.points - partners).sum(-1)
    return solved._replace(objective=target.weights @ distances)


def get_config() -> ConfigDict:
    config = new_config()
    config.data.task = "heart"
    config.data.source, config.data.target = "c1", "c2"
    config.data.flip = True
    config.train.steps = 400
    config.mkt.problem = barycentric
    return config
