"""A run's parts, built as `train` builds them."""

import jax
import jax.numpy as jnp
import numpy as np

from scans import TINY
from tomo_jax.config.resolution import resolve
from tomo_jax.config.settings import nest, read_settings
from tomo_jax.training.assembly import build_pipeline, build_task, build_trainer


def config_for(scans, changes=None):
    return nest(resolve(scans.settings(changes), devices=1, on_cpu=True))


def tiny_config(name, changes):
    """From a config file, as the command line reads it."""
    return nest(resolve(read_settings(name, TINY | changes), devices=1, on_cpu=True))


def pipeline_for(scans, changes=None):
    config = config_for(scans, changes)
    return build_pipeline(config, build_task(config))


def trainer_for(scans, changes=None, dtype=jnp.float32):
    return build_trainer(config_for(scans, changes), (1, 1), dtype)


def training_input(config):
    """All that the weights depend on beside the config: classes, canvas and batches."""
    task = build_task(config)
    pipeline = build_pipeline(config, task)
    fingerprints = pipeline.labelled.fingerprint, pipeline.unlabelled.fingerprint
    return task.classes, fingerprints, list(pipeline.batches(0, 6, workers=2))


def same(a, b):
    return jax.tree.all(jax.tree.map(np.array_equal, a, b))
