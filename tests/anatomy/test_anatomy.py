"""Rates, layout, consensus, pseudo-labels, the verdict and the review."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tomo_jax.anatomy.consensus import Consensus, consensus
from tomo_jax.anatomy.counts import occurrence_rates
from tomo_jax.anatomy.guesses import sure_guesses
from tomo_jax.anatomy.layout import Layout
from tomo_jax.anatomy.review import review
from tomo_jax.anatomy.verdict import Verdict, signs_of
from tomo_jax.data.records import Labels
from tomo_jax.evaluation.detections import Detections

CLASSES = ("a", "b", "c")
CENTRES, SIDES = np.array([0, 30, 20 + 25j]), np.array([30, 10, 16])
A, B = [0, 0, 10, 10], [50, 50, 60, 60]


def body(rng, turn=1.0, mirror=False):
    centres = CENTRES + rng.normal(0, 1, 3) + 1j * rng.normal(0, 1, 3)
    centres = turn * (centres.conj() if mirror else centres) + 300 + 300j
    points, halves = np.stack([centres.real, centres.imag], 1), abs(turn) * SIDES[:, None] / 2
    return np.hstack([points - halves, points + halves])


def layout_of_bodies(count=40):
    rng = np.random.default_rng(0)
    return Layout.of([Labels(body(rng), CLASSES) for _ in range(count)], CLASSES)


LAYOUT = layout_of_bodies()


def detections(*rows):
    names, boxes, scores = zip(*rows, strict=True) if rows else ((), (), ())
    return Detections(np.float32(boxes).reshape(-1, 4), np.float32(scores), names)


def test_rates_count_each_further_box_of_a_class():
    images = [("rib", "rib", "spine"), ("rib",), ("rib", "rib"), ()]
    assert occurrence_rates(images, ("rib", "spine", "none")) == [[0.75, 0.5], [0.25], []]


@given(st.floats(0, 6.3), st.floats(0.3, 3), st.booleans(), st.integers(0, 2))
def test_only_a_moved_box_is_misplaced_in_any_pose(angle, zoom, mirror, moved):
    boxes = body(np.random.default_rng(1), zoom * np.exp(1j * angle), mirror)
    assert not LAYOUT.misplaced(boxes, [0, 1, 2]).any()
    boxes[moved] += 150 * zoom
    assert np.flatnonzero(LAYOUT.misplaced(boxes, [0, 1, 2])).tolist() == [moved]


def test_a_layout_from_few_images_or_of_one_box_judges_nothing():
    assert not layout_of_bodies(4).misplaced(np.float32([A, B, [0, 0, 900, 900]]), [0, 1, 2]).any()
    assert LAYOUT.misplaced(np.float32([A]), [0]).tolist() == [False]
    assert LAYOUT.misplaced(np.zeros((0, 4)), []).tolist() == []


def test_views_that_agree_outweigh_one_that_is_sure():
    views = [detections(("a", [0, 0, 10, 10 + i], 0.6)) for i in (-1, 0, 1)]
    found = consensus([*views, detections(("a", B, 0.99))], ("a", "b", "c"), (1, 1, 0))
    np.testing.assert_allclose(found.boxes[0], A, atol=1e-5)
    np.testing.assert_allclose(found.scores, [0.45, 0], atol=1e-6)
    np.testing.assert_allclose(found.agreement, [(0.9 + 1 + 1 / 1.1) / 4, 0], atol=1e-6)


def test_a_pair_takes_two_structures_and_not_one_twice():
    near_a = [0, 0, 10, 19]
    views = [
        detections(("a", A, 0.9), ("a", near_a, 0.8), ("a", B, 0.5)),
        detections(("a", B, 0.7), ("a", A, 0.6)),
    ]
    found = consensus(views, ("a",), (2,))
    np.testing.assert_allclose(found.boxes, [A, B], atol=1e-5)
    np.testing.assert_allclose(found.scores, [0.75, 0.6])


def agreed(scores):
    scores = np.asarray(scores, float)
    rng = np.random.default_rng(2)
    boxes = np.array([body(rng)[: scores.shape[1]] for _ in scores])
    return Consensus(boxes, scores, np.ones_like(scores))


def test_the_surest_share_of_a_rate_is_present_and_the_middle_is_unknown():
    guesses = sure_guesses(agreed(np.linspace(1, 0, 20)[:, None]), [[0.5]], share=0.4)
    assert [len(guess.boxes) for guess in guesses] == [1] * 4 + [0] * 16
    assert [guess.complete[0] for guess in guesses] == [True] * 4 + [False] * 12 + [True] * 4


def test_a_rate_makes_no_box_and_hides_none():
    unsure = sure_guesses(agreed(np.full((20, 1), 0.01)), [[1.0]], share=1.0)
    assert not any(guess.boxes or guess.complete[0] for guess in unsure)
    everywhere = sure_guesses(agreed(np.linspace(0.9, 0.8, 20)[:, None]), [[0.1]], share=1.0)
    assert all(guess.complete[0] == bool(guess.boxes) for guess in everywhere)


def test_a_half_found_pair_and_a_class_that_the_source_lacks_stay_open():
    guesses = sure_guesses(agreed([[0.9, 0.1]] * 4), [[1.0, 1.0], []], share=1.0)
    assert guesses[0].class_ids == [0] and guesses[0].complete == [False, False]


def signs(present, absent=0.05, images=40):
    scores = np.where(np.arange(images)[:, None] < images * np.array([1, 1, 0.5]), present, absent)
    return signs_of(agreed(scores), [[1.0], [1.0], [0.5]], LAYOUT)


@pytest.mark.parametrize(
    ("source", "target", "grade"),
    [
        (0.8, 0.75, "steady"),
        (0.8, 0.5, "weaker"),
        (0.8, 0.2, "collapsed"),
        (0.08, 0.08, "untrained"),
    ],
)
def test_grades(source, target, grade):
    verdict = Verdict(signs(source), signs(target))
    assert verdict.grade == grade and verdict.failed == ("Do not use it" in verdict.text)
    assert "rough" not in verdict.text
    assert "only 10 target" in Verdict(signs(source), signs(target, images=10)).text


def test_the_index_falls_with_false_boxes_a_wrong_layout_and_disagreement():
    rates, found = [[1.0]] * 3, agreed(np.full((40, 3), 0.8))
    assert signs(0.8, absent=0.7).index < signs(0.8).index
    assert signs_of(found, rates, LAYOUT).index == pytest.approx(0.8, abs=0.02)
    swapped = signs_of(found._replace(boxes=found.boxes[:, [1, 2, 0]]), rates, LAYOUT)
    assert swapped.plausible < 0.1 and swapped.index < 0.1
    unsteady = signs_of(found._replace(agreement=found.agreement / 2), rates, LAYOUT)
    assert unsteady.index == pytest.approx(0.2, abs=0.01)


def test_a_review_names_what_is_doubtful():
    a, b, c = body(np.random.default_rng(3))
    rates = {"a": [1.0], "b": [1.0], "c": [1.0]}

    def reviewed(*rows, missing=(), known=(rates, LAYOUT)):
        return review(detections(*rows), dict.fromkeys(CLASSES, 0.5), missing, *known)

    sure = ("a", a, 0.9), ("b", b, 0.9)
    assert reviewed(*sure, ("c", c, 0.9)) == (0, ())
    assert reviewed(*sure, missing=("c",)) == (1, ("c missing",))
    assert reviewed(*sure, ("c", c, 0.5)) == (0.5, ("c near its threshold",))
    assert reviewed(*sure, ("c", c + 200, 0.9)) == (1, ("c out of place",))
    assert reviewed(*sure, ("c", c, 0.9), ("c", c + 1, 0.9)) == (1, ("c too often",))
    assert reviewed(("c", c, 0.9), ("c", c + 200, 0.9), known=({}, None)) == (0, ())
