"""ott-jax's Sinkhorn steps, with padding, a stable kernel form, and derivatives of any order.

Everything here is in units of ε. The plan is P = a⊗b · exp(f⊕g − C).
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array
from ott.geometry.geometry import Geometry
from ott.problems.linear.linear_problem import LinearProblem
from ott.solvers.linear.sinkhorn import Sinkhorn, SinkhornState

from tomo_jax.ot.cloud import on_support
from tomo_jax.ot.gradients import optimal_value
from tomo_jax.ot.problem import Transport, marginal_error, marginals
from tomo_jax.ot.solver import Solver, placed_like

Potentials = tuple[Array, Array]

_MOST_ITERATIONS = 20_000
_ROUND = 25
_LONGEST_MOVE = 35.0
_NEWTON_STEPS, _NEWTON_STRIDES = 6, (0, 1, 1 / 4, 1 / 16, 1 / 128)
_RIDGE = 16  # roundings


class Dual(NamedTuple):
    """The dual of min ⟨P, C⟩ + KL(P ‖ a⊗b), with marginals that are fixed or penalised."""

    costs: Array
    a: Array
    b: Array
    slack: Array | None = None
    """ε/ρ, where the marginals are only penalised."""

    @property
    def weights(self) -> tuple[Array, Array]:
        """Padding gets a mass far below rounding, since log 0 would put NaN into derivatives."""
        trace = 10 * jnp.finfo(self.costs.dtype).tiny ** 0.5
        return jnp.maximum(self.a, trace), jnp.maximum(self.b, trace)

    def log_plan(self, potentials: Potentials) -> Array:
        (f, g), (a, b) = potentials, self.weights
        return (f + jnp.log(a))[:, None] + (g + jnp.log(b))[None] - self.costs

    def plan(self, potentials: Potentials) -> Array:
        return on_support(jnp.exp(self.log_plan(potentials)), self.a, self.b)

    def log_marginals(self, potentials: Potentials) -> tuple[Array, Array]:
        """What the plan's row and column sums are if the potentials are optimal."""
        (f, g), (a, b) = potentials, self.weights
        if self.slack is None:
            return jnp.log(a), jnp.log(b)
        return jnp.log(a) - self.slack * f, jnp.log(b) - self.slack * g

    def residuals(self, potentials: Potentials) -> tuple[Array, Array]:
        log_plan, (rows, columns) = self.log_plan(potentials), self.log_marginals(potentials)
        return rows - jax.nn.logsumexp(log_plan, 1), columns - jax.nn.logsumexp(log_plan, 0)

    def error(self, sums: tuple[Array, Array], potentials: Potentials) -> Array:
        rows, columns = map(jnp.exp, self.log_marginals(potentials))
        return marginal_error(sums, rows, columns) / rows.sum()


def find_potentials(dual: Dual, solver: Solver, start: Array | None = None) -> tuple[Any, Array]:
    """The potentials, from a first guess of f, and the number of iterations."""
    dual, start = solver.held((dual, start))
    if start is None:
        start = jnp.where(dual.a != 0, -jnp.log(dual.weights[0]), 0)
    count = solver.iterations or _MOST_ITERATIONS
    # The kernel form's quotients are finite, but their derivatives overflow.
    longest = 1 if solver.gradient == "unroll" else _ROUND
    length = max(steps for steps in range(1, longest + 1) if count % steps == 0)
    potentials, _, rounds = solver.iterate(
        lambda potentials: _round(dual, potentials, length),
        (start, jnp.zeros_like(dual.b)),
        count // length,
        count // length,
    )
    return potentials, rounds * length


def plan_at(dual: Dual, found: Potentials, solver: Solver) -> Array:
    """The potentials' plan, with the solver's kind of gradient."""
    if solver.gradient != "implicit":
        return dual.plan(found)
    if solver.iterations is None:
        return _plan_near_optimum(dual, found)
    return dual.plan(_following(dual, found))


def solution(dual: Dual, found: Potentials, iterations: Array, solver: Solver) -> Transport:
    """The transport that the potentials stand for."""
    potentials = _following(dual, found) if solver.gradient == "implicit" else found
    plan = plan_at(dual, found, solver)
    objective = optimal_value(_value, potentials, dual, solver.gradient)
    error = dual.error(*jax.lax.stop_gradient((marginals(plan), potentials)))
    cost = (plan * dual.costs).sum()
    return Transport(plan, cost, objective, error, error < solver.tolerance, iterations)


class _Kernel(Geometry):
    """ott raises the kernel to a power and transposes it, which XLA repeats in each iteration."""

    def apply_kernel(self, vec: Any, eps: Any = None, axis: int = 0) -> Any:
        return self._kernel_matrix @ vec if axis == 1 else vec @ self._kernel_matrix


