"""Every method on both heads and all backbones."""

import itertools

import jax
import numpy as np
import pytest

from building import pipeline_for, trainer_for
from scans import Scans
from tomo_jax.config.presets import METHODS, PARTS, method_of
from tomo_jax.runtime.devices import Devices
from tomo_jax.training.objective import Weights
from tomo_jax.training.state import merge

HEADS = {
    "fcos": {"class", "box"},
    "faster_rcnn": {"class", "box", "objectness", "proposal"},
}
BACKBONES = ("resnet18", "resnet50", "resnet101", "resnet152", "vgg16")
TERMS = {
    "tkt": {"transport", "nodes"},
    "mkt": {"transport", "nodes"},
    "gm": {"transport", "nodes"},
    "sm": {"angles"},
    "adversarial": {"domain"},
}
EXHAUSTIVE = [pytest.mark.slow, pytest.mark.exhaustive]


@pytest.fixture(scope="module")
def shared_scans(tmp_path_factory):
    return Scans.write(tmp_path_factory.mktemp("combinations"))


def combination(head, backbone, method):
    marks = [pytest.mark.slow] if (head, method) == ("faster_rcnn", "m3") else EXHAUSTIVE
    return pytest.param(head, backbone, method, marks=[] if backbone == "resnet18" else marks)


@pytest.mark.parametrize(
    ("head", "backbone", "method"),
    list(itertools.starmap(combination, itertools.product(HEADS, BACKBONES, METHODS))),
)
def test_the_step_has_the_methods_losses_and_lowers_for_tpu_and_cuda(
    shared_scans, head, backbone, method
):
    changes = {"method": method, "model.head": head, "model.backbone": backbone}
    trainer = trainer_for(shared_scans, changes)
    (batch,) = pipeline_for(shared_scans, changes).batches(0, 1, 0)
    state = jax.eval_shape(trainer.init, None)
    traced = jax.jit(trainer.step).trace(state, batch)
    after, scalars = traced.out_info
    assert "callback" not in traced.lower(lowering_platforms=("tpu", "cuda")).as_text()
    parts = TERMS | {"teacher": HEADS[head] & {"class", "objectness"}, "self_training": HEADS[head]}
    on = {"detect": HEADS[head]} | {p: parts[p] for p in parts if METHODS[method][f"{p}.enabled"]}
    assert {name.partition("/")[0] for name in scalars} - {"loss", "train", "target"} == on.keys()
    assert {f"{part}/{loss}" for part in on for loss in on[part]} <= scalars.keys()
    assert all(x.shape == () for x in scalars.values())
    assert jax.tree.map(
        lambda a, b: (a.shape, a.dtype) == (b.shape, b.dtype), after, state
    ) == jax.tree.map(lambda _: True, state)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("head", "backbone"),
    [
        pytest.param("fcos", "vgg16", marks=EXHAUSTIVE),
        ("faster_rcnn", "resnet18"),
        *(
            pytest.param(head, b, marks=EXHAUSTIVE)
            for head, b in zip([*HEADS] * 2, BACKBONES[1:4], strict=False)
        ),
    ],
)
def test_all_parts_together_take_real_steps(shared_scans, head, backbone):
    changes = method_of(*PARTS) | {"model.head": head, "model.backbone": backbone}
    changes |= {"train.learning_rate": 1e-4, "train.steps": 8}
    trainer, devices = trainer_for(shared_scans, changes), Devices.all()
    step, state = trainer.sharded_step(devices), trainer.sharded_init(devices)(None)
    before = jax.tree.map(np.array, state.learnt)
    for batch in pipeline_for(shared_scans, changes).batches(0, 8, 0):
        state, scalars = step(state, batch)
        assert np.isfinite(list(scalars.values())).all()
    assert state.skipped == 0 and step._cache_size() == 1
    for part in ("detector", "terms"):
        moved = jax.tree.map(
            lambda a, b: (a != b).any(), getattr(before, part), getattr(state.learnt, part)
        )
        assert np.mean(jax.tree.leaves(moved)) > 0.95


@pytest.mark.slow
def test_the_teacher_labels_the_weak_view_and_an_unsure_one_teaches_nothing(shared_scans):
    changes = {"method": "mean_teacher", "adapt.threshold": 0.5}
    objective = trainer_for(shared_scans, changes).objective
    (batch,) = pipeline_for(shared_scans, changes).batches(0, 1, 0)
    key = jax.random.key(0, impl="rbg")
    student = jax.jit(objective.init)(key).detector

    @jax.jit
    def evaluate(class_bias, batch):
        change = {"params": {"head": {"classify": {"bias": np.ones(2) * class_bias}}}}
        return objective(Weights(student, {}, {}, merge(student, change)), batch, 5, key)

    unsure, sure = evaluate(-9.0, batch), evaluate(3.0, batch)  # The first scores near 0.01.
    assert [e.diagnostics["target/pseudo_labels"] for e in (unsure, sure)] == [0, 2]
    assert unsure.losses["teacher/class"] == 0 < sure.losses["teacher/class"]
    for view, moves in (("unlabelled", False), ("unlabelled_weak", True)):
        other = evaluate(3.0, batch._replace(**{view: batch.images}))
        assert (other.target_boxes.boxes != sure.target_boxes.boxes).any() == moves
