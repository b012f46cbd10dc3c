import numpy as np
import pytest
import scipy.stats
from hypothesis import given
from hypothesis import strategies as st

from scans import random_boxes
from tomo_jax.data.records import Labels
from tomo_jax.evaluation.bootstrap import paired_interval, resampled
from tomo_jax.evaluation.detections import Detections
from tomo_jax.evaluation.matches import match
from tomo_jax.evaluation.precision import average_precision

CLASSES = ("a", "b")


def patients(seed, count, error):
    """Each patient's three images, found the worse the harder the patient is."""
    truth_rng, rng = np.random.default_rng(0), np.random.default_rng(seed)

    def image(difficulty):
        boxes, names = random_boxes(truth_rng, 2, 50, (20, 40)), tuple(truth_rng.choice(CLASSES, 2))
        found = boxes + rng.normal(0, error * difficulty, (2, 1))
        return Labels(boxes, names), Detections(found, rng.random(2), names)

    return [[image(difficulty) for _ in range(3)] for difficulty in truth_rng.uniform(0, 2, count)]


def matches_of(people):
    return match([(*image, id_) for id_, images in enumerate(people) for image in images], CLASSES)


def score_of(people, chosen, metric="ap50"):
    return average_precision(matches_of([people[i] for i in chosen]), CLASSES)[metric]


@pytest.mark.parametrize("metric", ["ap50", "ap"])
@given(st.integers(0, 2**32 - 1), st.lists(st.integers(0, 4), min_size=1, max_size=6))
def test_a_resample_scores_as_the_repeated_patients_would(metric, seed, chosen):
    people = patients(seed, 5, error=6)
    (ours,) = resampled(matches_of(people), np.bincount(chosen, minlength=5)[None], metric)
    assert ours == pytest.approx(score_of(people, chosen, metric))


def test_the_interval_agrees_with_scipys_bootstrap_over_patients():
    better, worse = patients(1, 12, error=3), patients(2, 12, error=6)
    expected = scipy.stats.bootstrap(
        (np.arange(12),),
        lambda chosen: score_of(better, chosen) - score_of(worse, chosen),
        n_resamples=400,
        method="percentile",
        vectorized=False,
        rng=np.random.default_rng(0),
    ).confidence_interval
    ours = paired_interval([matches_of(better)], [matches_of(worse)], "ap50")
    np.testing.assert_allclose(ours, expected, atol=0.12 * (expected.high - expected.low))


def test_the_draws_are_paired_and_one_patient_gives_no_interval():
    run = matches_of(patients(0, 6, error=6))
    assert paired_interval([run, run], [run], "ap") == [0, 0]
    alone = matches_of(patients(0, 1, error=6))
    assert paired_interval([alone], [alone], "ap50") is None
