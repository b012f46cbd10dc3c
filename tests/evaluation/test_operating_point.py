import numpy as np
import pytest
from sklearn.metrics import f1_score

from tomo_jax.evaluation.matches import Matches
from tomo_jax.evaluation.operating_point import best_thresholds, tally


@pytest.mark.parametrize("seed", range(5))
def test_no_threshold_has_a_better_f1(seed):
    rng = np.random.default_rng(seed)
    scores = np.sort(rng.integers(1, 20, 60) / 20)[::-1]
    hits, zeros = rng.random(60) < scores, np.zeros(60, int)
    matches = Matches(np.array([[hits.sum() + 4]]), zeros[:1], zeros, zeros, hits[:, None])

    def f1(threshold):
        return f1_score([*hits, *[True] * 4], [*(scores >= threshold), *[False] * 4])

    (best,) = best_thresholds(matches, scores)
    assert f1(best) == pytest.approx(max(map(f1, np.unique(scores))))
    found, missed, false = (part.item() for part in tally(matches, scores, [best]))
    assert 2 * found / (2 * found + missed + false) == pytest.approx(f1(best))
    assert best_thresholds(matches._replace(hits=np.zeros((60, 1), bool)), scores) is None


def test_a_class_that_scores_low_gets_its_own_threshold_unless_it_is_rare():
    labels = np.repeat([0, 2, 0, 1, 1], [40, 2, 60, 10, 5])
    scores = np.repeat([0.9, 0.8, 0.5, 0.3, 0.28], [40, 2, 60, 10, 5])
    hits = np.isin(scores, (0.9, 0.8, 0.3))[:, None]
    matches = Matches(np.array([[40, 10, 2]]), np.zeros(1, int), 0 * labels, labels, hits)
    assert best_thresholds(matches, scores) == pytest.approx([0.81, 0.29, 0.72])
