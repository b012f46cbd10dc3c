"""Detections beside the ground truth (Fig. 5 of ToMo-UDA)."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from matplotlib.patches import Rectangle

from tomo_jax.reporting.figures.canvas import add_class_legend, colours, drawing


class Examples(NamedTuple):
    images: np.ndarray
    """uint8 [n, height, width, 3]."""
    found: np.ndarray
    """[boxes, 6]: the image, the class and the xyxy corners of each confident detection."""
    truth: np.ndarray
    """Likewise; it has no row if the images have no labels."""


def draw_detections(path: Path, methods: Mapping[str, Examples], classes: Sequence[str]) -> None:
    """A row for each image, and a column for each method. All methods saw the same images."""
    images, _, truth = next(iter(methods.values()))
    columns = [(name, examples.images, examples.found) for name, examples in methods.items()]
    columns += [("ground truth", images, truth)] if len(truth) else []
    panel = 3.0, 3.0 * images.shape[1] / images.shape[2]
    with drawing(path, len(images), len(columns), panel) as axes:
        for column, (title, canvases, boxes) in enumerate(columns):
            axes[0, column].set_title(title)
            for row, image in enumerate(canvases):
                show_image(axes[row, column], image)
                own = boxes[boxes[:, 0] == row]
                show_boxes(axes[row, column], own[:, 2:], own[:, 1])
        add_class_legend(axes[0, 0].figure, classes)


def show_image(axes: Any, image: np.ndarray) -> None:
    """In the coordinates of boxes, where a pixel's corner is at its index."""
    axes.imshow(image, extent=(0, image.shape[1], image.shape[0], 0))
    axes.set_axis_off()


def show_boxes(axes: Any, boxes: np.ndarray, labels: Any) -> None:
    for box, colour in zip(boxes, colours(labels), strict=True):
        axes.add_patch(Rectangle(box[:2], *(box[2:] - box[:2]), fill=False, color=colour))
