"""FUSH², the fetal heart and head images of the ToMo-UDA paper, and its synthetic stand-in."""

from collections.abc import Mapping
from pathlib import Path

from tomo_jax.data import phantom
from tomo_jax.data.datasets.domain import Domain
from tomo_jax.data.datasets.task import Task, read_task
from tomo_jax.data.labels.classes import renamed_classes, require_mapped_classes_exist
from tomo_jax.data.records import Labels, Record
from tomo_jax.errors import UserError

_ALIASES = {"CRO": "CR", "RIB": "R"}
# The seeds of each split's phantoms, in FUSH²'s ratio of 7:1:2.
_PHANTOM_SEEDS = {"train": range(700), "val": range(700, 800), "test": range(800, 1000)}


def read_fush2(
    root: Path, anatomy: str, source: str, target: str, class_map: Mapping[str, str]
) -> Task:
    folders = [root / anatomy.capitalize() / centre for centre in (source, target)]
    for folder in folders:
        if not folder.is_dir():
            raise UserError(
                f"data.root: {folder} is missing. Expected ROOT/{{Heart,Head}}/{{c1,c2}}/ with "
                "train.json, val.json, test.json and src/. FUSH² is licensed on request from its "
                "authors: https://github.com/xmed-lab/ToMo-UDA"
            )
    return read_task(folders[0], folders[1], class_map, _ALIASES, phantom.CLASSES[anatomy])


def phantom_task(anatomy: str, source: str, target: str, class_map: Mapping[str, str]) -> Task:
    names = phantom.CLASSES[anatomy]
    require_mapped_classes_exist(class_map, names)

    def record(scanner: str, seed: int) -> Record:
        image = phantom.PhantomImage(anatomy, scanner, seed)
        return Record(f"{scanner}_{seed}", image, Labels(*image.structures()).renamed(class_map))

    def domain(scanner: str) -> Domain:
        splits = {
            s: [record(scanner, seed) for seed in seeds] for s, seeds in _PHANTOM_SEEDS.items()
        }
        return Domain(f"phantom {scanner}", splits, {})

    classes = renamed_classes(names, class_map)
    target_domain = domain(target)
    unlabelled = [Record(r.name, r.pixels) for r in target_domain.splits["train"]]
    return Task(classes, dict(class_map), domain(source), target_domain, unlabelled, synthetic=True)
