import collections
import functools
import types

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
import torchvision
from hypothesis import given
from hypothesis import strategies as st
from torchvision.models.detection import fcos as reference
from torchvision.ops.feature_pyramid_network import LastLevelP6P7

from scans import random_boxes
from tomo_jax.models.cells import pyramid_cells
from tomo_jax.models.fcos.assignment import assign
from tomo_jax.models.fcos.losses import Outputs, fcos_losses
from tomo_jax.models.fpn import FPN
from tomo_jax.models.head import Candidates, Truth
from tomo_jax.models.selection import best_of_each_class, best_overall

SHAPES = {stride: (384 // stride, 512 // stride) for stride in (8, 16, 32, 64, 128)}
CELLS = pyramid_cells(SHAPES)
CLASSES, SLOTS = 3, 6
assign_cells = jax.jit(functools.partial(assign, CELLS, reach=8.0))
losses_of = jax.jit(functools.partial(fcos_losses, CELLS, reach=8.0))


def random_outputs(rng, batch):
    """Our outputs, and the side distances in strides that they stand for."""
    distances = rng.uniform(0.1, 6, (batch, len(CELLS.strides), 4)).astype(np.float32)
    boxes = np.tile(CELLS.centres, 2) + distances * [-1, -1, 1, 1] * CELLS.strides[:, None]
    logits = rng.normal(-2, 2, (batch, len(CELLS.strides), CLASSES + 1)).astype(np.float32)
    return Outputs(logits[..., :-1], boxes.astype(np.float32), logits[..., -1]), distances


def with_torchvision(head_loss, outputs, distances, truth):
    """Runs torchvision's assignment on our cells, and hands it to `head_loss`."""
    halves = CELLS.strides[:, None] / 2
    anchors = torch.tensor(np.hstack([CELLS.centres - halves, CELLS.centres + halves]))
    head = types.SimpleNamespace(compute_loss=head_loss)
    return reference.FCOS.compute_loss(
        types.SimpleNamespace(center_sampling_radius=1.5, head=head),
        [
            {"boxes": torch.tensor(b[valid]).float(), "labels": torch.tensor(k[valid])}
            for b, k, valid, _ in zip(*truth, strict=True)
        ],
        {
            "cls_logits": torch.tensor(outputs.class_logits),
            "bbox_regression": torch.tensor(distances),
            "bbox_ctrness": torch.tensor(outputs.centreness_logits[..., None]),
        },
        [anchors] * len(distances),
        [rows * columns for rows, columns in SHAPES.values()],
    )


@pytest.mark.parametrize("seed", range(5))
def test_assignment_and_losses_agree_with_torchvision(seed):
    rng = np.random.default_rng(seed)
    outputs, distances = random_outputs(rng, 3)
    truth = Truth(
        random_boxes(rng, 3 * SLOTS, 200, (20, 300)).clip(0, [512, 384] * 2).reshape(3, SLOTS, 4),
        rng.integers(CLASSES, size=(3, SLOTS)),
        np.arange(SLOTS) < np.array([[4], [0], [SLOTS]]),
        np.ones((3, CLASSES), bool),
    )
    # torchvision can leave a box with no cell, and we do not: compare on the boxes that it uses.
    owners = with_torchvision(lambda *arguments: arguments[-1], outputs, distances, truth)
    used = np.array([np.isin(np.arange(SLOTS), image) for image in owners])
    assert used.sum() >= truth.valid.sum() - 2
    truth = truth._replace(valid=used)
    head = reference.FCOSHead(32, 1, CLASSES)
    expected = with_torchvision(head.compute_loss, outputs, distances, truth)
    ours = losses_of(outputs, truth)
    names = {"class": "classification", "box": "bbox_regression", "centreness": "bbox_ctrness"}
    for name, theirs in names.items():
        assert ours[name] == pytest.approx(expected[theirs].item(), rel=1e-4)


def test_an_incomplete_class_is_not_taught_as_background():
    outputs, _ = random_outputs(np.random.default_rng(0), 1)
    box, complete = np.float32([[[100, 100, 140, 140]]]), np.bool_([[1, 0, 0]])
    truth = Truth(box, np.array([[1]]), np.bool_([[1]]), complete)
    (push,) = jax.grad(lambda o: losses_of(o, truth)["class"])(outputs).class_logits
    positive = assign_cells(box[0], np.ones(1, bool)) == 0
    assert (push[:, 0] > 0).all() and (push[positive, 1] < 0).all()
    assert not push[~positive, 1:].any()


@given(st.integers(0, 2**32 - 1), st.sampled_from([(1, 4), (2, 30), (30, 300)]))
def test_every_box_gets_a_cell_and_padding_none(seed, sides):
    boxes = random_boxes(np.random.default_rng(seed), SLOTS, 20, sides)
    boxes[1] = boxes[0]
    owners = assign_cells(boxes, np.arange(SLOTS) < 5)
    assert set(np.unique(owners)) == {-1, 0, 1, 2, 3, 4}


def test_a_tiny_box_between_cell_centres_gets_a_cell_beside_it():
    owners = assign_cells(np.array([[14.5, 14.5, 17.5, 17.5]], np.float32), np.ones(1, bool))
    (cell,) = np.flatnonzero(np.asarray(owners) == 0)
    assert CELLS.strides[cell] == 8
    np.testing.assert_array_equal(np.abs(CELLS.centres[cell] - 16), 4)


@pytest.mark.parametrize(
    ("boxes", "valid"),
    [
        ([[0, 0, 0, 0]] * 2, [0, 0]),
        ([[14.5, 14.5, 17.5, 17.5], [0, 0, 0, 0]], [1, 0]),
        ([[20, 20, 60, 60], [30, 30, 50, 50]], [1, 1]),
    ],
    ids=["no box", "a tiny box", "one centre"],
)
def test_losses_and_gradients_are_finite(boxes, valid):
    outputs, _ = random_outputs(np.random.default_rng(0), 1)
    truth = Truth(
        np.float32([boxes]), np.array([[0, 1]]), np.bool_([valid]), np.ones((1, CLASSES), bool)
    )
    loss, gradients = jax.value_and_grad(lambda o: sum(losses_of(o, truth).values()))(outputs)
    assert loss > 0 and all(np.isfinite(part).all() for part in (loss, *gradients))
    assert np.any(gradients.boxes) == any(valid)


def test_the_pyramid_agrees_with_torchvision():
    torch.manual_seed(0)
    theirs = torchvision.ops.FeaturePyramidNetwork([4, 6, 10], 8, LastLevelP6P7(8, 8))
    layers = {"output6": theirs.extra_blocks.p6, "output7": theirs.extra_blocks.p7}
    for index in range(3):
        layers[f"lateral{index + 3}"] = theirs.inner_blocks[index][0]
        layers[f"output{index + 3}"] = theirs.layer_blocks[index][0]
    weights = {
        name: {
            "kernel": c.weight.detach().permute(2, 3, 1, 0).numpy(),
            "bias": c.bias.detach().numpy(),
        }
        for name, c in layers.items()
    }
    stages = [torch.randn(1, c, 20 // s, 12 // s) for c, s in ((4, 1), (6, 2), (10, 4))]
    expected = theirs(collections.OrderedDict(zip("abc", stages, strict=True)))
    inputs = [stage.permute(0, 2, 3, 1).numpy() for stage in stages]
    ours = jax.jit(FPN(8, 5).apply)({"params": weights}, [None, *inputs])
    assert list(ours) == [8, 16, 32, 64, 128]
    for level, wanted in zip(ours.values(), expected.values(), strict=True):
        np.testing.assert_allclose(level, wanted.detach().permute(0, 2, 3, 1), atol=1e-5)


CANDIDATES = Candidates(
    jnp.array([[0, 0, 10, 10], [1, 0, 11, 10], [40, 0, 50, 10], [80, 0, 90, 10.0]])[:, None],
    jnp.array([[0.9, 0.3], [0.8, 0.7], [0.6, 0.65], [0.55, 0.01]]),
)


def found(boxes):
    rows = zip(*map(np.asarray, boxes), strict=True)
    return [(int(label), int(box[0])) for box, label, score in rows if score > 0]


def test_detections_are_suppressed_within_a_class_only():
    boxes = best_overall(CANDIDATES, min_score=0.05, iou_threshold=0.6, count=10)
    assert found(boxes) == [(0, 0), (1, 1), (1, 40), (0, 40), (0, 80)]


@pytest.mark.parametrize(
    ("counts", "min_score", "expected"),
    [((2, 1), 0.5, [(0, 0), (0, 40), (1, 1)]), ((2, 0), 0.7, [(0, 0)]), ((1, 1), 0.95, [])],
)
def test_each_class_gives_at_most_its_count(counts, min_score, expected):
    boxes = best_of_each_class(CANDIDATES, counts=counts, min_score=min_score, iou_threshold=0.3)
    assert found(boxes) == expected
