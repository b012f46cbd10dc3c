"""Moves the outlines of a phantom heart onto those of a phantom head, down a transport's gradient.

python examples/gradient_flow.py flow.png
"""

import sys
from pathlib import Path

import jax
import numpy as np
from matplotlib.figure import Figure

from tomo_jax import ot
from tomo_jax.data.phantom import PhantomImage

EPSILON, RATE, SHOWN_STEPS = 0.01, 0.15, (0, 2, 6, 40)


def outlines(anatomy: str, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Points on the ellipse in each structure's box, within [−1, 1]², and their structures."""
    boxes, _ = PhantomImage(anatomy, "c1", seed=0).structures()
    centres, radii = (boxes[:, 2:] + boxes[:, :2]) / 2, (boxes[:, 2:] - boxes[:, :2]) / 2
    ends = np.cumsum([0, *radii.sum(1)])
    turns = np.interp(np.linspace(0, ends[-1], count, endpoint=False), ends, range(len(ends)))
    owners, angles = turns.astype(int), 2 * np.pi * turns
    points = centres[owners] + radii[owners] * np.stack([np.cos(angles), np.sin(angles)], 1)
    points -= points.mean(0)
    return points / np.abs(points).max(), owners


def flow(x: np.ndarray, y: np.ndarray, problem: ot.Problem) -> list[np.ndarray]:
    @jax.jit
    @jax.grad
    def slope(x: np.ndarray) -> jax.Array:
        return ot.transport(x, y, problem=problem, epsilon=EPSILON).objective

    path = [x]
    for _ in range(max(SHOWN_STEPS)):
        # A point weighs 1/n, and so does its gradient.
        path.append(path[-1] - RATE * len(x) * np.asarray(slope(path[-1])))
    return path


def main(picture: Path, count: int = 300) -> dict[str, float]:
    """Returns, for each problem, the divergence from the head that is left at the end."""
    (heart, structures), (head, _) = outlines("heart", count), outlines("head", count)
    figure, left = Figure((10, 5.4), layout="constrained"), {}
    rows = figure.subplots(2, len(SHOWN_STEPS), sharex=True, sharey=True)
    for row, problem in zip(rows, (ot.Entropic(), ot.Divergence()), strict=True):
        name, path = type(problem).__name__, flow(heart, head, problem)
        for axes, step in zip(row, SHOWN_STEPS, strict=True):
            axes.scatter(*head.T, s=16, c="0.82")
            axes.scatter(*path[step].T, s=5, c=structures, cmap="tab10")
            axes.set(title=f"{name}, step {step}", aspect="equal", xticks=[], yticks=[])
        end = ot.transport(path[-1], head, problem=ot.Divergence(), epsilon=EPSILON)
        left[name] = float(end.objective)
    figure.suptitle("A synthetic heart (colours) flows to a synthetic head (grey)")
    figure.savefig(picture, dpi=90)
    return left


if __name__ == "__main__":
    print(main(Path(sys.argv[1])))
