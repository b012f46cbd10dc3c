"""Differentiable optimal transport on padded point clouds. Usable without the detector."""

from tomo_jax.ot.entropic import Transport, solve, squared_distances, transport

__all__ = ["Transport", "solve", "squared_distances", "transport"]
