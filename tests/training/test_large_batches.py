"""What lets a batch grow: accumulation, rematerialisation, the scaling rule, and more chips."""

import json

import jax
import numpy as np
import pytest

from building import pipeline_for, same, trainer_for
from scans import run_main, run_program
from tomo_jax.config.resolution import resolve
from tomo_jax.config.topologies import slice_named
from tomo_jax.training.ahead_of_time import collective_bytes

PLAIN = {"method": "source_only", "train.batch_size": 4, "train.optimizer": "sgd"}


@pytest.mark.slow
@pytest.mark.parametrize(
    "head", ["fcos", pytest.param("faster_rcnn", marks=pytest.mark.exhaustive)]
)
def test_two_parts_of_two_with_remat_equal_a_batch_of_four(scans, head):
    changes = PLAIN | {"model.head": head, "train.warmup": 0.0, "model.regions": 16}
    (batch,) = pipeline_for(scans, changes).batches(0, 1, 0)
    batch.valid[::2, 0] = False  # The parts then differ in their numbers of boxes.
    whole = trainer_for(scans, changes)
    parts = trainer_for(scans, changes | {"train.accumulation": 2, "train.remat": True})
    # Late in a run, one update of the average differs from two.
    start = jax.jit(whole.init)(None)._replace(step=np.int32(19))
    (one, losses), (two, summed) = (jax.jit(t.step)(start, batch) for t in (whole, parts))
    assert "checkpoint" in str(jax.make_jaxpr(parts.step)(start, batch)).replace(
        "remat", "checkpoint"
    )
    np.testing.assert_allclose([*summed.values()], [*losses.values()], rtol=1e-4)
    for before, a, b in zip(*(jax.tree.leaves(s.learnt) for s in (start, one, two)), strict=True):
        assert np.linalg.norm(a - b) <= 1e-2 * np.linalg.norm(a - before) + 1e-7 * np.linalg.norm(a)


def test_a_hosts_rows_are_those_of_the_whole_batch(scans):
    pipeline = pipeline_for(scans, {"train.batch_size": 4})
    for whole, own in zip(
        pipeline.batches(2, 9, 0), pipeline.batches(2, 9, 2, [1, 3]), strict=True
    ):
        assert same(jax.tree.map(lambda rows: rows[1::2], whole), own)


@pytest.mark.parametrize(
    ("settings", "devices", "rate", "warmup"),
    [
        ({"size": "paper"}, 1, 1e-3, 0.05),
        ({"size": "paper", "train.batch_size": 2}, 1, 1e-3, 0.05),
        ({"size": "paper", "train.batch_size": 24}, 1, 4e-3, 0.1),
        ({"size": "small"}, 32, 14e-3, 0.1),
        ({"size": "small", "train.optimizer": "adamw"}, 32, 2e-3, 0.1),
        ({"size": "small", "train.learning_rate": 1e-4}, 512, 1e-4, 0.3),
    ],
)
def test_rate_and_warm_up_follow_a_larger_batch(settings, devices, rate, warmup):
    values = resolve(settings, devices=devices, on_cpu=False)
    assert (values["train.learning_rate"], values["train.warmup"]) == pytest.approx((rate, warmup))


def test_slices_are_named_by_cores_or_by_chips(capsys):
    assert [slice_named(name).chips for name in ("v4-32", "v5p-8", "v5litepod-16", "v6e-256")] == [
        16,
        4,
        16,
        256,
    ]
    assert run_main("compile", "--config=heart", "--topology=v5e-12") == 1
    assert "v5e-16" in capsys.readouterr().err


def test_collectives_are_counted_once():
    program = """
      %a = (f32[4,8]{1,0}, bf16[]) all-reduce(f32[4,8] %x, bf16[] %y)
      %b = (s32[2], s32[16]) all-gather-start(s32[2] %z)
      %c = s32[16]{0:T(128)} all-gather-done(%b)
      %d = f32[4,8] get-tuple-element(%all-reduce)
    """
    assert collective_bytes(program) == {"all-reduce": 130, "all-gather": 64}


def compiled(scans, chips, changes):
    flags = scans.train_arguments({"train.batch_size": 2 * chips, **changes})
    finished = run_program("compile", *flags, f"--topology=v5e-{chips}", "--simulate")
    assert finished.returncode == 0, finished.stderr
    return json.loads(finished.stdout)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("optimizer", "gathers"), [("adamw", 1), pytest.param("muon", 2, marks=pytest.mark.exhaustive)]
)
def test_a_sharded_state_saves_memory_and_is_seldom_gathered(scans, optimizer, gathers):
    changes = {"method": "source_only", "train.shard_state": True, "train.optimizer": optimizer}
    report = compiled(scans, 16, changes)
    weights = 4 * 2.8e6  # Of three stages, in bytes. Unsharded, the state has at least three such.
    assert report["fits"] and report["memory_a_chip"] < 3 * weights
    assert gathers * weights < report["collective_bytes"]["all-gather"] < (gathers + 1) * weights


@pytest.mark.slow
@pytest.mark.exhaustive
def test_a_chips_work_does_not_grow_with_the_slice(scans):
    small, large = (compiled(scans, chips, {"gm.enabled": True}) for chips in (4, 32))
    assert large["fits"] and large["collective_bytes"].keys() == {"all-reduce"}
    for key in ("flops_a_chip", "compiled_flops_a_chip", "memory_a_chip", "collective_bytes"):
        assert large[key] == pytest.approx(small[key], rel=0.02), key
