"""The pictures of `check`."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from tomo_jax.data.loading import Sample
from tomo_jax.data.sizing import to_rgb
from tomo_jax.reporting.figures.canvas import add_class_legend, colours, drawing
from tomo_jax.reporting.figures.detections import show_boxes, show_image

_COLUMNS = 4


def draw_contact_sheet(
    path: Path, samples: Sequence[tuple[str, Sample]], classes: Sequence[str]
) -> None:
    """Each image under its title, with its boxes."""
    with drawing(path, math.ceil(len(samples) / _COLUMNS), _COLUMNS, (3.0, 2.7)) as axes:
        for panel in axes.flat:
            panel.set_axis_off()
        for panel, (title, (image, labels)) in zip(axes.flat, samples, strict=False):
            show_image(panel, to_rgb(image))
            show_boxes(panel, labels.boxes, [classes.index(name) for name in labels.names])
            panel.set_title(title, fontsize=7)
        if classes:
            add_class_legend(axes[0, 0].figure, classes)


def draw_box_sizes(
    path: Path, sides: Mapping[str, Sequence[float]], strides: Sequence[int], title: str
) -> None:
    """The spread of each class's short sides, against the strides."""
    with drawing(path, 1, 1, (7.0, 1.2 + 0.3 * len(sides))) as ((panel,),):
        options = {"orientation": "horizontal", "patch_artist": True, "whis": (0, 100)}
        drawn = panel.boxplot([*sides.values()], medianprops={"color": "black"}, **options)
        for box, colour in zip(drawn["boxes"], colours(range(len(sides))), strict=True):
            box.set_facecolor(colour)
        for stride in strides:
            panel.axvline(stride, color="grey", linestyle=":")
        panel.set(xscale="log", xlabel="short side in pixels; dotted: the strides", title=title)
        panel.set_xticks(ticks := 2 ** np.arange(10), map(str, ticks))
        panel.set_yticks(range(1, len(sides) + 1), sides)
        panel.minorticks_off()
        panel.invert_yaxis()


def draw_grey_levels(path: Path, histograms: Mapping[str, np.ndarray], black_level: int) -> None:
    with drawing(path, 1, 1, (6.0, 2.8)) as ((panel,),):
        for name, counts in histograms.items():
            lit = counts[black_level + 1 :]
            panel.stairs(lit / max(lit.sum(), 1), np.arange(black_level + 1, 257), label=name)
        panel.set(xlabel="grey level", ylabel="share of the lit area")
        panel.legend()
