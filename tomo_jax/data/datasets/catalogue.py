"""Chooses the reader for the `data.*` keys."""

import dataclasses
from collections.abc import Iterable, Sequence
from pathlib import Path

from tomo_jax.data.datasets import cardiac_uda, fcs, fush2, mmwhs
from tomo_jax.data.datasets.distribution import NotInRoot
from tomo_jax.data.datasets.domain import DataSet, Domain
from tomo_jax.data.datasets.folders import LAYOUT, read_domain, root_of
from tomo_jax.data.datasets.splits import with_patients, with_short_loops, with_splits
from tomo_jax.data.datasets.task import Task
from tomo_jax.data.labels.classes import parse_class_map
from tomo_jax.data.phantom import CLASSES as PHANTOMS
from tomo_jax.data.pixels.finding import holds_volumes
from tomo_jax.data.pixels.scans import LOOP_FRAMES
from tomo_jax.data.reading import Reading
from tomo_jax.data.tfds.layout import find_prepared
from tomo_jax.errors import Faults, UserError, listing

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
    data = load_data_set(task, root, (source, target), reading or Reading.of(task))
    return Task.of(data, renaming)


def load_data_set(
    task: str, root: str | None, names: Sequence[str | None], reading: Reading
) -> DataSet:
    """The source and any target, from their own files, or else the copy that `prepare` made."""
    if task != "custom":
        names = _paper_domains(task, names)
    try:
        if task == "custom":
            return _read_own_data(root, names, reading)
        return read_paper_data(task, Path(root) if root else None, map(str, names), reading)
    except NotInRoot:
        if not (root and (prepared := find_prepared(Path(root), task, reading.view))):
            raise
    # Imported only now, since TFDS takes most of a second to load.
    from tomo_jax.data.tfds.prepared import read_prepared

    return read_prepared(prepared, names)


def load_domain(task: str, root: Path, name: str, reading: Reading) -> Domain:
    """One domain, to score a model that was trained with this reading."""
    if task == "custom" and not find_prepared(root, task, reading.view):
        raise UserError(f"{root} holds no output of `prepare`. Leave out --domain.")
    data = load_data_set(task, str(root), [name], reading)
    if other := [
        key for key, value in data.reading.keys.items() if value != reading.keys.get(key, value)
    ]:
        raise UserError(f"{root} was prepared with another {listing(other)} than the run was.")
    return next(iter(data.domains.values()))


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


def _read_own_data(root: str | None, paths: Sequence[str | None], reading: Reading) -> DataSet:
    if root:
        raise NotInRoot(
            f"data.root: {root} holds no copy of your scans made by `prepare`. For the scans "
            "themselves, set data.source and data.target."
        )
    if not paths[0]:
        raise UserError(f"Set --config.data.source to {LAYOUT}.")
    faults, domains = Faults(), {}
    if not reading.window:
        reading = dataclasses.replace(reading, window=_window_like(Path(paths[0]), reading))
    for role, path in zip(("source", "target"), paths, strict=False):
        if path and (domain := faults.attempt(read_domain, Path(path), reading)):
            domains[role] = domain
    named = {
        r: faults.attempt(with_patients, d, reading.patient_pattern) for r, d in domains.items()
    }
    if reading.patient_pattern and all(named[role] is domains[role] for role in domains):
        faults.add(f"data.patient_pattern matches the path of no labelled image in {paths[0]}.")
    for role, domain in named.items():
        split = with_splits(domain or domains[role], reading.split)
        domains[role] = with_short_loops(split, reading.max_frames or LOOP_FRAMES)
    return faults.or_result(DataSet("custom", domains, reading))


def _window_like(source: Path, reading: Reading) -> str:
    """DICOM is shown as the source is: like a volume, or like a picture from a viewer."""
    return "stretch" if source.exists() and holds_volumes(root_of(source), reading) else "header"


def _paper_domains(task: str, given: Sequence[str | None]) -> list[str]:
    known, names = DISTRIBUTIONS[task].domains, [str(name).lower() for name in given]
    if not set(names) <= set(known):
        raise UserError(
            f"data.source and data.target of {task} must be {' or '.join(known)}, "
            f"not {' and '.join(map(str, given))}. For your own scans use --config=custom."
        )
    if len(set(names)) < len(names):
        raise UserError(f"data.source and data.target are both {names[0]}. Set both to swap them.")
    return names
