"""The head with a box for each class, the finer pyramid, and voting."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
import torchvision
from hypothesis import given
from hypothesis import strategies as st

from scans import random_boxes
from tomo_jax.inference.standalone import suppress
from tomo_jax.models.cells import cells_of
from tomo_jax.models.fcos.quality import QualityFCOS, QualityOutputs, assign_by_class
from tomo_jax.models.fpn import FPN
from tomo_jax.models.head import Candidates, Truth
from tomo_jax.models.selection import best_overall

PYRAMID = {stride: np.zeros((1, 160 // stride, 160 // stride, 8), "f4") for stride in (8, 16)}
CELLS, HEAD = cells_of(PYRAMID), QualityFCOS(2, 1, 4.0)


@jax.jit
def owners_of(boxes, labels):
    return assign_by_class(CELLS, boxes, labels, jnp.ones(2, bool), 2, 4.0)


@jax.jit
def losses_of(outputs, truth):
    return HEAD.apply({}, PYRAMID, outputs, truth, None, method="losses")


@given(st.floats(14, 146), st.floats(14, 146), st.floats(0.5, 60), st.floats(0.5, 60))
def test_concentric_boxes_of_any_size_each_get_cells_on_their_level(x, y, inner, outer):
    boxes = np.float32([[x - half, y - half, x + half, y + half] for half in (inner, outer)])
    owners = np.asarray(owners_of(boxes, np.array([0, 1])))
    for index, box in enumerate(boxes):
        learning = owners[:, index] == index
        assert 4 <= learning.sum() <= 9 and not (owners[:, 1 - index] == index).any()
        assert set(CELLS.strides[learning]) == {8 if (box[2:] - box[:2]).max() <= 64 else 16}


def test_within_a_class_the_nearer_centre_wins():
    owners = owners_of(np.float32([[10, 10, 30, 30], [27, 10, 47, 30]]), np.array([1, 1]))
    assert owners[2 * 20 : 3 * 20, 1].tolist()[:7] == [-1, 0, 0, 0, 1, 1, -1]


def random_outputs(rng):
    boxes = random_boxes(rng, 2 * len(CELLS.strides)).reshape(1, -1, 2, 4)
    return QualityOutputs(rng.normal(-1, 2, boxes.shape[:-1]).astype("f4"), boxes)


@pytest.mark.parametrize("complete", [True, False])
def test_the_losses_agree_with_a_plain_version_on_torchvision(complete):
    rng = np.random.default_rng(0)
    outputs, boxes, labels = random_outputs(rng), random_boxes(rng, 2), np.array([1, 0])
    truth = Truth(boxes[None], labels[None], np.ones((1, 2), bool), np.full((1, 2), complete))
    owners = np.asarray(owners_of(boxes, labels))
    cells, classes = np.nonzero(owners >= 0)
    found, wanted = torch.tensor(outputs.boxes[0, cells, classes]), torch.tensor(boxes[1 - classes])
    logits = torch.tensor(outputs.class_logits[0])
    quality = torch.zeros_like(logits)
    quality[cells, classes] = torchvision.ops.box_iou(found, wanted).diagonal()
    focal = torch.nn.functional.binary_cross_entropy_with_logits(logits, quality, reduction="none")
    focal *= (logits.sigmoid() - quality) ** 2
    distance = ((found - wanted).abs().mean(1) / torch.tensor(CELLS.strides[cells])).mean()
    overlap = torchvision.ops.generalized_box_iou_loss(found, wanted, "mean")

    losses = losses_of(outputs, truth)
    counted = focal if complete else focal[cells, classes]
    assert losses["class"] == pytest.approx(counted.sum().item() / len(cells), rel=1e-4)
    assert losses["box"] == pytest.approx((2 * overlap + distance / 2).item(), rel=1e-4)


@pytest.mark.parametrize("complete", [True, False])
def test_an_image_with_no_box_has_a_finite_loss_and_none_if_nothing_is_known(complete):
    nothing = np.zeros((1, 2, 4), "f4"), np.zeros((1, 2), int), np.zeros((1, 2), bool)
    truth = Truth(*nothing, np.full((1, 2), complete))
    total = jax.value_and_grad(lambda outputs: sum(losses_of(outputs, truth).values()))
    loss, gradients = total(random_outputs(np.random.default_rng(0)))
    assert (loss > 0) == complete and np.isfinite(gradients.class_logits).all()
    assert not np.any(gradients.boxes)


def test_a_stride_4_cell_reaches_the_cells_around_its_own_on_p3():
    stages = [np.zeros((1, side, side, 4), "f4") for side in (16, 8, 4)]
    stages[0][0, 5, 10] = 1
    maps, _ = jax.jit(FPN(8, 2, fine=True).init_with_output)(jax.random.key(0), stages)
    rows, columns = np.nonzero(np.abs(maps[8][0]).sum(-1))
    assert list(maps) == [8, 16] and (set(rows), set(columns)) == ({1, 2, 3}, {4, 5, 6})


def test_a_kept_box_moves_towards_those_of_its_class_that_it_covers():
    boxes = jnp.array([[0, 0, 10, 10], [0, 0, 10, 8], [0, 0, 10, 3.0]])[:, None]
    scores = jnp.array([[0.8, 0], [0.5, 0], [0.4, 0.0]])
    found = best_overall(
        Candidates(boxes, scores), min_score=0.05, iou_threshold=0.6, count=2, voting=True
    )
    bottom = np.average([10, 8], weights=[0.8**2, (0.5 * 0.8) ** 2])
    np.testing.assert_allclose(found.boxes, [[0, 0, 10, bottom], [0, 0, 10, 3]], rtol=1e-6)


@pytest.mark.parametrize("voting", [False, True])
@pytest.mark.parametrize("shared", [False, True])
def test_an_exports_own_suppression_is_the_packages(voting, shared):
    rng = np.random.default_rng(0)
    boxes = random_boxes(rng, 600, 30, (20, 40)).reshape(200, 3, 4)[:, : 1 if shared else 3]
    scores = rng.random((200, 3), np.float32)
    ours = best_overall(
        Candidates(boxes, scores), min_score=0.3, iou_threshold=0.6, count=20, voting=voting
    )
    theirs = suppress(boxes[:, 0] if shared else boxes, scores, 0.3, 0.6, 20, voting)
    for a, b in zip(ours, theirs, strict=True):
        np.testing.assert_allclose(a, b, atol=1e-4)
