"""The geometry of a report's line charts, which its template draws as SVG."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.ticker import MaxNLocator

from tomo_jax.data.records import evenly_spaced
from tomo_jax.evaluation.matches import Matches
from tomo_jax.evaluation.precision import precision_envelope
from tomo_jax.reporting.overlays import class_colour

_MOST_POINTS = 200
_OF_TRANSPORT = {
    "marginal_error": "Marginal error (lower is better)",
    "iterations": "Solver iterations",
    "plan_entropy": "Entropy of the plan",
    "diagonal_mass": "Mass on the plan's diagonal",
}

Points = Sequence[tuple[float, float]]


class Line(NamedTuple):
    name: str
    colour: str
    points: str
    """In percent of the plot's width and height, from its top left."""


class Chart(NamedTuple):
    title: str
    x_label: str
    x_ticks: list[tuple[float, str]]
    y_ticks: list[tuple[float, str]]
    lines: list[Line]


def css_colour(index: int, shade: float = 1.0) -> str:
    return "#" + bytes(round(shade * part) for part in class_colour(index)).hex()


def line_chart(title: str, x_label: str, series: Mapping[str, Points], top: float = 0) -> Chart:
    """Both axes show zero, and reach at least `top`. An empty series keeps its colour unused."""
    every = np.array([(0, 0), (top, top), *(point for line in series.values() for point in line)])
    xs, ys = (MaxNLocator(5, steps=[1, 2, 5]).tick_values(v.min(), v.max() or 1) for v in every.T)

    def place(values: Sequence[float] | np.ndarray, ticks: Sequence[float]) -> np.ndarray:
        return np.round(100 * (np.array(values) - ticks[0]) / (ticks[-1] - ticks[0]), 1)

    def path(points: Points) -> str:
        x, y = zip(*points[:1], *evenly_spaced(points, _MOST_POINTS), *points[-1:], strict=True)
        return " ".join(map("{},{}".format, place(x, xs), (100 - place(y, ys)).round(1)))

    ticks = ([*zip(place(t, t), (f"{value:g}" for value in t), strict=True)] for t in (xs, ys))
    numbered = enumerate(series.items())
    lines = [Line(name, css_colour(i, 0.75), path(line)) for i, (name, line) in numbered if line]
    return Chart(title, x_label, next(ticks), next(ticks), lines)


def precision_curve(hits: np.ndarray, true_count: int) -> Points:
    """Recall and precision in percent at IoU 0.5, from some rows of `Matches.hits`."""
    found = hits[:, 0].cumsum()
    if not found.any():
        return []
    precision = 100 * precision_envelope(found, np.arange(1, len(found) + 1))[hits[:, 0]]
    recall = 100 * found[hits[:, 0]] / true_count
    return [(0, precision[0]), *zip(recall, precision, strict=True), (recall[-1], 0)]


def precision_chart(title: str, curves: Mapping[str, Points]) -> Chart:
    return line_chart(f"{title}: boxes that are right, %", "structures found, %", curves, top=100)


def class_curves(matches: Matches, classes: Sequence[str]) -> dict[str, Points]:
    return {
        name: precision_curve(matches.hits[matches.labels == k], matches.true_counts[:, k].sum())
        for k, name in enumerate(classes)
    }


def training_charts(scalars: Mapping[str, Points]) -> Iterator[Chart]:
    """From the logged scalars, by their names."""
    panels = {
        "Loss": {n: p for n, p in scalars.items() if n == "loss" or n.startswith("detect/")},
        "Confident boxes in a target image": {
            "boxes": scalars.get("target/pseudo_labels", ()),
        },
        "AP50 on validation images": {n: p for n, p in scalars.items() if n.startswith("val/")},
    }
    for name, title in _OF_TRANSPORT.items():
        panels[title] = {n.split("/")[0]: p for n, p in scalars.items() if n.endswith(f"/{name}")}
    for title, series in panels.items():
        if any(series.values()):
            yield line_chart(title, "training step", series)
