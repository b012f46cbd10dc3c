"""The error of each kind of gradient against its time, as ε falls and iterations are added.

python examples/gradient_modes.py modes.png
"""

import functools
import itertools
import sys
import timeit
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
from matplotlib.figure import Figure

from tomo_jax import ot

# The envelope theorem says nothing about the cost.
MODES = {"objective": ("implicit", "unroll", "envelope"), "cost": ("implicit", "unroll")}
STYLES = {"implicit": "o-", "unroll": "s-", "envelope": "x:"}


@functools.partial(jax.jit, static_argnames=("part", "gradient", "iterations"))
@jax.grad
def slope(x: Any, y: Any, epsilon: float, *, part: str, **solver: Any) -> jax.Array:
    return getattr(ot.transport(x, y, epsilon=epsilon, tolerance=1e-12, **solver), part)


@jax.enable_x64(True)
def main(
    picture: Path,
    epsilons: Sequence[float] = (0.1, 0.01, 0.003),
    counts: Sequence[int] = (10, 30, 100, 300, 1000, 3000),
) -> dict[tuple[str, float, str], list[float]]:
    """Returns the relative errors at each count, by output, ε and mode."""
    x, y = jax.device_put(tuple(np.random.default_rng(0).random((2, 64, 2))))
    figure, errors = Figure((10, 6), layout="constrained"), {}
    grid = figure.subplots(len(MODES), len(epsilons), sharex=True, sharey=True)
    for axes, (part, epsilon) in zip(grid.flat, itertools.product(MODES, epsilons), strict=True):
        of_part = functools.partial(slope, x, y, epsilon, part=part)
        converged = of_part()
        for mode in MODES[part]:
            calls = [functools.partial(of_part, gradient=mode, iterations=n) for n in counts]
            gaps = [np.linalg.norm(call() - converged) for call in calls]
            errors[part, epsilon, mode] = [float(gap / np.linalg.norm(converged)) for gap in gaps]
            times = [milliseconds(call) for call in calls]
            axes.loglog(
                times, np.maximum(errors[part, epsilon, mode], 1e-10), STYLES[mode], label=mode
            )
        axes.set(title=f"gradient of {part}, ε = {epsilon}")
    grid.flat[0].legend()
    figure.supxlabel(f"milliseconds, at {', '.join(map(str, counts))} iterations")
    figure.supylabel("relative error, down to 10⁻¹⁰")
    figure.savefig(picture, dpi=90)
    return errors


def milliseconds(call: Any) -> float:
    return 1000 * min(timeit.repeat(lambda: call().block_until_ready(), number=1, repeat=5))


if __name__ == "__main__":
    for case, row in main(Path(sys.argv[1])).items():
        print(*case, *(f"{error:.0e}" for error in row))
