"""Faster R-CNN's parts, against torchvision's."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
import torchvision
from hypothesis import given
from hypothesis import strategies as st
from torchvision.models.detection import _utils, roi_heads, rpn
from torchvision.ops.poolers import LevelMapper

from scans import random_boxes
from tomo_jax.models.cells import pyramid_cells
from tomo_jax.models.faster_rcnn import coding
from tomo_jax.models.faster_rcnn.proposals import (
    AnchorOutputs,
    Regions,
    anchor_boxes,
    anchor_losses,
    propose,
)
from tomo_jax.models.faster_rcnn.regions import (
    GAINS,
    RegionOutputs,
    pool,
    region_losses,
    sample_regions,
)
from tomo_jax.models.head import Truth

CLASSES, SLOTS = 3, 4


def tensor(array):
    return torch.tensor(np.array(array))


def random_truth(rng, counts, extent, sides):
    batch = len(counts)
    valid = np.arange(SLOTS) < np.array(counts)[:, None]
    boxes = random_boxes(rng, batch * SLOTS, extent, sides).reshape(batch, SLOTS, 4)
    labels = rng.integers(CLASSES, size=(batch, SLOTS))
    return jax.device_put(
        Truth(boxes * valid[..., None], labels, valid, np.ones((batch, CLASSES), bool))
    )


def anchors_of(height, width):
    return anchor_boxes(pyramid_cells({s: (height // s, width // s) for s in (8, 16, 32)}), 4.0)


def random_anchor_outputs(rng, batch, anchors):
    values = jnp.asarray(rng.normal(0, 0.5, (batch, len(anchors), 5)), jnp.float32)
    return AnchorOutputs(4 * values[..., 0], values[..., 1:])


@given(st.integers(0, 2**32 - 1), st.sampled_from([(1.0, 1.0), GAINS]))
def test_box_coding_agrees_with_torchvision(seed, gains):
    rng = np.random.default_rng(seed)
    boxes, references = (jnp.asarray(random_boxes(rng, 8)) for _ in range(2))
    offsets = jnp.asarray(rng.normal(0, 3 * gains[1], (8, 4)), jnp.float32)  # Some are clipped.
    coder = _utils.BoxCoder((gains[0], gains[0], gains[1], gains[1]))
    expected = coder.encode_single(tensor(boxes), tensor(references))
    np.testing.assert_allclose(coding.encode(boxes, references, gains), expected, atol=1e-4)
    expected = coder.decode_single(tensor(offsets), tensor(references))
    np.testing.assert_allclose(coding.decode(offsets, references, gains), expected, 1e-4, 1e-3)


def test_pooling_agrees_with_torchvisions_roi_align_and_levels():
    rng = np.random.default_rng(0)
    pyramid = {s: rng.normal(size=(2, 640 // s, 768 // s, 3)).astype("f4") for s in (8, 16, 32, 64)}
    boxes = (
        random_boxes(rng, 80, 300, (2, 700)).clip(0, [768, 640] * 2).astype("f4").reshape(2, -1, 4)
    )
    boxes[0, 0] = 0, 0, 768, 640
    pooled = pool(jax.device_put(pyramid), jnp.asarray(boxes), reach=8.0).reshape(80, 7, 7, 3)
    levels = LevelMapper(3, 5)(list(tensor(boxes)))
    for level, stride in enumerate((8, 16, 32)):
        features = tensor(pyramid[stride]).permute(0, 3, 1, 2)
        expected = torchvision.ops.roi_align(features, list(tensor(boxes)), 7, 1 / stride, 2, True)
        here = (levels == level).numpy()
        assert here.any()
        np.testing.assert_allclose(pooled[here], expected.permute(0, 2, 3, 1)[here], atol=1e-4)


def torchvisions_anchor_losses(anchors, outputs, truth, draws):
    network = rpn.RegionProposalNetwork(None, None, 0.7, 0.3, 256, 0.5, {}, {}, 0.7)

    def with_ties_kept(boxes, anchors):
        """Rounding breaks exact ties for a box's best anchor at random; ours keeps them all."""
        overlaps = torchvision.ops.box_iou(boxes, anchors)
        best = overlaps.amax(1, keepdim=True)
        return torch.where(torch.isclose(overlaps, best), best, overlaps)

    network.box_similarity = with_ties_kept
    anchors = [tensor(anchors)] * len(truth.boxes)
    targets = [{"boxes": tensor(b[v])} for b, v in zip(truth.boxes, truth.valid, strict=True)]
    labels, matched = network.assign_targets_to_anchors(anchors, targets)
    wanted = network.box_coder.encode(matched, anchors)
    flat = tensor(outputs.logits).reshape(-1), tensor(outputs.offsets).reshape(-1, 4)
    torch.manual_seed(0)
    return np.mean([network.compute_loss(*flat, labels, wanted) for _ in range(draws)], axis=0)


