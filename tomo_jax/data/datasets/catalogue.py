"""Chooses the reader for the `data.*` keys."""

from pathlib import Path

from tomo_jax.data.datasets.domain import LAYOUT
from tomo_jax.data.datasets.fush2 import phantom_task, read_fush2
from tomo_jax.data.datasets.task import Task, read_task
from tomo_jax.data.labels.classes import parse_class_map
from tomo_jax.errors import UserError

_CENTRES = ("c1", "c2")


def load_task(
    name: str, root: str | None, source: str | None, target: str | None, class_map: str
) -> Task:
    renaming = parse_class_map(class_map)
    if name == "custom":
        if root:
            raise UserError("data.root is for a paper's data set. Set data.source and data.target.")
        if not source:
            raise UserError(f"Set --config.data.source to {LAYOUT}.")
        return read_task(Path(source), Path(target) if target else None, renaming, aliases={})
    if source not in _CENTRES or target not in _CENTRES:
        raise UserError(
            f"data.source and data.target must be c1 or c2, not {source} and {target}. "
            "For your own scans use --config=custom."
        )
    if source == target:
        raise UserError(f"data.source and data.target are both {source}. Set both to swap them.")
    if root:
        return read_fush2(Path(root), name, source, target, renaming)
    return phantom_task(name, source, target, renaming)
