"""Plots what a run logged of MKT's transport.

python examples/plot_run.py runs/new_loss new_loss.png
"""

import sys
from pathlib import Path

from matplotlib.figure import Figure
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

NAMES = ("target/pseudo_labels", "mkt/transport", "mkt/plan_entropy", "mkt/marginal_error")


def main(workdir: Path, picture: Path) -> None:
    log = EventAccumulator(str(workdir / "tensorboard")).Reload()
    figure = Figure((10, 2.6), layout="constrained")
    for axes, name in zip(figure.subplots(1, len(NAMES)), NAMES, strict=True):
        events = log.Scalars(name)
        axes.plot([event.step for event in events], [event.value for event in events], ".-")
        axes.set(title=name, xlabel="step")
    figure.savefig(picture, dpi=90)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
