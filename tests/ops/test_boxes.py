import functools

import jax
import jax.numpy as jnp
import numpy as np
import torch
import torchvision
from hypothesis import given
from hypothesis import strategies as st

from scans import random_boxes
from tomo_jax.ops.boxes import generalised_iou, iou
from tomo_jax.ops.nms import nms
from tomo_jax.ops.sampling import sample_grid

seeds = st.integers(0, 2**32 - 1)
suppress = jax.jit(functools.partial(nms, count=100), static_argnames="iou_threshold")


@given(seeds)
def test_overlaps_agree_with_torchvision(seed):
    a, b = random_boxes(np.random.default_rng(seed), 16).reshape(2, 8, 4)
    pairs = jnp.asarray(a[:, None]), jnp.asarray(b[None])
    tensors = torch.tensor(a), torch.tensor(b)
    np.testing.assert_allclose(iou(*pairs), torchvision.ops.box_iou(*tensors), atol=1e-5)
    expected = torchvision.ops.generalized_box_iou(*tensors)
    np.testing.assert_allclose(generalised_iou(*pairs), expected, atol=1e-5)


def test_empty_boxes_have_finite_gradients():
    gradient = jax.grad(lambda box: generalised_iou(box, jnp.zeros(4)))(jnp.zeros(4))
    assert np.isfinite(gradient).all()


@given(seeds, st.sampled_from([0.1, 0.3, 0.6]))
def test_nms_agrees_with_torchvision(seed, threshold):
    rng = np.random.default_rng(seed)
    boxes, labels = random_boxes(rng, 80, 40), rng.integers(3, size=80)
    scores = rng.uniform(0.01, 1, 80).astype(np.float32)
    kept, kept_scores = map(np.asarray, suppress(boxes, scores, labels, iou_threshold=threshold))
    expected = torchvision.ops.batched_nms(*map(torch.tensor, (boxes, scores, labels)), threshold)
    assert kept[kept_scores > 0].tolist() == expected.tolist()


def test_nms_keeps_a_box_of_no_area_once():
    _, scores = suppress(jnp.zeros((1, 4)), jnp.ones(1), jnp.zeros(1, int), iou_threshold=0.5)
    assert scores.sum() == 1


@given(seeds)
def test_grid_sampling_agrees_with_roi_align(seed):
    rng = np.random.default_rng(seed)
    features = rng.normal(size=(12, 16, 5)).astype(np.float32)
    boxes = random_boxes(rng, 6, 50, (2, 44))
    expected = torchvision.ops.roi_align(
        torch.tensor(features).permute(2, 0, 1)[None], [torch.tensor(boxes)], 3, 1 / 8, 1, True
    )
    nodes = sample_grid(jnp.asarray(features), jnp.asarray(boxes), stride=8, grid=3)
    np.testing.assert_allclose(nodes, expected.flatten(2).transpose(1, 2), atol=1e-4)
