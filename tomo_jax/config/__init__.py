"""Every key with its default and meaning, the presets, and validation. Light to import."""

from tomo_jax.config.settings import new_config

__all__ = ["new_config"]
