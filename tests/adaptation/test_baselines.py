"""The domain discriminators and the teacher's labels."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from tomo_jax.adaptation.adversarial import DomainAdversary
from tomo_jax.adaptation.pseudo_labels import PseudoLabeller
from tomo_jax.adaptation.term import View
from tomo_jax.models.head import Candidates
from views import STEP_AND_KEY


def test_discriminators_descend_their_loss_and_every_level_ascends_it():
    rng, term = np.random.default_rng(0), DomainAdversary(weight=0.25, depth=1)
    pyramids = [
        {
            s: rng.normal(shift * (np.arange(8) % 2), 1, (2, 32 // s, 32 // s, 8)).astype("f4")
            for s in (8, 16)
        }
        for shift in (0, 3)
    ]
    variables = jax.jit(term.init)(
        jax.random.key(0), *(View(p, None, None) for p in pyramids), *STEP_AND_KEY
    )

    @jax.jit
    @jax.value_and_grad
    def loss(arguments):
        variables, pyramids = arguments
        return term.apply(
            variables, *(View(p, None, None) for p in pyramids), *STEP_AND_KEY
        ).losses["domain"]

    start = loss((variables, pyramids))[0]
    for _ in range(60):
        value, (on_weights, on_features) = loss((variables, pyramids))
        variables = optax.tree.add_scale(variables, -0.1, on_weights)
    assert start == pytest.approx(np.log(2), abs=0.05) and value < start / 2

    value, (_, on_features) = loss((variables, pyramids))
    for domain, stride in ((0, 8), (1, 8), (0, 16), (1, 16)):
        gradient = on_features[domain][stride]
        moved = [dict(pyramid) for pyramid in pyramids]
        moved[domain][stride] = moved[domain][stride] - 0.02 * gradient / np.linalg.norm(gradient)
        slope = (loss((variables, moved))[0] - value) / 0.02
        assert np.linalg.norm(gradient) == pytest.approx(0.25 * float(slope), rel=0.1)


def test_a_class_is_complete_only_with_all_of_its_usual_boxes():
    boxes = jnp.array([[0.0, 0, 10, 10], [50, 50, 60, 60]]).reshape(1, 2, 1, 4)
    scores = jnp.array([[[0.9, 0.9, 0.9, 0.4], [0.8, 0.8, 0.3, 0.01]]])
    truth = PseudoLabeller((1, 2, 2, 1), 0.5, 0, 0).as_truth(Candidates(boxes, scores))
    assert truth.labels[truth.valid].tolist() == [0, 1, 1, 2]
    assert truth.complete.tolist() == [[True, True, False, False]]
