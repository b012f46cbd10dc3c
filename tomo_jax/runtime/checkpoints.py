"""Orbax checkpoints, for resuming."""

import contextlib
import functools
import logging
import sys
import textwrap
import traceback
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import orbax.checkpoint as ocp

from tomo_jax.errors import UserError

_KEPT = 2
_FALL_BACK = "\nMove it out of that folder to resume from the one before."


class _PathFreeCommit(ocp.path.atomicity.AtomicRenameTemporaryPath):
    """Empties Orbax's commit markers: they hold the absolute path, which may name a patient."""

    async def finalize(self) -> None:
        await super().finalize()
        for marker in Path(self.get_final()).rglob("commit_success.txt"):
            marker.write_text("")


class Checkpoints:
    """Saves a tree of arrays, by their dotted paths, with a few JSON notes."""

    def __init__(self, folder: Path) -> None:
        _silence_echoes_of_failure()
        self._folder = folder
        options = ocp.CheckpointManagerOptions(
            max_to_keep=_KEPT, cleanup_tmp_directories=True, temporary_path_class=_PathFreeCommit
        )
        self._manager = ocp.CheckpointManager(folder.resolve(), options=options)

    @staticmethod
    def exist(folder: Path) -> bool:
        """Whether the folder holds a finished checkpoint. Creates nothing."""
        return any(entry.name.isdigit() for entry in folder.glob("*"))

    @property
    def latest_step(self) -> int | None:
        return self._manager.latest_step()

    def save(self, step: int, state: Any, notes: dict[str, Any]) -> None:
        """Returns once the arrays are off the devices; they are written in the background."""
        items = ocp.args.Composite(
            state=ocp.args.StandardSave(_by_name(state)), notes=ocp.args.JsonSave(notes)
        )
        with self._reporting_failure("write a checkpoint to"):
            self._manager.save(step, args=items)

    def restore(self, shapes: Any) -> tuple[Any, dict[str, Any]]:
        """The latest state, laid out as `shapes` says whichever devices saved it, and its notes."""
        wanted = _by_name(shapes)
        items = ocp.args.Composite(
            state=ocp.args.StandardRestore(wanted), notes=ocp.args.JsonRestore()
        )
        with self._reporting_failure(f"read checkpoint {self.latest_step} in", _FALL_BACK):
            restored = self._manager.restore(self.latest_step, args=items)
        leaves = [restored["state"][name] for name in wanted]
        return jax.tree.unflatten(jax.tree.structure(shapes), leaves), restored["notes"]

    def close(self) -> None:
        """Waits for the save in progress."""
        with self._reporting_failure("write a checkpoint to"):
            self._manager.close()

    @contextlib.contextmanager
    def _reporting_failure(self, action: str, fix: str = "") -> Iterator[None]:
        try:
            yield
        except Exception as error:  # Orbax wraps TensorStore's errors in plain exceptions.
            reason = textwrap.shorten(str(error.__cause__ or error).partition(" [")[0], 1200)
            raise UserError(f"Cannot {action} {self._folder}: {reason}{fix}") from error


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