def _round(dual: Dual, potentials: Potentials, length: int) -> tuple[Potentials, Array]:
    """One iteration on logarithms, then the others on scalings of its plan, which need no exp.

    ott's own loop is not used: its error check is a branch, for which a GPU waits on the host.
    """
    steps = Sinkhorn()
    damping: Any = 1.0 if dual.slack is None else 1 / (1 + dual.slack)

    def problem(geometry: Geometry, a: Array, b: Array) -> LinearProblem:
        return LinearProblem(geometry, a, b, tau_a=damping, tau_b=damping)

    # With the weights in the costs, ott's entropy becomes the KL divergence from a⊗b.
    origin = jnp.zeros_like(dual.a), jnp.zeros_like(dual.b)
    logarithmic = problem(Geometry(-dual.log_plan(origin), epsilon=1.0), *dual.weights)
    f, g = steps.lse_step(logarithmic, SinkhornState(potentials), 0).potentials
    if dual.slack is not None:
        # Moving a constant from g to f is the slowest mode, and has a closed form.
        rows, columns = map(jax.nn.logsumexp, dual.log_marginals((f, g)))
        shift = (rows - columns) / (2 * dual.slack)
        f, g = f + shift, g - shift
    kernel = jnp.exp(dual.log_plan((f, g)))
    if length == 1:
        return (f, g), dual.error(marginals(kernel), (f, g))

    scaled = problem(
        _Kernel(kernel_matrix=kernel, epsilon=1.0), *map(jnp.exp, dual.log_marginals((f, g)))
    )
    ones = SinkhornState(placed_like(f[0], (jnp.ones_like(f), jnp.ones_like(g))))
    u, v = jax.lax.fori_loop(
        1, length, lambda i, state: steps.kernel_step(scaled, state, i), ones
    ).potentials
    df, dg = _trusted(u, v)
    u, v, potentials = jnp.exp(df), jnp.exp(dg), (f + df, g + dg)
    return potentials, dual.error((u * (kernel @ v), v * (u @ kernel)), potentials)


def _trusted(u: Array, v: Array) -> Potentials:
    """The scalings' logarithms, cut short before entries that the kernel rounded to zero matter.

    The dual is concave, so part of a move is still a gain. One that overflowed is dropped.
    """
    df, dg = (jnp.log(jnp.where(scaling == 0, 1, scaling)) for scaling in (u, v))
    longest = jnp.maximum(jnp.abs(df).max(), jnp.abs(dg).max())
    share = _LONGEST_MOVE / jnp.maximum(longest, _LONGEST_MOVE)
    return jnp.where(share > 0, share * df, 0), jnp.where(share > 0, share * dg, 0)


def _value(potentials: Potentials, dual: Dual) -> Array:
    def gain(weights: Array, potential: Array) -> Array:
        if dual.slack is not None:
            exponent = jnp.where(weights != 0, -dual.slack * potential, 0)
            potential = -jnp.expm1(exponent) / dual.slack
        return (weights * potential).sum()

    mass = dual.plan(potentials).sum()
    return gain(dual.a, potentials[0]) + gain(dual.b, potentials[1]) + 1 - mass


@jax.custom_jvp
def _following(dual: Dual, found: Potentials) -> Potentials:
    """The potentials, with the derivative that keeps them optimal as the problem moves."""
    return found


@_following.defjvp
def _(primals: Any, tangents: Any) -> tuple[Potentials, Potentials]:
    dual, potentials = primals[0], _following(*primals)
    _, pushes = jax.jvp(lambda dual: dual.residuals(potentials), (dual,), (tangents[0],))
    return potentials, _restoring(dual.log_plan(potentials), dual.slack, *pushes)


@jax.custom_jvp
def _plan_near_optimum(dual: Dual, found: Potentials) -> Array:
    """The plan, with the derivative of one much nearer the optimum.

    The derivative magnifies the marginal error by C/ε, so what passes for a plan does not for it.
    """
    return dual.plan(found)


@_plan_near_optimum.defjvp
def _(primals: Any, tangents: Any) -> tuple[Array, Array]:
    closer = _polished(*jax.lax.stop_gradient(primals))
    _, slope = jax.jvp(lambda dual: dual.plan(_following(dual, closer)), primals[:1], tangents[:1])
    return _plan_near_optimum(*primals), slope


def _polished(dual: Dual, found: Potentials) -> Potentials:
    """A few of Newton's steps, each of the length that leaves the least error, or none."""

    def step(_: Any, potentials: Potentials) -> Potentials:
        df, dg = _restoring(dual.log_plan(potentials), dual.slack, *dual.residuals(potentials))

        def moved(stride: Array) -> Potentials:
            return potentials[0] + stride * df, potentials[1] + stride * dg

        strides = jnp.array(_NEWTON_STRIDES, df.dtype)
        errors = jax.lax.map(
            lambda s: dual.error(marginals(dual.plan(moved(s))), moved(s)), strides
        )
        return moved(strides[jnp.nanargmin(errors)])

    return jax.lax.fori_loop(0, _NEWTON_STEPS, step, found)


def _restoring(log_plan: Array, slack: Array | None, rows: Array, columns: Array) -> Potentials:
    """The change of potentials that changes the logarithms of the marginals by these.

    A direct solve on the smaller side: unlike ott's iterative one, it has no branch and cannot
    raise. Its matrices are conditional probabilities, so no weight divides anything.
    """
    if len(columns) > len(rows):
        return _restoring(log_plan.T, slack, columns, rows)[::-1]
    forth, back = jax.nn.softmax(log_plan, 1), jax.nn.softmax(log_plan, 0).T
    own = 1 if slack is None else 1 + slack
    # A plan that is nearly a permutation falls into pieces, each with a free constant.
    diagonal = own**2 + _RIDGE * jnp.finfo(log_plan.dtype).eps
    schur = diagonal * jnp.eye(len(columns), dtype=log_plan.dtype) - back @ forth
    if slack is None:
        # Fixes the constant that can move between f and g.
        schur += jax.nn.softmax(jax.nn.logsumexp(log_plan, 0))[None]
    g = jnp.linalg.solve(schur, own * columns - back @ rows)
    return (rows - forth @ g) / own, g
