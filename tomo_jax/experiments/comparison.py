"""Trains whatever a plan still lacks, and gathers the results."""

import functools
import itertools
import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax

from tomo_jax.config.settings import Settings, flatten
from tomo_jax.errors import UserError
from tomo_jax.evaluation.matches import Matches
from tomo_jax.experiments.published import differences, published_for
from tomo_jax.experiments.studies import Direction, Plan
from tomo_jax.experiments.summary import Outcome, summarise
from tomo_jax.runtime import cluster
from tomo_jax.runtime.devices import Devices
from tomo_jax.runtime.files import read_arrays, write_json
from tomo_jax.runtime.run_folder import RunFolder
from tomo_jax.training.cost import measure_cost
from tomo_jax.training.run import Run, checked_values

COMPARISON_FORMAT = 1
_FEW_GROUPS = 10
log = logging.getLogger(__name__)


def compare(plan: Plan, workdir: Path) -> dict[str, Any]:
    """Writes and returns compare.json."""
    # A run that cannot start should not wait for hours of other runs to say so.
    checked = [_check(plan, direction, workdir) for direction in plan.directions]
    directions, notes = [], []
    for direction, (entry, data_notes) in zip(plan.directions, checked, strict=True):
        gather = _costs if plan.study == "cost" else _scores
        directions.append(entry | gather(plan, direction, workdir))
        notes += data_notes
    if any(entry.get("groups", _FEW_GROUPS) < _FEW_GROUPS for entry in directions):
        notes.append(f"With fewer than {_FEW_GROUPS} patients, an interval is too narrow.")
    document = {
        "format": COMPARISON_FORMAT,
        "study": plan.study,
        "split": plan.split,
        "seeds": plan.seeds,
        "synthetic": directions[0]["synthetic"],
        "directions": directions,
        "notes": list(dict.fromkeys(notes)),
    }
    cluster.from_leader(lambda: write_json(workdir / "compare.json", document))
    return document


def train_part(plan: Plan, workdir: Path, number: int, count: int) -> None:
    """Trains every `count`-th run, so that several machines can share one comparison."""
    if plan.study == "cost":
        raise UserError("--study=cost trains nothing, so it has no parts. Leave out --part.")
    for direction in plan.directions:
        _check(plan, direction, workdir)
    jobs = [
        (d, variant, seed) for seed in plan.seeds for d in plan.directions for variant in d.variants
    ]
    for direction, variant, seed in jobs[number - 1 :: count]:
        _finished(direction, variant, seed, workdir)


def _finished(direction: Direction, variant: str, seed: int, workdir: Path) -> dict[str, Any]:
    """A run's results, for which it is trained if need be."""
    run = _prepared(direction, variant, seed, workdir)
    results = cluster.from_leader(run.finished_results) or run.train()
    assert results
    jax.clear_caches()  # Or every run's compiled step stays in memory.
    return results


def run_folder(workdir: Path, direction: Direction, variant: str, seed: int) -> RunFolder:
    return RunFolder(
        workdir / "runs" / f"{direction.source}-{direction.target}" / variant / str(seed)
    )


def _prepared(direction: Direction, variant: str, seed: int, workdir: Path) -> Run:
    settings = direction.variants[variant] | {"seed": seed}
    return Run.prepare(settings, run_folder(workdir, direction, variant, seed))


