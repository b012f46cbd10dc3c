"""From the runs of one direction to their means, spreads and intervals."""

import statistics
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from tomo_jax.evaluation.bootstrap import paired_interval
from tomo_jax.evaluation.matches import Matches
from tomo_jax.evaluation.precision import METRICS
from tomo_jax.experiments.studies import BASELINE, ORACLE

INTERVALS = {"ap50": "interval", "ap": "ap_interval"}
"""The scores whose gains are reported, and the keys of their intervals."""
_LEAST_GAP = 1.0
"""Below this many points there is no gap to close, and a share of it is noise."""


class Outcome(NamedTuple):
    """One run's scores on the chosen split."""

    target: dict[str, Any]
    source: dict[str, Any] | None
    matches: Matches


def summarise(variants: Mapping[str, Sequence[Outcome]]) -> dict[str, Any]:
    """`variants` holds each variant's outcomes by seed. All share their images and classes."""
    baseline = BASELINE if BASELINE in variants else next(iter(variants))
    rows = {name: _scores(outcomes) for name, outcomes in variants.items()}
    for name, row in rows.items():
        row["gap_closed"] = {metric: _gap_closed(rows, name, metric) for metric in METRICS}
        row["gain"] = None
        if name != baseline:
            runs, baselines = ([o.matches for o in variants[n]] for n in (name, baseline))
            row["gain"] = {}
            for metric, interval in INTERVALS.items():
                row["gain"][metric] = row[metric]["mean"] - rows[baseline][metric]["mean"]
                row["gain"][interval] = paired_interval(runs, baselines, metric)
    groups = variants[baseline][0].matches.groups
    counts = {"images": len(groups), "groups": int(groups.max()) + 1}
    return {**counts, "baseline": baseline, "methods": rows}


def _scores(outcomes: Sequence[Outcome]) -> dict[str, Any]:
    def over_seeds(scores: Sequence[dict[str, Any]]) -> dict[str, Any]:
        return {metric: _spread([entry[metric] for entry in scores]) for metric in METRICS}

    targets = [outcome.target for outcome in outcomes]
    classes = targets[0]["per_class"]
    return over_seeds(targets) | {
        "source_ap50": _spread([o.source["ap50"] if o.source else None for o in outcomes]),
        "per_class": {c: over_seeds([entry["per_class"][c] for entry in targets]) for c in classes},
    }


def _spread(values: Sequence[Any]) -> dict[str, Any] | None:
    if None in values:
        return None
    deviation = statistics.stdev(values) if len(values) > 1 else None
    return {"mean": statistics.fmean(values), "std": deviation, "values": list(values)}


def _gap_closed(rows: Mapping[str, Any], name: str, metric: str) -> float | None:
    """In percent."""
    if name in (BASELINE, ORACLE) or BASELINE not in rows or ORACLE not in rows:
        return None
    low, ours, high = (rows[row][metric]["mean"] for row in (BASELINE, name, ORACLE))
    return 100 * (ours - low) / (high - low) if high - low >= _LEAST_GAP else None
