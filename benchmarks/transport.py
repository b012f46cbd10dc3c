"""The value and gradient of entropic transport, beside POT, GeomLoss and plain ott-jax.

Each program gets the loosest setting at which no problem's marginal error passes 10⁻³. The error
is measured here, in float64, from the plan or potentials that the program returns.
"""

import functools
import itertools
import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from timing import in_fresh_process, measure, report
from tomo_jax.config.keys import KEYS
from tomo_jax.config.settings import Settings

_SHAPES = ((54, 9), (54, 64), (1, 2048))
# Unit vectors, as in the terms. In 64 dimensions their costs differ little; in 3 they span 0 to 4.
_DIMENSIONS = (64, 3)
_EPSILON, _ERROR = 0.05, 1e-3
_TOLERANCES = tuple(2e-3 * 0.85**step for step in range(30))
_LONGEST_CALL = 3.0  # seconds, after which no stricter setting is tried
_SECONDS_A_REPEAT = 0.05


class Program(NamedTuple):
    train: Callable[[], Any]
    """Computes the summed value, and its gradient in x, from the points."""
    plans: Callable[[], Any]


def clouds(batch: int, points: int, dimensions: int) -> tuple[np.ndarray, np.ndarray]:
    both = np.random.default_rng(0).normal(size=(2, batch, points, dimensions))
    x, y = (both / np.linalg.norm(both, axis=-1, keepdims=True)).astype(np.float32)
    return x, y


def in_jax(solve: Callable[[Any, Any], tuple[Any, Any]], x: Any, y: Any) -> Program:
    import jax

    x, y = jax.device_put((x, y))
    batched = jax.vmap(solve) if len(x) > 1 else lambda x, y: solve(x[0], y[0])
    train = jax.jit(jax.value_and_grad(lambda x, y: batched(x, y)[0].sum()))
    return Program(lambda: jax.block_until_ready(train(x, y)), lambda: jax.jit(batched)(x, y)[1])


def ours(x: Any, y: Any, tolerance: float) -> Program:
    from tomo_jax import ot

    def solve(x: Any, y: Any) -> tuple[Any, Any]:
        result = ot.transport(x, y, epsilon=_EPSILON, tolerance=tolerance)
        return result.objective, result.plan

    return in_jax(solve, x, y)


def plain_ott(x: Any, y: Any, threshold: float) -> Program:
    from ott.geometry.pointcloud import PointCloud
    from ott.solvers import linear

    def solve(x: Any, y: Any) -> tuple[Any, Any]:
        result = linear.solve(PointCloud(x, y, epsilon=_EPSILON), threshold=threshold)
        return result.reg_ot_cost, result.matrix

    return in_jax(solve, x, y)


def in_torch(value: Callable[..., Any], plans: Callable[..., Any], x: Any, y: Any) -> Program:
    import torch

    device = "cuda" if torch.cuda.is_available() else "cpu"
    x, y = torch.tensor(x, device=device, requires_grad=True), torch.tensor(y, device=device)
    return Program(
        lambda: torch.autograd.grad(value(x, y).sum(), x)[0].cpu(),
        lambda: plans(x, y).detach().cpu().numpy(),
    )


def pot(method: str, x: Any, y: Any, tolerance: float) -> Program:
    import ot

    def solve(x: Any, y: Any) -> Any:
        # POT's tolerance is on the Euclidean norm.
        limits = {"tol": tolerance / x.shape[1] ** 0.5, "max_iter": 20_000}
        return ot.solve_batch(ot.dist_batch(x, y), _EPSILON, method=method, **limits)

    return in_torch(lambda x, y: solve(x, y).value, lambda x, y: solve(x, y).plan, x, y)


def pot_one_by_one(x: Any, y: Any, tolerance: float) -> Program:
    """`ot.sinkhorn` multiplies by BLAS, which pays on a large problem."""
    import torch

    import ot

    def solve(x: Any, y: Any) -> tuple[Any, Any]:
        weights = x.new_full(x.shape[1:2], 1 / x.shape[1])
        limits = {"stopThr": tolerance / x.shape[1] ** 0.5, "numItermax": 20_000}
        costs = ot.dist_batch(x, y)
        plans = [ot.sinkhorn(weights, weights, c, _EPSILON, **limits) for c in costs.detach()]
        return costs, torch.stack(plans)

    return in_torch(lambda x, y: torch.mul(*solve(x, y)), lambda x, y: solve(x, y)[1], x, y)


