"""SM and GM on random layouts and feature maps."""

import dataclasses
import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.linalg import orthogonal_procrustes
from sklearn.neighbors import kneighbors_graph

from references import pot_solution
from tomo_jax.adaptation.m3.global_structure import GlobalStructureMatching, spectral_edges
from tomo_jax.adaptation.m3.substructure import SubstructureMatching
from tomo_jax.adaptation.matching import Matcher
from tomo_jax.adaptation.nodes import NodeSampler
from tomo_jax.adaptation.term import View
from tomo_jax.models.head import Boxes, Candidates
from views import SOURCE, STEP_AND_KEY, TARGET

LAYOUT = np.float32([[0, 0], [300, 40], [120, 260], [-150, 190]])


def layout_view(centres, labels, scores):
    boxes = jnp.concatenate([centres - 20, centres + 20], axis=-1)[None]
    votes = jax.nn.one_hot(jnp.array([labels]), 4)
    fixed = Boxes(jax.lax.stop_gradient(boxes), jnp.array([labels]), jnp.array([scores], float))
    return View({}, None, fixed, Candidates(boxes[:, :, None], votes))


@functools.partial(jax.jit, static_argnames=("any_angle", "mirrors", "labels", "counts"))
def sm(
    source,
    target,
    any_angle=False,
    mirrors=False,
    scores=(1,) * 4,
    labels=(0, 1, 2, 3),
    counts=(1,) * 4,
):
    """The loss, and its gradient in the target's centres."""
    term = SubstructureMatching(counts, 1.0, any_angle, mirrors)

    def loss(centres):
        views = layout_view(source, labels, [1] * len(labels)), layout_view(centres, labels, scores)
        return term.apply({}, *views, *STEP_AND_KEY).losses["angles"]

    return jax.value_and_grad(loss)(target)


def turned(points, degrees):
    cos, sin = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    return points @ np.float32([[cos, sin], [-sin, cos]])


@given(st.floats(-180, 180), st.floats(0.5, 2))
def test_sm_is_one_less_the_cosine_and_ignores_the_poses_that_are_free(degrees, zoom):
    target = zoom * turned(LAYOUT, degrees) + 50
    assert sm(LAYOUT, target)[0] == pytest.approx(1 - np.cos(np.radians(degrees)), abs=1e-3)
    assert sm(LAYOUT, target, any_angle=True)[0] < 1e-5
    mirrored = target * np.float32([-1, 1])
    assert sm(LAYOUT, mirrored, any_angle=True)[0] > 0.3
    assert sm(LAYOUT, mirrored, any_angle=True, mirrors=True)[0] < 1e-5


@given(st.integers(0, 2**32 - 1))
def test_sms_pose_is_scipys_procrustes(seed):
    target = LAYOUT[::-1] + np.random.default_rng(seed).uniform(-60, 60, (4, 2)).astype("f4")
    edges = [(x[None] - x[:, None])[~np.eye(4, dtype=bool)] for x in (LAYOUT, target)]
    a, b = (e / np.linalg.norm(e, axis=1, keepdims=True) for e in edges)
    expected = 1 - (a @ orthogonal_procrustes(a, b)[0] * b).sum(1).mean()
    assert sm(LAYOUT, target, any_angle=True, mirrors=True)[0] == pytest.approx(expected, abs=1e-3)


def test_sms_gradient_moves_a_stray_structure_back():
    target = LAYOUT + np.float32([[0, 0], [0, 0], [150, -90], [0, 0]])
    start, gradient = sm(LAYOUT, target, any_angle=True)
    nudge = np.float32([[0, 0], [0, 0], [1, 0], [0, 0]])
    slope = (sm(LAYOUT, target + nudge, True)[0] - sm(LAYOUT, target - nudge, True)[0]) / 2
    assert gradient[2, 0] == pytest.approx(float(slope), rel=1e-2)
    for _ in range(60):
        loss, gradient = sm(LAYOUT, target, any_angle=True)
        target -= 2e4 * gradient
    assert loss < start / 100


@pytest.mark.parametrize("scores", [(1, 1, 1, 1), (0, 0, 0, 0), (0, 1, 0, 0)])
def test_sm_is_finite_for_concentric_and_missing_structures(scores):
    concentric = LAYOUT[[0, 0, 2, 2]]
    for source, target in ((concentric, concentric), (LAYOUT, concentric), (0 * LAYOUT, LAYOUT)):
        loss, gradient = sm(source, target, True, True, scores)
        assert np.isfinite(gradient).all() and (loss == 0 or all(scores))


