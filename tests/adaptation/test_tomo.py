"""TKT and MKT on random feature maps."""

import dataclasses
import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from references import pot_solution
from tomo_jax.adaptation.matching import Matcher
from tomo_jax.adaptation.nodes import NodeSampler
from tomo_jax.adaptation.term import MEMORY
from tomo_jax.adaptation.tomo.morphology import MorphologyTransfer
from tomo_jax.adaptation.tomo.topology import TopologyTransfer
from views import SOURCE, STEP_AND_KEY, TARGET, view

EPSILON = 0.2
SAMPLER, MATCHER = NodeSampler(classes=3, slots=2, grids=(1, 2)), Matcher(EPSILON, 1500)
TERMS = {
    "tkt": TopologyTransfer(SAMPLER, MATCHER, weight=1.0, bank_momentum=0.9),
    "mkt": MorphologyTransfer(SAMPLER, MATCHER, weight=1.0, edge_norm="softmax"),
    "mkt as printed": MorphologyTransfer(SAMPLER, MATCHER, weight=1.0, edge_norm="layer"),
}
each_term = pytest.mark.parametrize("term", TERMS.values(), ids=TERMS)


@functools.cache
def variables_of(term):
    return jax.jit(term.init)(jax.random.key(0), SOURCE, TARGET, *STEP_AND_KEY)


@functools.partial(jax.jit, static_argnums=0)
def losses_and_gradients(term, variables, source, target):
    def total(weights, *pyramids):
        views = [v._replace(pyramid=p) for v, p in zip((source, target), pyramids, strict=True)]
        own = {**variables, "params": weights}
        result, memory = term.apply(own, *views, *STEP_AND_KEY, mutable=MEMORY)
        return sum(result.losses.values()), (result.losses, memory)

    arguments = variables["params"], source.pyramid, target.pyramid
    gradients, (losses, memory) = jax.grad(total, (0, 1, 2), has_aux=True)(*arguments)
    return losses, memory, gradients


def evaluate(term, source=SOURCE, target=TARGET):
    return losses_and_gradients(term, variables_of(term), source, target)


def with_scores(view, scores):
    return view._replace(boxes=view.boxes._replace(scores=np.float32(scores)))


@pytest.mark.parametrize(("name", "problems"), [("tkt", 2), ("mkt", 4)])
def test_the_transport_loss_agrees_with_pot(name, problems):
    seen = []

    def recording_matcher(source, target, *rest):
        seen.extend([*source[:2], *target[:2]])
        return MATCHER(source, target, *rest)

    term = dataclasses.replace(TERMS[name], matcher=recording_matcher)
    result, _ = term.apply(variables_of(TERMS[name]), SOURCE, TARGET, *STEP_AND_KEY, mutable=MEMORY)
    count = seen[1].shape[-1]
    clouds = [
        np.reshape(x, (-1, count, 8) if i % 2 == 0 else (-1, count)) for i, x in enumerate(seen)
    ]
    expected = []
    for x, a, y, b in zip(*map(np.asarray, clouds), strict=True):
        if a.any() and b.any():
            x, y = (p / np.linalg.norm(p, axis=1, keepdims=True) for p in (x[a > 0], y[b > 0]))
            _, value = pot_solution(2 - 2 * x @ y.T, a[a > 0], b[b > 0], EPSILON)
            expected.append(value * b[b > 0].mean())
    assert len(expected) == problems
    assert result.losses["transport"] == pytest.approx(np.mean(expected), rel=1e-4)


@each_term
def test_the_transport_gradient_agrees_with_finite_differences(term):
    variables = variables_of(term)

    @jax.jit
    def loss(distance):
        # The direction is another random pyramid.
        moved = jax.tree.map(lambda x, d: x + distance * d, TARGET.pyramid, view(2, []).pyramid)
        views = SOURCE, TARGET._replace(pyramid=moved)
        return term.apply(variables, *views, *STEP_AND_KEY, mutable=MEMORY)[0].losses["transport"]

    slope, step = jax.grad(loss)(0.0), 2e-3
    assert abs(slope) > 1e-2
    assert slope == pytest.approx(float(loss(step) - loss(-step)) / (2 * step), rel=2e-2)


ONE_CENTRE = SOURCE.boxes._replace(boxes=np.tile(np.float32([20, 20, 40, 40]), (2, 4, 1)))
ALL, NONE = np.ones((2, 4)), np.zeros((2, 4))
AWKWARD = {
    "no confident target box": (SOURCE, with_scores(TARGET, NONE)),
    "every target box confident": (SOURCE, with_scores(TARGET, ALL)),
    "no source box": (with_scores(SOURCE, NONE), TARGET),
    "a class the source never showed": (with_scores(SOURCE, [[1, 0, 1, 1]] * 2), TARGET),
    "identical nodes": (SOURCE, SOURCE),
    "one centre": (SOURCE._replace(boxes=ONE_CENTRE),) * 2,
    "zero features": (SOURCE._replace(pyramid=jax.tree.map(np.zeros_like, SOURCE.pyramid)),) * 2,
}


@each_term
@pytest.mark.parametrize("views", AWKWARD.values(), ids=AWKWARD)
def test_everything_stays_finite(term, views):
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(evaluate(term, *views)))


@each_term
def test_a_target_with_no_box_is_left_alone(term):
    losses, _, (_, _, from_target) = evaluate(term, target=with_scores(TARGET, NONE))
    assert losses["transport"] == 0 and losses["nodes"] > 0
    assert not any(np.any(level) for level in from_target.values())


@each_term
def test_every_weight_is_trained(term):
    _, _, (gradients, _, _) = evaluate(term)
    assert all(jnp.abs(leaf).max() > 1e-6 for leaf in jax.tree.leaves(gradients))


@each_term
def test_the_transport_loss_is_weighted_by_confidence(term):
    halved = with_scores(TARGET, TARGET.boxes.scores / 2)
    full, half = (evaluate(term, target=target)[0]["transport"] for target in (TARGET, halved))
    assert half == pytest.approx(float(full) / 2, rel=1e-4)


@each_term
def test_padded_boxes_change_nothing(term):
    boxes, _, scores = TARGET.boxes
    moved = TARGET.boxes._replace(boxes=np.where(scores[..., None] > 0, boxes, boxes + 9))
    before, after = evaluate(term)[0], evaluate(term, target=TARGET._replace(boxes=moved))[0]
    np.testing.assert_allclose(list(after.values()), list(before.values()), rtol=1e-5)