def geomloss(x: Any, y: Any, scaling: float) -> Program:
    """It has no tolerance: it anneals ε, more slowly as `scaling` nears 1. Its cost is halved."""
    import torch
    from geomloss import SamplesLoss

    blur = (_EPSILON / 2) ** 0.5
    loss = functools.partial(
        SamplesLoss, blur=blur, scaling=scaling, debias=False, backend="tensorized"
    )

    def plans(x: Any, y: Any) -> Any:
        f, g = loss(potentials=True)(x, y)
        exponents = 2 * (f[:, :, None] + g[:, None]) - torch.cdist(x, y) ** 2
        return (exponents / _EPSILON).exp() / (x.shape[1] * y.shape[1])

    return in_torch(loss(), plans, x, y)


_OURS = "tomo_jax"
_PROGRAMS: dict[str, tuple[Callable[..., Program], Sequence[float]]] = {
    _OURS: (ours, (2e-3, 1.9e-3, 1e-3)),
    "ott-jax": (plain_ott, (1e-3, 9e-4)),
    "POT, batched": (functools.partial(pot, "sinkhorn"), _TOLERANCES),
    "POT, batched log": (functools.partial(pot, "log_sinkhorn"), _TOLERANCES),
    "POT, one by one": (pot_one_by_one, _TOLERANCES),
    "GeomLoss": (geomloss, [1 - 0.5**step for step in range(1, 12)]),
}


def worst_error(plans: Any) -> float:
    plans = np.asarray(plans, np.float64).reshape(-1, *plans.shape[-2:])
    errors = [np.abs(plans.sum(axis) - 1 / plans.shape[1]).sum(-1) for axis in (1, 2)]
    return float(np.max(sum(errors)))


def calibrated(name: str, x: Any, y: Any) -> tuple[Program, float]:
    """The program at its loosest setting that is accurate enough, and its error."""
    build, settings = _PROGRAMS[name]
    for setting in settings:
        program, start = build(x, y, setting), time.perf_counter()
        error = worst_error(program.plans())
        if error <= _ERROR or time.perf_counter() - start > _LONGEST_CALL:
            break
    return program, error


def timed(program: Program, repeats: int) -> str:
    once = measure(lambda train: train(), [program.train], 1, 1).median
    count = int(np.clip(repeats * _SECONDS_A_REPEAT / once, 3, 10 * repeats))
    seconds = measure(lambda train: train(), [program.train], count, 0).seconds
    low, median, high = 1000 * np.percentile(seconds, [10, 50, 90])
    return f"{median:9.2f} ms (10%–90%: {low:.2f}–{high:.2f})"


def time_program(name: str, repeats: int) -> dict[str, str]:
    lines = {}
    for dimensions, (batch, points) in itertools.product(_DIMENSIONS, _SHAPES):
        program, error = calibrated(name, *clouds(batch, points, dimensions))
        lines[f"{batch} of {points}×{points} in {dimensions}-D"] = (
            f"{timed(program, repeats)}  error {error:.1e}"
            + ("" if error <= _ERROR else ", too large")
        )
    return lines


def time_problems(repeats: int) -> dict[str, str]:
    """Each problem at about MKT's size at `small`: 8 images of 4 classes, with 14 nodes each."""
    from tomo_jax import ot

    def line(problem: ot.Problem) -> str:
        def solve(x: Any, y: Any) -> tuple[Any, Any]:
            result = ot.transport(
                x, y, problem=problem, iterations=KEYS["adapt.iterations"].default
            )
            return result.objective, result.plan

        return timed(in_jax(solve, *clouds(32, 14, 64)), repeats)

    kinds = (ot.Entropic, ot.Divergence, ot.Unbalanced, ot.LowRank, ot.Sliced)
    return {kind.__name__: line(kind()) for kind in (*kinds, ot.FusedGromovWasserstein)}


def run(settings: Settings, repeats: int, with_peer: bool) -> None:
    for name in _PROGRAMS if with_peer else [_OURS]:
        for case, line in in_fresh_process(time_program, name, repeats).items():
            report(f"{name}: {case}", line)
    for name, line in in_fresh_process(time_problems, repeats).items():
        report(f"{name}: 32 of 14×14", line)