def test_sm_leaves_out_half_of_a_pair():
    pairs = {"labels": (0, 1, 2, 2), "counts": (1, 1, 2, 0)}
    assert sm(LAYOUT, LAYOUT, scores=(1, 1, 1, 0), **pairs)[0] < 1e-9
    assert sm(LAYOUT, LAYOUT[[0, 1, 2, 2]], **pairs)[0] > 0.01


def test_spectral_edges_are_cosines_in_the_eigenvectors_of_the_neighbour_graph():
    rng = np.random.default_rng(0)
    nodes = (3 * np.eye(8)[np.arange(24) // 8] + rng.normal(0, 0.3, (24, 8))).astype("f4")
    near = kneighbors_graph(nodes, 5, metric="cosine", include_self=True).toarray()
    adjacency = np.maximum(near, near.T)
    values, vectors = np.linalg.eigh(
        adjacency / np.sqrt(np.outer(adjacency.sum(0), adjacency.sum(0)))
    )
    embedding = vectors * values**4
    embedding /= np.linalg.norm(embedding, axis=1, keepdims=True)
    cosines = embedding @ embedding.T

    padded = jnp.asarray(np.vstack([nodes, nodes[:3]]))[None]
    (edges,) = np.asarray(spectral_edges(padded, jnp.arange(27)[None] < 24))
    np.testing.assert_allclose(edges[:24, :24], cosines / cosines.sum(1, keepdims=True), atol=1e-5)
    assert not edges[:8, 8:].any() and not edges[24:].any() and not edges[:, 24:].any()


GM = GlobalStructureMatching(NodeSampler(3, 2, (1, 2)), Matcher(0.2, 1500), weight=1.0)


@pytest.fixture(scope="module")
def gm_variables():
    return jax.jit(GM.init)(jax.random.key(0), SOURCE, TARGET, *STEP_AND_KEY)


@functools.partial(jax.jit, static_argnums=0)
def gm_gradients(part, variables, source, target):
    def loss(variables, pyramid):
        return GM.apply(variables, source, target._replace(pyramid=pyramid), *STEP_AND_KEY).losses[
            part
        ]

    return jax.value_and_grad(loss, (0, 1))(variables, target.pyramid)


def test_gms_transport_agrees_with_pot_and_moves_equal_masses_of_shared_classes(gm_variables):
    seen = []

    def recording_matcher(source, target, key):
        seen.extend([*source[:2], *target[:2]])
        return GM.matcher(source, target, key)

    result = dataclasses.replace(GM, matcher=recording_matcher).apply(
        gm_variables, SOURCE, TARGET, *STEP_AND_KEY
    )
    expected = []
    for x, a, y, b in zip(*map(np.asarray, seen), strict=True):
        x, y = (
            p[m > 0] / np.linalg.norm(p[m > 0], axis=1, keepdims=True) for p, m in ((x, a), (y, b))
        )
        expected.append(b[b > 0].mean() * pot_solution(2 - 2 * x @ y.T, a[a > 0], b[b > 0], 0.2)[1])
    assert result.losses["transport"] == pytest.approx(np.mean(expected), rel=1e-3)
    for axis in (1, 2):
        shares = [np.float32([0.9, 0.6, 0.8]) / 2.3, [0, 0, 1]]
        np.testing.assert_allclose(result.graphs.plan.sum(axis), shares, atol=1e-3)


@pytest.mark.parametrize("part", ["transport", "nodes"])
def test_each_of_gms_losses_reaches_the_features_and_its_layers(gm_variables, part):
    _, (weights, features) = gm_gradients(part, gm_variables, SOURCE, TARGET)
    layers = [weights["params"][name] for name in ("convolution", "attention")]
    assert all(np.abs(x).max() > 1e-6 for x in jax.tree.leaves((layers, features)))


def test_gm_is_finite_on_identical_nodes_and_zero_without_pseudo_labels(gm_variables):
    flat = SOURCE._replace(pyramid=jax.tree.map(np.ones_like, SOURCE.pyramid))
    unlabelled = TARGET._replace(boxes=TARGET.boxes._replace(scores=0 * TARGET.boxes.scores))
    for source, target in ((SOURCE, SOURCE), (flat, flat), (SOURCE, unlabelled)):
        loss, gradients = gm_gradients("transport", gm_variables, source, target)
        assert all(np.isfinite(x).all() for x in jax.tree.leaves((loss, gradients)))
    assert loss == 0
