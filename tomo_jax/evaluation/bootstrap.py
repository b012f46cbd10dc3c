"""How much a difference in AP owes to the patients who happen to be in the split."""

from collections.abc import Sequence

import numpy as np

from tomo_jax.evaluation.matches import Matches
from tomo_jax.evaluation.precision import COCO_RECALLS, precision_envelope

RESAMPLES = 1000
_AT_ONCE = 50


def paired_interval(
    runs: Sequence[Matches], baselines: Sequence[Matches], metric: str
) -> list[float] | None:
    """The 95% interval of mean `ap50` or `ap` less the baselines', on the same draws of patients.

    Seeds are averaged and not resampled. None if there is only one patient.
    """
    patients = int(runs[0].groups.max()) + 1
    if patients < 2:
        return None
    draws = np.random.default_rng(0).multinomial(patients, [1 / patients] * patients, RESAMPLES)
    ours, theirs = ([resampled(m, draws, metric) for m in side] for side in (runs, baselines))
    gains = np.mean(ours, axis=0) - np.mean(theirs, axis=0)
    return np.nanpercentile(gains, [2.5, 97.5]).tolist()


def resampled(matches: Matches, draws: np.ndarray, metric: str) -> np.ndarray:
    """A score for each row of `draws`, which says how often each patient counts. NaN if no box."""
    parts = (draws[i : i + _AT_ONCE].T for i in range(0, len(draws), _AT_ONCE))
    return np.concatenate([_score(matches, copies, metric) for copies in parts])


def _score(matches: Matches, copies: np.ndarray, metric: str) -> np.ndarray:
    true_counts = matches.true_counts.T @ copies[matches.groups]
    thresholds = {"ap50": matches.hits[:, :1], "ap": matches.hits}[metric]
    areas = np.zeros(true_counts.shape)
    for label, true_count in enumerate(np.maximum(true_counts, 1)):
        own = matches.labels == label
        weights = copies[matches.groups[matches.images[own]]]
        detections = weights.cumsum(0)
        for hits in thresholds[own].T:
            found = weights[hits].cumsum(0)
            recall = found / true_count
            if metric == "ap":
                recall = np.searchsorted(COCO_RECALLS, recall, "right") / len(COCO_RECALLS)
            envelope = precision_envelope(found, detections[hits])
            areas[label] += (envelope * np.diff(recall, axis=0, prepend=0)).sum(0)
    scored = (true_counts > 0).sum(0) * thresholds.shape[1]
    return 100 * areas.sum(0) / np.where(scored, scored, np.nan)
