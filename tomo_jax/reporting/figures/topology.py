"""Two images' graphs of structures, and the transport plan between them."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from matplotlib.collections import LineCollection

from tomo_jax.reporting.figures.canvas import colours, drawing
from tomo_jax.reporting.figures.detections import show_image


class ImageGraph(NamedTuple):
    image: np.ndarray
    boxes: np.ndarray
    labels: np.ndarray
    edges: np.ndarray
    """[classes, classes]."""


def draw_topology(
    path: Path,
    term: str,
    pair: Sequence[ImageGraph],
    plan: np.ndarray,
    classes: Sequence[str],
    with_pixels: bool,
) -> None:
    """A node for each box of the source and the target. Heavier edges are drawn wider."""
    with drawing(path, 1, 3, (4.0, 3.4)) as axes:
        titles = "source, with its labels", "target, with its pseudo-labels"
        for panel, title, (image, boxes, labels, edges) in zip(axes[0], titles, pair, strict=False):
            if with_pixels:
                show_image(panel, image)
            else:
                limits = {"xlim": (0, image.shape[1]), "ylim": (image.shape[0], 0)}
                panel.set(facecolor="#20262e", aspect="equal", xticks=[], yticks=[], **limits)
            centres = (boxes[:, :2] + boxes[:, 2:]) / 2
            first, second = np.nonzero(labels[:, None] < labels[None])
            weights = (edges + edges.T)[labels[first], labels[second]]
            widths = 0.3 + 3 * weights / weights.max(initial=1e-9)
            ends = np.stack([centres[first], centres[second]], axis=1)
            panel.add_collection(LineCollection(list(ends), linewidths=widths, colors="white"))
            panel.scatter(*centres.T, 70, colours(labels), edgecolors="black", zorder=3)
            for centre, label, colour in zip(centres, labels, colours(labels), strict=True):
                backing = {"color": "black", "alpha": 0.7, "pad": 1}
                # Above and below in turn, for structures that share a centre.
                offset = {"xytext": (6, -12 if label % 2 else 6), "textcoords": "offset points"}
                panel.annotate(classes[label], centre, color=colour, bbox=backing, **offset)
            panel.set_title(title)

        panel = axes[0, 2]
        shown = panel.pcolormesh(
            *[range(len(plan))] * 2, plan, cmap="Blues", vmin=0, vmax=plan.max() or 1
        )
        panel.invert_yaxis()
        panel.figure.colorbar(shown, label="mass", shrink=0.8).solids.set_rasterized(False)
        panel.set_xticks(range(len(classes)), classes, rotation=90)
        panel.set_yticks(range(len(classes)), classes)
        empty = "" if plan.any() else ": no structure in both"
        panel.set(title=f"{term.upper()}'s plan{empty}", xlabel="target", ylabel="source")
