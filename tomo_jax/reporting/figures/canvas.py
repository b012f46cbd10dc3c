"""What all figures share."""

import contextlib
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from tomo_jax.data.pixels.finding import OVERLAY_MARKER
from tomo_jax.reporting.overlays import class_colour
from tomo_jax.runtime.files import replacing

# Class names are the user's text, and must not be read as formulas.
_STYLE: Any = {"text.parse_math": False, "font.size": 9, "axes.titlesize": 10}
# As text in an SVG, names are drawn with the reader's fonts, in any script.
_STYLE |= {"svg.fonttype": "none"}


@contextlib.contextmanager
def drawing(path: Path, rows: int, columns: int, panel: tuple[float, float]) -> Iterator[Any]:
    """Yields [rows, columns] axes of the given width and height in inches, then saves them."""
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # One for each Chinese character.
        figure = Figure((columns * panel[0], rows * panel[1] + 0.6), layout="constrained")
        yield figure.subplots(rows, columns, squeeze=False)
        with replacing(path) as partial:
            (path.parent / OVERLAY_MARKER).touch()
            figure.savefig(partial, format=path.suffix[1:], dpi=130)


def colours(labels: Any) -> np.ndarray:
    return np.array([class_colour(int(label)) for label in labels]).reshape(-1, 3) / 255


def add_class_legend(figure: Any, classes: Sequence[str]) -> None:
    marks = [Line2D([], [], color=c, marker="s", ls="") for c in colours(range(len(classes)))]
    legend = figure.legend(marks, [""] * len(classes), loc="outside lower center", ncols=5)
    # Given to `legend`, a name that starts with an underscore would be left out.
    for text, name in zip(legend.get_texts(), classes, strict=True):
        text.set_text(name)
