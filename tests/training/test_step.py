import re
import subprocess

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from building import pipeline_for, trainer_for
from scans import Scans, python_command
from tomo_jax.config.presets import PARTS, method_of
from tomo_jax.runtime.devices import Devices
from tomo_jax.training.objective import Weights
from tomo_jax.training.optimizer import update_average
from tomo_jax.training.state import merge


@pytest.fixture(scope="module")
def shared_scans(tmp_path_factory):
    return Scans.write(tmp_path_factory.mktemp("step"))


@pytest.fixture(scope="module")
def setting(shared_scans):
    """A step on a batch of one, a host copy of its state after three steps, and a batch."""
    changes = {"train.batch_size": 1, "model.frozen_stages": 1, "adapt.threshold": 0.02}
    trainer, devices = trainer_for(shared_scans, changes), Devices.all()
    step, state = trainer.sharded_step(devices), trainer.sharded_init(devices)(None)
    for batch in pipeline_for(shared_scans, changes).batches(0, 3, 0):
        state, _ = step(state, batch)
    host_state = jax.tree.map(np.array, state)
    return lambda s, b: step(jax.device_put(s, devices.replicated), b), host_state, batch, step


def with_class_bias(state, bias):
    change = {"params": {"head": {"classify": {"bias": np.full(2, bias, np.float32)}}}}
    return state._replace(
        learnt=state.learnt._replace(detector=merge(state.learnt.detector, change))
    )


def all_equal(a, b):
    return jax.tree.all(jax.tree.map(np.array_equal, a, b))


@pytest.mark.slow
def test_confident_or_not_the_step_is_finite_and_compiled_once(setting):
    step, state, batch, compiled = setting
    no_box = batch._replace(valid=np.zeros_like(batch.valid))
    for bias, images, pseudo_labels in ((-30, batch, 0), (30, batch, 2), (0, no_box, 2)):
        after, scalars = step(with_class_bias(state, bias), images)
        assert scalars["target/pseudo_labels"] == pseudo_labels
        assert np.isfinite(list(scalars.values())).all() and after.skipped == 0
    assert compiled._cache_size() == 1


@pytest.mark.slow
def test_a_step_that_is_not_finite_changes_only_the_counters(setting):
    step, state, batch, _ = setting
    after, _ = step(with_class_bias(state, np.inf), batch)
    assert (after.step, after.skipped, after.skipped_in_a_row) == (4, 1, 1)
    for part in ("terms", "memory", "optimizer", "average"):
        assert all_equal(getattr(after.learnt, part), getattr(state.learnt, part))
    assert all_equal(after.learnt.detector, with_class_bias(state, np.inf).learnt.detector)

    recovered, _ = step(with_class_bias(after, 0), batch)
    assert (recovered.skipped, recovered.skipped_in_a_row) == (1, 0)
    assert not any(map(all_equal, recovered.learnt, state.learnt))


@pytest.mark.slow
def test_the_frozen_stage_and_the_norms_are_not_trained(setting):
    _, state, _, _ = setting
    assert set(state.frozen["params"]["backbone"]) == {"stem", "stage1_block0", "stage1_block1"}
    assert set(state.learnt.detector) == {"params"}


@pytest.mark.slow
def test_the_state_is_donated(setting):
    _, state, batch, compiled = setting
    on_device = jax.tree.map(jnp.copy, jax.device_put(state, Devices.all().replicated))
    compiled(on_device, batch)
    assert all(leaf.is_deleted() for leaf in jax.tree.leaves(on_device.learnt))


def test_the_average_forgets_the_start_and_then_remembers():
    assert update_average(0.0, 1.0, jnp.array(0), 0.1) == 1
    assert update_average(0.0, 1.0, jnp.array(100), 0.1) == pytest.approx(1 / 10)
    assert update_average(0.0, 1.0, jnp.array(100), 0.5) == pytest.approx(1 / 50)


@pytest.mark.slow
@pytest.mark.parametrize(("platform", "head"), [("cuda", "fcos"), ("tpu", "faster_rcnn")])
def test_the_bfloat16_step_lowers_for_accelerators(shared_scans, platform, head):
    changes = method_of(*PARTS) | {"model.head": head}
    trainer = trainer_for(shared_scans, changes, jnp.bfloat16)
    batch = next(iter(pipeline_for(shared_scans, changes).batches(0, 1, 0)))
    traced = jax.jit(trainer.step).trace(jax.eval_shape(trainer.init, None), batch)
    program = traced.lower(lowering_platforms=(platform,)).as_text()
    convolutions = re.findall(r"stablehlo\.convolution.*", program)
    assert convolutions and all(line.endswith("xbf16>") for line in convolutions)
    assert "callback" not in program and "stablehlo.scatter" not in program
    assert {leaf.dtype.name for leaf in jax.tree.leaves(traced.out_info[0])} == {"float32", "int32"}


