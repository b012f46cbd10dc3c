"""Counts the arithmetic of a program's matrix products and convolutions."""

import math
from collections.abc import Callable
from typing import Any

import jax
from jax.interpreters import partial_eval


def count_flops(function: Callable[..., Any], *arguments: Any) -> int:
    """Two for each multiply-add that the results need, with scans unrolled.

    XLA's own count takes a loop's body once. A convolution counts as its definition does, however
    a platform computes it.
    """
    program = jax.make_jaxpr(function)(*arguments).jaxpr
    return _count(partial_eval.dce_jaxpr(program, [True] * len(program.outvars))[0])


def _count(program: Any) -> int:
    return sum(map(_count_equation, program.eqns))


def _count_equation(equation: Any) -> int:
    name, options = equation.primitive.name, equation.params
    if name == "dot_general":
        (contracted, _), _ = options["dimension_numbers"]
        depth = math.prod(equation.invars[0].aval.shape[axis] for axis in contracted)
        return 2 * equation.outvars[0].aval.size * depth
    if name == "conv_general_dilated":
        kernel = equation.invars[1].aval
        depth = kernel.size // kernel.shape[options["dimension_numbers"].rhs_spec[0]]
        return 2 * equation.outvars[0].aval.size * depth // math.prod(options["lhs_dilation"])
    if name == "cond":
        return _count(options["branches"][-1])  # Among platforms, the last is the default.
    inner = sum(_count(value) for value in options.values() if hasattr(value, "eqns"))
    return inner * (options["length"] if name == "scan" else 1)
