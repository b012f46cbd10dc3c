"""Where a run keeps what, and who may write there."""

import collections
import contextlib
import dataclasses
import logging
import os
import shutil
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import filelock

from tomo_jax.errors import UserError
from tomo_jax.runtime import remote
from tomo_jax.runtime.files import read_versioned_json, write_json
from tomo_jax.runtime.lease import leased, require_held

COMMIT_MARKER = "commit_success.txt"
"""In a bucket, a checkpoint without one is unfinished."""
RUN_FORMAT = 3
"""Covers run.json, the layout of checkpoints, and the .npz files."""
_AS_IN_FORMAT_1 = {"data.split": "patient"}
"""The later keys whose defaults would change such a run."""
log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class RunFolder:
    path: Path

    @property
    def description(self) -> Path:
        return self.path / "run.json"

    @property
    def model(self) -> Path:
        return self.path / "model"

    @property
    def results(self) -> Path:
        return self.path / "results.json"

    @property
    def report(self) -> Path:
        return self.path / "report.html"

    @property
    def private_report(self) -> Path:
        return self.private / "report.html"

    @property
    def checkpoints(self) -> Path:
        return self.path / "checkpoints"

    @property
    def damaged_checkpoints(self) -> Path:
        return self.path / "damaged_checkpoints"

    @property
    def tensorboard(self) -> Path:
        return self.path / "tensorboard"

    @property
    def private(self) -> Path:
        """The only place for users' pixels, paths and patient ids."""
        return self.path / "private"

    @property
    def trace(self) -> Path:
        """Private, because a trace names this machine and its folders."""
        return self.private / "trace"

    def matches(self, scored_set: str) -> Path:
        return self.path / "matches" / f"{scored_set}.npz"

    @property
    def figures(self) -> Path:
        return self.path / "figures"

    @property
    def private_figures(self) -> Path:
        return self.private / "figures"

    @property
    def embedding(self) -> Path:
        return self.figures / "embedding.npz"

    @property
    def examples(self) -> Path:
        return self.private_figures / "detections.npz"

    def read_description(self) -> dict[str, Any] | None:
        """None if the folder holds no run. Refuses one where a run would replace others' files."""
        remote.pull(self.description)
        if self.description.exists():
            stored = read_versioned_json(self.description, RUN_FORMAT)
            if stored["format"] == 1:
                stored["config"] |= _AS_IN_FORMAT_1
            return stored
        if self.path.exists() and not self.path.is_dir():
            raise UserError(f"The workdir {self.path} is a file. Choose another --workdir.")
        folders = self.model, self.checkpoints, self.tensorboard, self.figures, self.private
        for entry in (self.results, self.report, *folders):
            if entry.exists() or remote.objects_below(entry):
                if self.description.exists() or remote.objects_below(self.description):
                    return self.read_description()  # Another job has only just claimed it.
                raise UserError(
                    f"{self.path} holds {entry.name} but no run.json, so it is not a run that can "
                    "be resumed. Choose another --workdir."
                )
        return None

    def write_description(self, description: dict[str, Any]) -> None:
        write_json(self.description, {"format": RUN_FORMAT, **description})

    def set_aside(self, step: str) -> Path:
        """Moves a checkpoint out of Orbax's sight. Returns its new place."""
        self.damaged_checkpoints.mkdir(exist_ok=True)
        place = (self.checkpoints / step).rename(
            self.damaged_checkpoints / f"{step}-{time.time_ns()}"
        )
        for file in place.rglob("*"):
            os.utime(file)  # So that a bucket gets it under its new name.
        return place

    def pull_outcome(self) -> None:
        """From a bucket, what a comparison reads of a finished run."""
        for entry in (self.results, self.path / "matches", self.embedding, self.examples):
            remote.pull(entry)

    def publish(self) -> None:
        """Brings a bucket up to date. Whenever the job dies, a whole checkpoint is left there."""
        if not remote.is_mirror(self.path):
            return
        require_held(self._lock)
        remote.push(self.description)
        remote.push(self.damaged_checkpoints)
        steps = {entry for entry in self.checkpoints.glob("*") if entry.name.isdecimal()}
        markers = {step / COMMIT_MARKER for step in steps}
        for step in steps:
            remote.push(step, lambda file: file not in markers)
            remote.push(step / COMMIT_MARKER)
        aside = {entry.name.partition("-")[0] for entry in self.damaged_checkpoints.glob("*")}
        oldest = min((int(step.name) for step in steps), default=0)
        gone = [
            file
            for step, files in self._stored_checkpoints().items()
            if step not in steps and (int(step.name) < oldest or step.name in aside)
            for file in files
        ]
        require_held(self._lock)  # An upload can outlast a lease.
        remote.delete(file for file in gone if file.name == COMMIT_MARKER)
        remote.delete(file for file in gone if file.name != COMMIT_MARKER)
        # Last, since a comparison takes results to mean that the rest is there.
        remote.push(self.path, lambda f: f != self.results and self.checkpoints not in f.parents)
        remote.push(self.results)

    @property
    def _lock(self) -> Path:
        return self.path / ".lock"

    def _stored_checkpoints(self) -> dict[Path, list[Path]]:
        """The objects in each step's folder in the bucket."""
        stored = collections.defaultdict(list)
        for file in remote.objects_below(self.checkpoints):
            step, *inner = file.relative_to(self.checkpoints).parts
            if step.isdecimal() and inner:
                stored[self.checkpoints / step].append(file)
        return stored

    def _pull_to_resume(self) -> None:
        self.path.mkdir(parents=True, exist_ok=True)
        shutil.rmtree(self.checkpoints, ignore_errors=True)  # They may have come with an input.
        for step, files in self._stored_checkpoints().items():
            remote.pull(step)
            if step / COMMIT_MARKER not in files:
                log.warning(
                    "%s is unfinished, and is moved to %s.", step, self.set_aside(step.name)
                )
        for entry in (self.model, self.tensorboard, self.figures, self.private_figures):
            remote.pull(entry)

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """Keeps other jobs out. The system frees the lock when a job dies."""
        if remote.is_mirror(self.path):
            with leased(self._lock):
                self._pull_to_resume()
                try:
                    yield
                finally:
                    self.publish()
            return
        lock = filelock.FileLock(self._lock, blocking=False)
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            lock.acquire()
        except filelock.Timeout as error:
            raise UserError(f"Another job is training in {self.path}.") from error
        except OSError as error:
            raise UserError(f"Cannot write to the workdir {self.path}: {error.strerror}") from error
        try:
            yield
        finally:
            lock.release()