@pytest.mark.parametrize(
    ("canvas", "draws", "tolerance"),
    [
        pytest.param((32, 64), 1, 1e-4, id="all anchors"),
        pytest.param((96, 128), 400, 5e-3, id="a sample"),
    ],
)
@pytest.mark.parametrize("seed", range(3))
def test_anchor_losses_are_the_mean_of_torchvisions(canvas, draws, tolerance, seed):
    rng, anchors = np.random.default_rng(seed), anchors_of(*canvas)
    truth = random_truth(rng, [2, 0, SLOTS], canvas[0] / 2, (6, canvas[0] / 2))
    outputs = random_anchor_outputs(rng, 3, anchors)
    ours = jax.jit(anchor_losses)(anchors, outputs, truth)
    expected = torchvisions_anchor_losses(anchors, outputs, truth, draws)
    np.testing.assert_allclose([ours["objectness"], ours["proposal"]], expected, rtol=tolerance)


def test_proposals_agree_with_torchvisions_suppression():
    rng, anchors = np.random.default_rng(0), anchors_of(64, 96)
    outputs = random_anchor_outputs(rng, 1, anchors)
    ours = propose(anchors, outputs, (64, 96), 100)
    network = rpn.RegionProposalNetwork(
        None, None, 0.7, 0.3, 256, 0.5, {"training": 400}, {"training": 100}, 0.7
    )
    network.min_size = 1
    boxes = network.box_coder.decode_single(tensor(outputs.offsets[0]), tensor(anchors))
    (expected,), _ = network.filter_proposals(
        boxes[None], tensor(outputs.logits), [(64, 96)], [len(anchors)]
    )
    np.testing.assert_allclose(ours.boxes[ours.valid], expected, atol=1e-3)


def sampled(seed, count, near=12):
    """Regions drawn from 30 proposals an image, some of them close to a true box."""
    rng = np.random.default_rng(seed)
    truth = random_truth(rng, [2, 0, SLOTS], 100, (20, 60))
    boxes = random_boxes(rng, 90, 100, (10, 60)).reshape(3, 30, 4)
    boxes[::2, :near] = np.array(truth.boxes[::2, :1]) + rng.uniform(-2, 2, (2, near, 4))
    proposals = Regions(jnp.asarray(boxes), jnp.tile(jnp.arange(30) < 26, (3, 1)))
    return rng, truth, proposals, sample_regions(proposals, truth, count, jax.random.key(seed))


def random_region_outputs(rng, regions):
    logits = rng.normal(size=(3, regions, CLASSES + 1)).astype("f4")
    return RegionOutputs(logits, rng.normal(size=(3, regions, CLASSES, 4)).astype("f4"))


@pytest.mark.parametrize("seed", range(3))
def test_region_targets_and_losses_agree_with_torchvision(seed):
    rng, truth, proposals, targets = sampled(seed, count=128)  # So many that all are drawn.
    heads = roi_heads.RoIHeads(None, None, None, 0.5, 0.5, 128, 0.25, None, 0, 0, 0)
    boxes, _, labels, offsets = heads.select_training_samples(
        [tensor(b[v]) for b, v in zip(*proposals, strict=True)],
        [
            {"boxes": tensor(b[v]), "labels": tensor(k[v]).long() + 1}
            for b, k, v, _ in zip(*truth, strict=True)
        ],
    )
    outputs = random_region_outputs(rng, targets.valid.shape[1])
    # The same outputs, in torchvision's order of the regions.
    own = [
        (
            image,
            (targets.valid[image] & (targets.regions[image] == box.numpy()[None]).all(-1)).argmax(),
        )
        for image, regions in enumerate(boxes)
        for box in regions
    ]
    index = tuple(np.array(own).T)
    assert len(own) == targets.valid.sum()
    np.testing.assert_array_equal(targets.labels[index], torch.cat(labels))
    with_background = np.pad(outputs.offsets[index], ((0, 0), (1, 0), (0, 0))).reshape(len(own), -1)
    expected = roi_heads.fastrcnn_loss(
        tensor(outputs.logits[index]), tensor(with_background), labels, offsets
    )
    ours = region_losses(outputs, targets, truth.complete)
    np.testing.assert_allclose([ours["class"], ours["box"]], expected, rtol=1e-4)


def test_at_most_a_quarter_of_the_regions_are_positive():
    *_, targets = sampled(0, count=12)
    assert targets.valid.all() and (targets.labels > 0).sum(1).tolist() == [3, 0, 3]


def test_an_incomplete_class_is_not_taught_as_background():
    rng, truth, _, targets = sampled(0, count=12)
    outputs, complete = random_region_outputs(rng, 12), truth.complete.at[:, 1].set(False)
    push = jax.grad(lambda o: region_losses(o, targets, complete)["class"])(outputs).logits
    unboxed = push[targets.labels == 0]
    assert (unboxed[:, [1, 3]] > 0).all() and (unboxed[:, [0, 2]] < 0).all()

    anchors = anchors_of(32, 64)
    nothing_found = truth._replace(valid=truth.valid & False, complete=complete)
    losses = anchor_losses(anchors, random_anchor_outputs(rng, 3, anchors), nothing_found)
    assert losses == {"objectness": 0, "proposal": 0}