def _check(plan: Plan, direction: Direction, workdir: Path) -> tuple[dict[str, Any], list[str]]:
    """What is known of a direction before training, and notes on its data."""
    variants = direction.variants
    if any("train.stop_after" in settings for settings in variants.values()):
        raise UserError("A comparison needs finished runs. Leave out train.stop_after.")
    _require_one_set(variants)
    batches: dict[str, int] = {}
    optimizers: dict[str, str] = {}
    for (variant, settings), seed in itertools.product(variants.items(), plan.seeds):
        folder = run_folder(workdir, direction, variant, seed)
        values, _ = checked_values(settings | {"seed": seed}, folder, Devices.all())
        batch = values["train.batch_size"]
        if (
            "train.batch_size" not in settings
            and batches.setdefault(values["size"], batch) != batch
        ):
            raise UserError(
                f"On these devices the runs would have batches of {batches[values['size']]} and "
                f"{batch}. Set --config.train.batch_size to that of the runs in {workdir}."
            )
        optimizer = values["train.optimizer"]
        if (
            "train.optimizer" not in settings
            and optimizers.setdefault(values["size"], optimizer) != optimizer
        ):
            raise UserError(
                f"{workdir} holds runs with another release's detector, which new runs would not "
                "share. Choose another --workdir to compare further methods or seeds."
            )
    run = _prepared(direction, next(iter(variants)), plan.seeds[0], workdir)
    task, config = run.task, run.config
    if plan.study != "cost":
        if not any(record.class_names for record in task.target.splits.get(plan.split, ())):
            raise UserError(f"{task.target.origin} has no labelled {plan.split} split to score.")
        if any(settings.get("train.labels") == "target" for settings in variants.values()):
            task.target.labelled("train")

    notes = ["The images are synthetic."] if task.synthetic else task.notes
    few = [name for name, keys in variants.items() if {"few.labels", "few.count"} & {*keys}]
    for name in variants if few else ():
        if (
            _prepared(direction, name, plan.seeds[0], workdir).scoring.fingerprints
            != run.scoring.fingerprints
        ):
            raise UserError("few.labels holds scored patients, so the scores cannot be paired.")
    if few:
        notes.append(f"Not unsupervised, since a few target labels were learnt: {', '.join(few)}.")
    if plan.study != "cost" and run.scoring.overlaps(f"target_{plan.split}", task.unlabelled):
        notes.append(
            "The scored images were among those adapted on, without their labels. "
            "data.hold_out_target=true leaves them out."
        )
    paper = None
    if not task.synthetic and (plan.split == "test" or plan.study == "cost"):
        paper = published_for(flatten(config), plan.study)
    if paper:
        images = sum(len(set_) for d in (task.source, task.target) for set_ in d.splits.values())
        notes += differences(config.data.task, plan.study, plan.settings)
        notes.append(
            f"Our two domains had {images} labelled images, and our size was {config.size}."
        )
    return {
        "source": direction.source,
        "target": direction.target,
        "size": config.size,
        "devices": run.devices.summary,
        "synthetic": task.synthetic,
        "published": paper,
    }, notes


def _require_one_set(variants: Mapping[str, Settings]) -> None:
    """Paired scores need the same images and classes under every method."""
    free = ("short_side", "long_side", "flip", "any_angle", "hold_out_target", "max_frames")
    first, *others = variants.values()
    for settings in others:
        for key in sorted(first.keys() | settings.keys()):
            section, _, name = key.partition(".")
            if section == "data" and name not in free and settings.get(key) != first.get(key):
                raise UserError(f"The methods differ in {key}, so their scores cannot be paired.")


def _scores(plan: Plan, direction: Direction, workdir: Path) -> dict[str, Any]:
    outcomes: dict[str, list[Outcome]] = {variant: [] for variant in direction.variants}
    # Seed by seed, so that an interrupted comparison has every method once.
    jobs = [(seed, variant) for seed in plan.seeds for variant in direction.variants]
    for number, (seed, variant) in enumerate(jobs, 1):
        where = f"{direction.source} to {direction.target}"
        log.info("Run %d of %d from %s: %s, seed %d.", number, len(jobs), where, variant, seed)
        results = _finished(direction, variant, seed, workdir)
        scores = results["val"] if plan.split == "val" else results
        file = run_folder(workdir, direction, variant, seed).matches(f"target_{plan.split}")
        matches = cluster.from_leader(functools.partial(read_arrays, file, Matches))
        outcomes[variant].append(Outcome(scores["target"], scores["source"], matches))
    return summarise(outcomes)


def _costs(plan: Plan, direction: Direction, workdir: Path) -> dict[str, Any]:
    costs = {}
    for variant in direction.variants:
        log.info("Timing %s.", variant)
        costs[variant] = measure_cost(_prepared(direction, variant, plan.seeds[0], workdir))
        jax.clear_caches()
    return {"methods": costs}
