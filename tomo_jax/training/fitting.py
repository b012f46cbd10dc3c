"""From a checked run to a trained state: claiming the folder, starting or resuming, looping."""

import contextlib
import dataclasses
import logging
from collections.abc import Callable, Generator, Iterator
from typing import Any

from ml_collections import ConfigDict

from tomo_jax.data.pipeline import Batch, Guess, Pipeline
from tomo_jax.errors import UserError
from tomo_jax.runtime import cluster
from tomo_jax.runtime.checkpoints import Checkpoints
from tomo_jax.runtime.devices import Devices
from tomo_jax.runtime.run_folder import RunFolder
from tomo_jax.training.loop import Loop
from tomo_jax.training.monitor import Monitor
from tomo_jax.training.state import TrainState
from tomo_jax.training.step import Trainer
from tomo_jax.training.warm_start import initial_variables

Notes = dict[str, Any]
_GUESSES = "pseudo_labels"
log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Fitting:
    config: ConfigDict
    folder: RunFolder
    devices: Devices
    trainer: Trainer
    pipeline: Pipeline
    claim: Callable[[], None]
    """Writes the run's description, on the leader."""
    validate: Callable[[TrainState], dict[str, float]]
    """From a state on the host."""
    guess: Callable[[TrainState, list[int]], dict[int, Guess]]
    """Pseudo-labels for these target images, likewise."""

    def fit(self) -> tuple[TrainState, Notes]:
        """The state on every host, and its checkpoint's notes. The leader holds the lock."""
        train, trainer, devices = self.config.train, self.trainer, self.devices
        checkpoints = Checkpoints(self.folder)
        start, notes = cluster.from_leader(lambda: self._starting_point(checkpoints))
        stop = min(train.steps, train.stop_after or train.steps)
        if not isinstance(start, TrainState):
            state = trainer.sharded_init(devices)(start)
        elif int(start.step) < stop:
            state = devices.from_host(start, trainer.state_layout(devices))
        else:
            return start, notes
        del start
        try:
            state, notes = self._loop(state, notes, stop, checkpoints)
        finally:
            checkpoints.wait()
        log.info("Saved the checkpoint %s.", self.folder.checkpoints / str(stop))
        return devices.to_host(state), notes

    def _starting_point(self, checkpoints: Checkpoints) -> tuple[Any, Notes]:
        """A whole state, or else the variables to start from."""
        if checkpoints.steps:
            state, notes = checkpoints.restore(self.trainer.state_shapes())
            self.claim()
            log.info("Resuming from step %d.", state.step)
            return state, notes
        if self.folder.model.exists():
            raise UserError(
                f"{self.folder.path} holds a trained model but no checkpoint to resume from. "
                "Choose another --workdir to train again."
            )
        variables = initial_variables(self.config.model.backbone, self.config.model.weights)
        self.claim()  # Last, so that a refused run claims no folder.
        return variables, {}

    def _loop(
        self, state: TrainState, resumed: Notes, stop: int, checkpoints: Checkpoints
    ) -> tuple[TrainState, Notes]:
        train, devices, start = self.config.train, self.devices, int(state.step)
        is_leader, rows = cluster.rank() == 0, devices.own_rows(train.batch_size)
        log.info("Compiling the step.")
        (example,) = self.pipeline.batches(0, 1, workers=0, rows=rows)
        step = self.trainer.compiled_step(devices, state, example)
        cluster.wait_for_all()
        # A resumed run must learn the same pseudo-labels, and their teacher is gone by then.
        kept = {_GUESSES: resumed.get(_GUESSES)}

        def feed(latest: Callable[[], TrainState]) -> Generator[Batch, None, None]:
            first = self._first_guessed_step
            yield from self._batches({}, start, min(first, stop), rows)
            if first < stop:
                if kept[_GUESSES] is None:
                    indices = self.pipeline.unlabelled_indices(first, train.steps)
                    kept[_GUESSES] = [*self.guess(devices.to_host(latest()), indices).items()]
                guesses = {index: Guess(*guess) for index, guess in kept[_GUESSES] or ()}
                yield from self._batches(guesses, max(start, first), stop, rows)

        def save(done: int, state: TrainState, notes: Notes) -> None:
            whole = devices.to_host(state)
            if is_leader:
                checkpoints.save(done, whole, notes | kept)
            cluster.wait_for_all()

        with contextlib.ExitStack() as stack:
            monitor = None
            if is_leader:
                burn_in = self.trainer.objective.pseudo_labeller.burn_in_steps
                monitor = Monitor(self.folder.tensorboard, start, train.steps, burn_in)
                stack.callback(monitor.close)
            loop = Loop(
                step=step,
                save=save,
                monitor=monitor,
                validate=lambda state: self.validate(devices.to_host(state)),
                any_host=devices.poll_of_hosts(),
                log_every=train.log_every,
                checkpoint_every=train.checkpoint_every,
                validate_every=train.validate_every,
                max_skipped=train.max_skipped,
                trace_folder=self.folder.trace if train.profile and is_leader else None,
            )
            return loop.run(state, feed, stop)

    @property
    def _first_guessed_step(self) -> int:
        part, steps = self.config.self_training, self.config.train.steps
        return round(part.start * steps) if part.enabled else steps

    def _batches(
        self, guesses: dict[int, Guess], start: int, stop: int, rows: list[int]
    ) -> Iterator[Batch]:
        if start < stop:
            pipeline = dataclasses.replace(self.pipeline, guesses=guesses)
            batches = iter(pipeline.batches(start, stop, self.config.data.workers, rows))
            with contextlib.closing(batches):
                yield from batches
