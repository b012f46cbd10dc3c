"""A run's parts, built as `train` builds them."""

import jax.numpy as jnp

from tomo_jax.config.resolution import resolve
from tomo_jax.config.settings import nest
from tomo_jax.data.datasets.catalogue import load_task
from tomo_jax.training.assembly import build_pipeline, build_trainer


def config_for(scans, changes=None):
    return nest(resolve(scans.settings(changes), devices=1, on_cpu=True))


def pipeline_for(scans, changes=None):
    task = load_task("custom", None, str(scans.source), str(scans.target), "")
    return build_pipeline(config_for(scans, changes), task)


def trainer_for(scans, changes=None, dtype=jnp.float32):
    return build_trainer(config_for(scans, changes), (1, 1), dtype)
