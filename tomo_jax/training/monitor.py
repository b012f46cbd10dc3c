"""Shows a run's progress, in the terminal and for TensorBoard."""

import logging
from collections.abc import Mapping, Sequence
from pathlib import Path

import jax
import numpy as np
from tqdm import tqdm

from tomo_jax.progress import refresh_seconds
from tomo_jax.runtime.event_log import EventLog
from tomo_jax.training.convergence import notes_by_term
from tomo_jax.training.step import Scalars

_SHOWN = {
    "loss": "loss",
    **{term: f"{term}/transport" for term in ("tkt", "mkt", "gm")},
    "sm": "sm/angles",
    "domain": "adversarial/domain",
    "teacher": "teacher/class",
    "self": "self_training/class",
    "pseudo": "target/pseudo_labels",
}
log = logging.getLogger(__name__)


class Monitor:
    def __init__(self, folder: Path, start: int, steps: int, burn_in_steps: int) -> None:
        self._events = EventLog(folder, first_step=start + 1)
        self._bar = tqdm(
            desc="Training", initial=start, total=steps, unit="step", mininterval=refresh_seconds()
        )
        self._burn_in_steps = burn_in_steps
        self._warned = False
        self._unconverged: set[str] = set()

    def advance(self) -> None:
        self._bar.update()

    def report(self, step: int, window: Sequence[Scalars]) -> dict[str, float]:
        """Logs and returns the means of the latest steps' scalars, leaving out skipped steps."""
        taken = [row for row in jax.device_get(window) if not row["train/skipped_in_a_row"]]
        if skipped := len(window) - len(taken):
            log.warning("Skipped %d steps before step %d: the loss was not finite.", skipped, step)
        if not taken:
            return {}
        means = {name: float(np.mean([row[name] for row in taken])) for name in taken[0]}
        del means["train/skipped_in_a_row"]
        self.write(step, means | {"train/skipped": skipped})
        self._bar.set_postfix(_headline(means), refresh=False)
        adapting = step - len(window) >= self._burn_in_steps
        if adapting and means.get("target/pseudo_labels") == 0 and not self._warned:
            self._warned = True
            log.warning(
                "Step %d: no pseudo-labels. No target box scores above adapt.threshold, so the "
                "losses that need target boxes are not adapting.",
                step,
            )
        for term, note in notes_by_term(means).items():
            if term not in self._unconverged:
                self._unconverged.add(term)
                log.warning("Step %d: %s", step, note)
        return means

    def write(self, step: int, scalars: Mapping[str, float]) -> None:
        self._events.write(step, scalars)

    def close(self) -> None:
        self._bar.close()
        self._events.close()


def _headline(means: Mapping[str, float]) -> dict[str, str]:
    return {title: f"{means[name]:.3g}" for title, name in _SHOWN.items() if name in means}
