"""Orbax checkpoints, for resuming. The leader writes whole arrays, so any job can read them."""

import contextlib
import functools
import logging
import sys
import textwrap
import traceback
import warnings
import zlib
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any

import jax
import numpy as np
import orbax.checkpoint as ocp

from tomo_jax.errors import UserError
from tomo_jax.runtime.run_folder import COMMIT_MARKER, RunFolder

_KEPT = 2
log = logging.getLogger(__name__)


class _PathFreeCommit(ocp.path.atomicity.AtomicRenameTemporaryPath):
    """Empties Orbax's commit markers: they hold the absolute path, which may name a patient."""

    async def finalize(self) -> None:
        await super().finalize()
        final = Path(self.get_final())
        for marker in {final / COMMIT_MARKER, *final.rglob(COMMIT_MARKER)}:
            marker.write_text("")


class Checkpoints:
    """Saves a tree of host arrays, by their dotted paths, with a few JSON notes."""

    def __init__(self, run: RunFolder) -> None:
        _silence_echoes_of_failure()
        self._run = run
        self._writer = ThreadPoolExecutor(1)
        self._pending: Future[None] | None = None

    @property
    def steps(self) -> list[int]:
        """Of the finished checkpoints, the newest first."""
        names = (entry.name for entry in self._run.checkpoints.glob("*"))
        return sorted((int(name) for name in names if name.isdecimal()), reverse=True)

    def save(self, step: int, state: Any, notes: dict[str, Any]) -> None:
        """Waits for the last save, and then writes in the background."""
        self.wait()
        self._pending = self._writer.submit(self._write, step, _by_name(state), dict(notes))

    def wait(self) -> None:
        pending, self._pending = self._pending, None
        if pending:
            pending.result()

    def restore(self, shapes: Any) -> tuple[Any, dict[str, Any]]:
        """The newest state that is whole, and its notes. Newer ones are set aside."""
        damaged: dict[int, UserError] = {}
        for step in self.steps:
            try:
                restored = self._read(step, shapes)
            except UserError as fault:
                damaged[step] = fault
                continue
            for newer, cause in damaged.items():
                place = self._run.set_aside(str(newer))
                log.warning("%s\nMoved it to %s, and fell back to step %d.", cause, place, step)
            return restored
        # The cause may lie elsewhere, such as in too little memory, so nothing is moved.
        raise UserError(f"{next(iter(damaged.values()))}\nNo earlier one can be read either.")

    def _write(self, step: int, arrays: dict[str, Any], notes: dict[str, Any]) -> None:
        items = ocp.args.Composite(
            state=ocp.args.StandardSave(arrays),
            notes=ocp.args.JsonSave(notes | {"checksum": _checksum(arrays)}),
        )
        with self._manager("write a checkpoint to") as manager:
            manager.save(step, args=items)
        self._run.publish()

    def _read(self, step: int, shapes: Any) -> tuple[Any, dict[str, Any]]:
        wanted = {name: np.empty(x.shape, x.dtype) for name, x in _by_name(shapes).items()}
        items = ocp.args.Composite(
            state=ocp.args.StandardRestore(wanted), notes=ocp.args.JsonRestore()
        )
        with self._manager(f"read checkpoint {step} in") as manager:
            restored = manager.restore(step, args=items)
            arrays, notes = {name: restored["state"][name] for name in wanted}, restored["notes"]
            if notes.pop("checksum", None) not in (None, _checksum(arrays)):
                raise ValueError("its values are not those that were saved")
        return jax.tree.unflatten(jax.tree.structure(shapes), arrays.values()), notes

    @contextlib.contextmanager
    def _manager(self, action: str) -> Iterator[Any]:
        folder = self._run.checkpoints
        alone = ocp.options.MultiprocessingOptions(
            active_processes={jax.process_index()}, primary_host=jax.process_index()
        )
        options = ocp.CheckpointManagerOptions(
            max_to_keep=_KEPT,
            create=False,
            cleanup_tmp_directories=True,
            enable_async_checkpointing=False,
            temporary_path_class=_PathFreeCommit,
            multiprocessing_options=alone,
        )
        handlers = {
            "state": ocp.StandardCheckpointHandler(multiprocessing_options=alone),
            "notes": ocp.JsonCheckpointHandler(multiprocessing_options=alone),
        }
        try:
            folder.mkdir(exist_ok=True)
            with ocp.CheckpointManager(
                folder.resolve(), options=options, item_handlers=handlers
            ) as manager:
                yield manager
        except Exception as error:  # Orbax wraps TensorStore's errors in plain exceptions.
            reason = textwrap.shorten(str(error.__cause__ or error).partition(" [")[0], 1200)
            raise UserError(f"Cannot {action} {folder}: {reason}") from error


def _checksum(arrays: dict[str, Any]) -> int:
    buffers = (np.ascontiguousarray(arrays[name]).data for name in sorted(arrays))
    return functools.reduce(lambda so_far, buffer: zlib.crc32(buffer, so_far), buffers, 0)


@functools.cache
def _silence_echoes_of_failure() -> None:
    """After one array fails, each of the others prints a traceback that would bury our message."""
    for name in ("absl", "asyncio"):
        logging.getLogger(name).addFilter(lambda record: record.levelno != logging.ERROR)
    warnings.filterwarnings("ignore", "coroutine .* was never awaited", RuntimeWarning)
    usual = sys.unraisablehook

    def report(unraisable: Any) -> None:
        # Orbax abandons the other arrays' coroutines, and they raise when they are collected.
        frames = traceback.walk_tb(unraisable.exc_traceback)
        packages = {frame.f_globals.get("__name__", "").partition(".")[0] for frame, _ in frames}
        if not packages & {"orbax", "asyncio"}:
            usual(unraisable)

    sys.unraisablehook = report


def _by_name(tree: Any) -> dict[str, Any]:
    leaves = jax.tree.leaves_with_path(tree)
    return {jax.tree_util.keystr(path, simple=True, separator="."): leaf for path, leaf in leaves}
