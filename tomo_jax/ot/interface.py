"""The two entry points: check the input, deal with empty sets, and hand over to a problem."""

from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array

from tomo_jax.ot.checks import require_count, require_positive
from tomo_jax.ot.cloud import checked_cloud, checked_weights, on_support, with_harmless_padding
from tomo_jax.ot.costs import Cost
from tomo_jax.ot.entropic import Entropic
from tomo_jax.ot.gradients import without_gradient
from tomo_jax.ot.problem import Problem, Transport
from tomo_jax.ot.solver import Solver, placed_like

_ENTROPIC = Entropic()


def transport(
    x: Any,
    y: Any,
    *,
    x_mask: Any = None,
    y_mask: Any = None,
    problem: Any = _ENTROPIC,
    cost: Any = "sqeuclidean",
    class_cost: Any = 0.0,
    epsilon: Any = 0.05,
    iterations: Any = None,
    tolerance: Any = 1e-3,
    gradient: str = "auto",
) -> Transport:
    """Transports x to y, each a `Cloud` or just its points, [n, d] and [m, d].

    - `x_mask`, `y_mask`: [n] and [m], False for padding.
    - `problem`: a `Problem`, such as `Unbalanced(rho=0.5)`.
    - `cost`: `"sqeuclidean"`, `"cosine"`, or a function from the two arrays of points to [n, m].
    - `class_cost`: added to the cost between points whose labels differ.
    - `epsilon`: the weight of the entropy, in the units of the costs.
    - `iterations`: exactly this many are run, so that no device waits for another. By default the
      solver stops at `tolerance`, or gives up after 20,000.
    - `tolerance`: the error below which the result has `converged`.
    - `gradient`: `"implicit"` differentiates the conditions of the optimum, `"unroll"` the
      iterations, and `"envelope"` only the objective, once. `"auto"` is the first of implicit and
      envelope that the problem has.

    Gradients reach the points, weights and edges, `epsilon`, `class_cost`, the problem's real
    numbers, and whatever `cost` closes over.
    """
    solver = _checked_solver(problem, epsilon, tolerance, iterations, gradient)
    x, y = with_harmless_padding(checked_cloud("x", x, x_mask), checked_cloud("y", y, y_mask))
    arrays = problem.arrays(x, y, Cost(cost, class_cost))
    return _solve(problem, arrays, x.weights, y.weights, solver)


def solve(
    costs: Any,
    a: Any = None,
    b: Any = None,
    *,
    problem: Any = _ENTROPIC,
    epsilon: Any = 0.05,
    iterations: Any = None,
    tolerance: Any = 1e-3,
    gradient: str = "auto",
) -> Transport:
    """As `transport`, from a cost matrix [n, m] and weights a [n] and b [m], zero for padding.

    The problem is `Entropic`, `Unbalanced` or `LowRank`; the others need the points.
    """
    solver = _checked_solver(problem, epsilon, tolerance, iterations, gradient)
    if problem.needs_points:
        raise ValueError(f"{type(problem).__name__} needs more than one matrix. Use `transport`.")
    costs = jnp.asarray(costs)
    if costs.ndim != 2:
        raise ValueError(f"costs must have shape [n, m], not {costs.shape}. For a batch, vmap.")
    dtype = jnp.promote_types(costs.dtype, jnp.float32)
    a = checked_weights("a", a, None, costs.shape[0], dtype)
    b = checked_weights("b", b, None, costs.shape[1], dtype)
    return _solve(problem, on_support(costs, a, b), a, b, solver)


def _checked_solver(
    problem: Any, epsilon: Any, tolerance: Any, iterations: Any, gradient: str
) -> Solver:
    if not isinstance(problem, Problem):
        raise ValueError(f"problem must be a Problem, such as Unbalanced(), not {problem!r}.")
    problem.check()
    require_positive("epsilon", epsilon)
    require_positive("tolerance", tolerance)
    if iterations is not None:
        require_count("iterations", iterations)
        iterations = int(iterations)
    if gradient == "auto":
        gradient = problem.gradients[0]
    if gradient not in problem.gradients:
        raise ValueError(
            f"The gradient of {type(problem).__name__} must be one of auto, "
            f"{', '.join(problem.gradients)}, not {gradient!r}."
        )
    if gradient == "unroll" and problem.iterative and iterations is None:
        raise ValueError("gradient='unroll' needs a fixed number of iterations.")
    return Solver(epsilon, tolerance, iterations, gradient)


@jax.jit
def _solve(problem: Problem, arrays: Any, a: Array, b: Array, solver: Solver) -> Transport:
    dtype = jnp.result_type(a, b, *jax.tree.leaves(arrays))
    arrays, a, b, solver = jax.tree.map(lambda x: jnp.asarray(x, dtype), (arrays, a, b, solver))
    if not (a.size and b.size):
        zero, plan = jnp.zeros((), dtype), jnp.zeros((len(a), len(b)), dtype)
        return Transport(plan, zero, zero, zero, jnp.array(True), jnp.zeros((), jnp.int32))

    any_input: Any = sum(leaf.sum() for leaf in jax.tree.leaves((arrays, a, b, solver)))
    a, b, solver = placed_like(any_input, (a, b, solver))

    # An empty side would give NaN, so solve a dummy problem and weight it zero.
    solvable = a.any() & b.any()
    arrays = jax.tree.map(lambda array: jnp.where(solvable, array, 0), arrays)
    # Selecting the zeros gives padding no gradient.
    a, b = (problem.scaled(jnp.where(w != 0, w, 0) + ~solvable) for w in (a, b))
    with jax.numpy_rank_promotion("allow"), jax.default_matmul_precision("highest"):
        solved = problem.solve(arrays, a, b, solver)
    solved = jax.tree.map(lambda part: jnp.where(solvable, part, jnp.zeros_like(part)), solved)

    plan, cost = solved.plan, solved.cost
    if solver.gradient == "envelope":
        plan, cost = without_gradient(
            (plan, cost),
            solved.objective,
            "The envelope theorem gives no gradient of the plan or the cost. Train on the "
            "objective, or use gradient='implicit' if the problem has it.",
        )
    error = jax.lax.stop_gradient(solved.marginal_error)
    return solved._replace(
        plan=plan, cost=cost, marginal_error=error, converged=solved.converged | ~solvable
    )
