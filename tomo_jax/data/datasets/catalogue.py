"""Chooses the reader for the `data.*` keys."""

from collections.abc import Iterable
from pathlib import Path

from tomo_jax.data.datasets import cardiac_uda, fcs, fush2, mmwhs
from tomo_jax.data.datasets.domain import DataSet
from tomo_jax.data.datasets.folders import LAYOUT, read_domain
from tomo_jax.data.datasets.splits import with_patient_splits
from tomo_jax.data.datasets.task import Task
from tomo_jax.data.labels.classes import parse_class_map
from tomo_jax.data.phantom import CLASSES as PHANTOMS
from tomo_jax.data.reading import Reading
from tomo_jax.data.tfds.layout import find_prepared
from tomo_jax.errors import UserError

DISTRIBUTIONS = {
    "heart": fush2.distribution("heart"),
    "head": fush2.distribution("head"),
    "fcs": fcs.DISTRIBUTION,
    "cardiac_uda": cardiac_uda.DISTRIBUTION,
    "mmwhs": mmwhs.DISTRIBUTION,
}


def load_task(
    task: str,
    root: str | None,
    source: str | None,
    target: str | None,
    class_map: str,
    reading: Reading | None = None,
) -> Task:
    renaming = parse_class_map(class_map)
    return Task.of(load_data_set(task, root, source, target, reading or Reading.of(task)), renaming)


def load_data_set(
    task: str, root: str | None, source: str | None, target: str | None, reading: Reading
) -> DataSet:
    """The two domains, from their own files or from the copy that `prepare` made."""
    prepared = find_prepared(Path(root), task, reading.view) if root else None
    names = (source, target) if task == "custom" else _paper_domains(task, source, target)
    if prepared:
        # Imported only now, since TFDS takes most of a second to load.
        from tomo_jax.data.tfds.prepared import read_prepared

        return read_prepared(prepared, names, reading)
    if task != "custom":
        return read_paper_data(task, Path(root) if root else None, map(str, names), reading)
    if root:
        raise UserError(
            f"data.root: {root} holds no copy of your scans made by `prepare`. For the scans "
            "themselves, set data.source and data.target."
        )
    if not source:
        raise UserError(f"Set --config.data.source to {LAYOUT}.")
    paths = {role: Path(p) for role, p in (("source", source), ("target", target)) if p}
    domains = {role: with_patient_splits(read_domain(p, reading)) for role, p in paths.items()}
    return DataSet(task, domains, reading)


def _paper_domains(task: str, source: str | None, target: str | None) -> tuple[str, str]:
    known = DISTRIBUTIONS[task].domains
    names = str(source).lower(), str(target).lower()
    if not set(names) <= set(known):
        raise UserError(
            f"data.source and data.target must be {' or '.join(known)}, not {source} and {target}. "
            "For your own scans use --config=custom."
        )
    if names[0] == names[1]:
        raise UserError(f"data.source and data.target are both {source}. Set both to swap them.")
    return names


def read_paper_data(
    task: str, root: Path | None, names: Iterable[str], reading: Reading
) -> DataSet:
    """The named domains as distributed. With no root, their phantoms if there are any."""
    distribution = DISTRIBUTIONS[task]
    if root:
        domains = {name: distribution.read_domain(root, name, reading) for name in names}
        return DataSet(task, domains, reading, distribution.aliases)
    if task not in PHANTOMS:
        raise UserError(f"Set --config.data.root. {distribution.instructions}")
    domains = {name: fush2.phantom_domain(task, name) for name in names}
    return DataSet(task, domains, reading, synthetic=True)
