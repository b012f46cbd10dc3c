"""The training loop: feeds the step, logs, saves, and stops when asked to."""

import contextlib
import dataclasses
import signal
import statistics
import threading
import time
from collections.abc import Callable, Generator, Iterable, Iterator
from pathlib import Path
from typing import Any

import jax

from tomo_jax.data.pipeline import Batch
from tomo_jax.errors import Interrupted, UserError
from tomo_jax.runtime import cluster
from tomo_jax.training.monitor import Monitor
from tomo_jax.training.state import TrainState
from tomo_jax.training.step import Scalars, Step

Feed = Callable[[Callable[[], TrainState]], Generator[Batch, None, None]]
"""Gives the batches, and may ask for the latest state between two of them."""
_TRACED_STEPS = range(3, 8)


@dataclasses.dataclass(frozen=True)
class Loop:
    step: Step
    save: Callable[[int, TrainState, dict[str, Any]], None]
    monitor: Monitor | None
    """None on all hosts but the first."""
    validate: Callable[[TrainState], dict[str, float]]
    any_host: Callable[[bool], bool]
    """Makes all hosts stop at one step, whichever got the signal."""
    log_every: int
    checkpoint_every: int
    validate_every: int | None
    max_skipped: int
    trace_folder: Path | None

    def run(self, state: TrainState, feed: Feed, stop: int) -> tuple[TrainState, dict[str, Any]]:
        """Trains up to step `stop`. Returns the state and the notes of its checkpoint."""
        window: list[Scalars] = []
        seconds: list[float] = []
        notes: dict[str, Any] = {}
        previous, clock = None, time.perf_counter()
        with (
            _stop_requests() as stop_requested,
            contextlib.ExitStack() as tracing,
            contextlib.ExitStack() as closing,
        ):
            batches = feed(lambda: state)
            closing.callback(batches.close)
            for done, (batch, waited) in enumerate(_with_waits(batches), int(state.step) + 1):
                if self.trace_folder and len(seconds) == _TRACED_STEPS.start:
                    tracing.enter_context(jax.profiler.trace(self.trace_folder))
                elif len(seconds) == _TRACED_STEPS.stop:
                    jax.block_until_ready(state)
                    tracing.close()
                state, scalars = self.step(state, batch)
                window.append(scalars | {"train/input_seconds": waited})
                # Waiting for the step before this one keeps the devices busy and the host near.
                self._require_progress(previous or scalars)
                previous, now = scalars, time.perf_counter()
                seconds.append(now - clock)
                clock = now
                if self.monitor:
                    self.monitor.advance()

                last = self.any_host(stop_requested.is_set()) or done == stop
                if done % self.log_every == 0 or last:
                    self._require_progress(scalars)
                    notes["scalars"] = self.monitor.report(done, window) if self.monitor else {}
                    window = []
                if self.validate_every and done % self.validate_every == 0:
                    scores = self.validate(state)
                    if self.monitor:
                        self.monitor.write(done, scores)
                if done % self.checkpoint_every == 0 or last:
                    # The first step is waited for and the second only dispatched.
                    notes["step_seconds"] = statistics.median(seconds[2:] or seconds[-1:])
                    self.save(done, state, notes)
                if last:
                    break
            # A signal during the last step must still stop a comparison from going on.
            if any(cluster.gathered(stop_requested.is_set())):
                raise Interrupted(f"Stopped at step {done}. The same command resumes from there.")
        return state, notes

    def _require_progress(self, scalars: Scalars) -> None:
        if jax.device_get(scalars["train/skipped_in_a_row"]) >= self.max_skipped:
            raise UserError(
                f"The loss was not finite for {self.max_skipped} steps in a row. In another "
                "--workdir, try a lower train.learning_rate, or train.precision=float32."
            )


def _with_waits(batches: Iterable[Batch]) -> Iterator[tuple[Batch, float]]:
    """Each batch, and the seconds that it was waited for."""
    asked = time.perf_counter()
    for batch in batches:
        yield batch, time.perf_counter() - asked
        asked = time.perf_counter()


@contextlib.contextmanager
def _stop_requests() -> Iterator[threading.Event]:
    """Turns the first SIGTERM or Ctrl-C into an event. A second one acts as usual."""
    requested = threading.Event()
    in_main_thread = threading.current_thread() is threading.main_thread()
    usual = {s: signal.getsignal(s) for s in (signal.SIGTERM, signal.SIGINT) if in_main_thread}

    def restore() -> None:
        for number, handler in usual.items():
            signal.signal(number, handler)

    def request(*_: Any) -> None:
        requested.set()
        restore()

    for number in usual:
        signal.signal(number, request)
    try:
        yield requested
    finally:
        restore()
