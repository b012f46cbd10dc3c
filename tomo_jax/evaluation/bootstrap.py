"""How much a difference in AP50 owes to the patients who happen to be in the split."""

from collections.abc import Sequence

import numpy as np

from tomo_jax.evaluation.matches import Matches
from tomo_jax.evaluation.precision import precision_envelope

RESAMPLES = 1000
_AT_ONCE = 50


def paired_interval(runs: Sequence[Matches], baselines: Sequence[Matches]) -> list[float] | None:
    """The 95% interval of mean AP50 less the baselines', both on the same draws of patients.

    Seeds are averaged and not resampled. None if there is only one patient.
    """
    patients = int(runs[0].groups.max()) + 1
    if patients < 2:
        return None
    draws = np.random.default_rng(0).multinomial(patients, [1 / patients] * patients, RESAMPLES)
    ours, theirs = ([resampled_ap50(m, draws) for m in side] for side in (runs, baselines))
    gains = np.mean(ours, axis=0) - np.mean(theirs, axis=0)
    return np.nanpercentile(gains, [2.5, 97.5]).tolist()


def resampled_ap50(matches: Matches, draws: np.ndarray) -> np.ndarray:
    """AP50 for each row of `draws`, which says how often each patient counts. NaN with no box."""
    return np.concatenate(
        [_ap50(matches, draws[i : i + _AT_ONCE].T) for i in range(0, len(draws), _AT_ONCE)]
    )


def _ap50(matches: Matches, copies: np.ndarray) -> np.ndarray:
    true_counts = matches.true_counts.T @ copies[matches.groups]
    areas = np.zeros(true_counts.shape)
    for label in range(len(areas)):
        own = matches.labels == label
        weights, hits = copies[matches.groups[matches.images[own]]], matches.hits[own, 0]
        envelope = precision_envelope(weights[hits].cumsum(0), weights.cumsum(0)[hits])
        areas[label] = (envelope * weights[hits]).sum(0)
    scored = (true_counts > 0).sum(0)
    return 100 * (areas / np.maximum(true_counts, 1)).sum(0) / np.where(scored, scored, np.nan)
