"""The distribution of grey levels and early features, before and after NE (Fig. 6)."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from tomo_jax.reporting.figures.canvas import drawing

_BINS = 64
_COLOURS = ("black", "magenta", "green")


def draw_histograms(path: Path, layers: Mapping[str, Mapping[str, np.ndarray]]) -> None:
    """A panel for each layer, with the values of up to three named sets of images."""
    with drawing(path, 1, len(layers), (3.6, 2.6)) as axes:
        for panel, (layer, sets) in zip(axes[0], layers.items(), strict=True):
            edges = _edges(np.concatenate([*sets.values()]))
            for (name, values), colour in zip(sets.items(), _COLOURS, strict=False):
                shares = np.histogram(values, edges)[0] / max(values.size, 1)
                panel.stairs(shares, edges, color=colour, label=name)
            panel.set(xlabel=layer)
        axes[0, 0].set(ylabel="share of the lit area")
        axes[0, 0].legend()


def _edges(values: np.ndarray) -> np.ndarray:
    if values.dtype == np.uint8 or not values.size:
        return np.linspace(0, 256, _BINS + 1)  # Each bin has as many grey levels.
    return np.histogram_bin_edges(values, _BINS, tuple(np.quantile(values, [0.001, 0.999])))
