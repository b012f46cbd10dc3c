import runpy
import subprocess

import jax
import numpy as np
import pytest

from scans import REPOSITORY, python_command
from tomo_jax import ot
from transports import each_kind_of_solver, graphs

X, Y = graphs(0)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"epsilon": 0.0}, "epsilon must be a positive"),
        ({"epsilon": np.nan}, "epsilon must be a positive"),
        ({"epsilon": np.ones(2)}, "epsilon must be a positive"),
        ({"tolerance": -1}, "tolerance"),
        ({"iterations": 0}, "iterations must be a whole"),
        ({"iterations": 2.5}, "iterations must be a whole"),
        ({"x_mask": np.ones(2)}, r"x_mask must have shape \(6,\)"),
        ({"y": np.ones(3)}, r"y must have shape \[n, d\]"),
        ({"y": np.ones((3, 2))}, r"\[n, d\] and \[m, d\]"),
        ({"x": X._replace(weights=-X.weights)}, "x's weights must be finite and not negative"),
        ({"y": Y._replace(weights=X.weights)}, "y's weights must have shape"),
        ({"y": Y._replace(edges=X.edges)}, "y's edges must have shape"),
        ({"x": X._replace(labels=[1])}, "x's labels must have shape"),
        ({"class_cost": 1.0}, "needs labels"),
        ({"class_cost": -1.0}, "class_cost must be 0 or more"),
        ({"cost": "manhattan"}, "sqeuclidean, cosine or a function"),
        ({"cost": lambda x, y: x}, r"cost returns must have shape \(6, 5\)"),
        ({"problem": ot.Unbalanced}, "must be a Problem"),
        ({"problem": ot.Unbalanced(0)}, "rho"),
        ({"problem": ot.LowRank(0)}, "rank"),
        ({"problem": ot.FusedGromovWasserstein(2)}, "alpha"),
        ({"problem": ot.GromovWasserstein(), "class_cost": 1}, "needs fused"),
        ({"problem": ot.Sliced(), "cost": "cosine"}, "only the sqeuclidean"),
        ({"gradient": "adjoint"}, "auto, implicit, envelope, unroll"),
        ({"gradient": "unroll"}, "needs a fixed number"),
        ({"gradient": "implicit", "problem": ot.LowRank()}, "one of auto, envelope,"),
    ],
)
def test_bad_arguments_are_named_even_under_jit(change, message):
    with pytest.raises(ValueError, match=message):
        jax.jit(lambda: ot.transport(**({"x": X, "y": Y} | change)))()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"costs": np.ones(3)}, r"shape \[n, m\]"),
        ({"a": np.ones(2)}, "a must have shape"),
        ({"b": [1, -1, 1]}, "not negative"),
        ({"problem": ot.Divergence()}, "Use `transport`"),
    ],
)
def test_bad_arguments_of_solve_are_named(change, message):
    with pytest.raises(ValueError, match=message):
        ot.solve(**({"costs": np.eye(3)} | change))


def test_a_negative_weight_that_tracing_hides_does_not_pass_for_a_result():
    result = jax.jit(lambda a: ot.solve(np.eye(3), a))(np.float32([1, -1, 1]))
    assert np.isnan(result.objective) and not result.converged


def test_a_cloud_of_no_points_gives_zeros():
    result = ot.transport(np.zeros((0, 3)), Y)
    assert result.plan.shape == (0, 5) and result.objective == 0 and result.converged


@pytest.mark.parametrize("dtype", ["int32", "bfloat16"])
def test_narrow_input_is_solved_in_single_precision(dtype):
    x, y = np.round(X.points * 3), np.round(Y.points * 3)
    result = ot.transport(jax.numpy.asarray(x, dtype), jax.numpy.asarray(y, dtype))
    np.testing.assert_array_equal(result.plan, ot.transport(x, y).plan, strict=True)


def test_a_batch_gives_what_each_problem_gives_alone():
    pairs = [graphs(seed) for seed in range(3)]
    batch = jax.vmap(ot.transport)(*jax.tree.map(lambda *parts: np.stack(parts), *pairs))
    alone = [ot.transport(*pair) for pair in pairs]
    np.testing.assert_allclose(batch.plan, [result.plan for result in alone], atol=1e-5)
    np.testing.assert_allclose(batch.entropy, [result.entropy for result in alone], rtol=1e-4)
    assert batch.iterations.tolist() == [result.iterations for result in alone]


def test_fixed_iterations_have_no_branch_that_depends_on_the_data():
    def program(iterations):
        return str(jax.make_jaxpr(lambda x: ot.transport(x, Y, iterations=iterations))(X))

    assert "while[" in program(None) and "while[" not in program(20)


@pytest.mark.slow
@each_kind_of_solver
def test_fixed_iterations_and_their_gradient_lower_for_accelerators_with_no_branch(problem):
    def loss(points):
        result = ot.transport(points, Y, problem=problem, iterations=20)
        return result.cost if "implicit" in problem.gradients else result.objective

    traced = jax.jit(jax.value_and_grad(loss)).trace(X.points)
    assert "while[" not in str(traced.jaxpr) and "cond[" not in str(traced.jaxpr)
    for platform in ("tpu", "cuda"):
        assert "callback" not in traced.lower(lowering_platforms=(platform,)).as_text()


SHARDED = """
import re, sys, jax, numpy as np
from tomo_jax import ot
from transports import PROBLEMS, graphs

batch = jax.tree.map(lambda *parts: np.stack(parts), *map(graphs, range(4)))
mesh = jax.sharding.Mesh(jax.devices(), ("batch",))
sharded = jax.device_put(batch, jax.NamedSharding(mesh, jax.P("batch")))
for name in sys.argv[1:]:
    def loss(points, x, y):
        result = ot.transport(x._replace(points=points), y, problem=PROBLEMS[name], iterations=20)
        return result.objective if name == "low_rank" else result.cost

    slopes = jax.jit(lambda x, y: jax.vmap(jax.grad(loss))(x.points, x, y))
    program = slopes.lower(*sharded).compile()
    assert not re.findall("all-(?:gather|reduce|to-all)|collective-perm", program.as_text()), name
    np.testing.assert_allclose(program(*sharded), slopes(*batch), atol=1e-4)
    with jax.set_mesh(jax.make_mesh((4,), ("batch",))):
        explicit = jax.device_put(batch, jax.P("batch"))
        by_hand = jax.shard_map(slopes, in_specs=jax.P("batch"), out_specs=jax.P("batch"))
        for function in [jax.jit(by_hand)] + [slopes] * (name != "sliced"):
            assert function.lower(*explicit).out_info.shape == (4, 6, 3)
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    "names",
    [
        ["unbalanced"],
        pytest.param(
            ["entropic", "divergence", "sliced", "low_rank", "fused_gromov_wasserstein"],
            marks=pytest.mark.exhaustive,
        ),
    ],
)
def test_a_sharded_batch_needs_no_traffic_between_devices(names):
    command = python_command("-c", SHARDED, *names, cpu_devices=4)
    finished = subprocess.run(**command, capture_output=True)
    assert finished.returncode == 0, finished.stderr


def test_it_imports_without_the_detector():
    check = "import sys, tomo_jax.ot; sys.exit('tomo_jax.models' in sys.modules)"
    assert subprocess.run(**python_command("-c", check)).returncode == 0


def test_the_reference_is_built_from_todays_docstrings():
    builder = runpy.run_path(str(REPOSITORY / "docs/build_ot_reference.py"))
    assert builder["PAGE"].read_text(encoding="utf-8") == builder["reference"]()
