"""Refuses bad input, as far as it is known before tracing."""

import numbers
from collections.abc import Callable
from typing import Any

import jax
import numpy as np


def is_traced(*values: Any) -> bool:
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(values))


def require_number(name: str, value: Any, allows: Callable[[float], bool], wording: str) -> None:
    if np.ndim(value) != 0 or not (is_traced(value) or allows(float(value))):
        raise ValueError(f"{name} must be {wording}, not {value}.")


def require_positive(name: str, value: Any) -> None:
    require_number(name, value, lambda number: 0 < number < np.inf, "a positive number")


def require_count(name: str, value: Any) -> None:
    if not isinstance(value, numbers.Integral) or int(value) < 1:
        raise ValueError(f"{name} must be a whole number from 1 up, and not traced. It is {value}.")


def require_shape(name: str, array: Any, shape: tuple[int, ...]) -> None:
    if (found := jax.numpy.asarray(array).shape) != shape:
        raise ValueError(f"{name} must have shape {shape}, not {found}.")