@pytest.mark.slow
@pytest.mark.parametrize("term", [pytest.param("tkt", marks=pytest.mark.exhaustive), "mkt"])
def test_each_loss_alone_trains_the_backbone_without_a_collapse(shared_scans, term):
    changes = {"method": "source_only", f"{term}.enabled": True, "train.batch_size": 4}
    objective = trainer_for(shared_scans, changes).objective
    batch = next(iter(pipeline_for(shared_scans, changes).batches(0, 1, 0)))
    key = jax.random.key(0, impl="rbg")
    variables, terms, memory, _ = jax.jit(objective.init)(key)
    optimizer = optax.adam(1e-4)

    @jax.jit
    def update(weights, optimizer_state, shares):
        def loss(weights):
            changed = merge(variables, {"params": {"backbone": weights["backbone"]}})
            result = objective(Weights(changed, weights["terms"], memory, {}), batch, 0, key)
            parts = jnp.stack([result.losses[f"{term}/{part}"] for part in ("transport", "nodes")])
            return parts @ shares, (parts, result.diagnostics)

        gradients, report = jax.grad(loss, has_aux=True)(weights)
        updates, optimizer_state = optimizer.update(gradients, optimizer_state)
        reach = optax.tree.norm(gradients["backbone"]["stem"])
        return optax.apply_updates(weights, updates), optimizer_state, reach, report

    for shares in np.float32([[1, 0], [0, 1], [1, 1]]):
        weights = {"backbone": variables["params"]["backbone"], "terms": terms}
        optimizer_state, history = optimizer.init(weights), []
        for _ in range(40):
            weights, optimizer_state, reach, (parts, report) = update(
                weights, optimizer_state, shares
            )
            history.append((reach, parts @ shares))
        assert history[0][0] > 1e-5 and history[-1][1] < 0.8 * history[0][1]
    # Node classification is the half of each loss that keeps its embedding spread out.
    assert min(report[f"{term}/{domain}_variance"] for domain in ("source", "target")) > 0.1


EIGHT_AGAINST_ONE = """
import sys, pathlib, re, jax, numpy as np
from building import pipeline_for, trainer_for
from scans import Scans
from tomo_jax.config.presets import PARTS, method_of
from tomo_jax.runtime.devices import Devices

scans = Scans.write(pathlib.Path(sys.argv[1]))
changes = {"train.batch_size": 8, "train.optimizer": "sgd", "train.warmup": 0.0}
changes |= method_of(*PARTS) | {"model.head": sys.argv[2]}
trainer, results = trainer_for(scans, changes), []
batches = list(pipeline_for(scans, changes).batches(0, 2, 0))
start = jax.device_get(jax.jit(trainer.init)(None))
for devices in (Devices(jax.sharding.Mesh(jax.devices()[:1], ("batch",))), Devices.all()):
    state, history = jax.device_put(jax.tree.map(np.copy, start), devices.replicated), []
    step = trainer.sharded_step(devices).lower(state, batches[0]).compile()
    for batch in batches:
        state, scalars = step(state, batch)
        history.append(list(jax.device_get(scalars).values()))
    results.append((history, jax.tree.leaves(jax.device_get(state.learnt))))

assert devices.count == 8 and scalars["tkt/transport"] > 0 and scalars["mkt/transport"] > 0
assert step.input_shardings[0][1].images.shard_shape((8, 64, 96, 3))[0] == 1
gathers = re.findall(r"= (\\S+) (?:all-gather|all-to-all|collective-permute)", step.as_text())
assert not gathers, gathers
(one_history, one), (eight_history, eight) = results
np.testing.assert_allclose(eight_history, one_history, rtol=1e-3, atol=1e-5)
for before, a, b in zip(jax.tree.leaves(start.learnt), one, eight, strict=True):
    rounding = 1e-6 * np.linalg.norm(before)
    assert np.linalg.norm(a - b) <= 5e-3 * np.linalg.norm(a - before) + rounding
"""


@pytest.mark.slow
@pytest.mark.exhaustive
@pytest.mark.parametrize("head", ["fcos", "faster_rcnn"])
def test_eight_devices_give_the_losses_and_updates_of_one(tmp_path, head):
    command = python_command("-c", EIGHT_AGAINST_ONE, tmp_path, head, cpu_devices=8)
    finished = subprocess.run(**command, capture_output=True)
    assert finished.returncode == 0, finished.stderr
