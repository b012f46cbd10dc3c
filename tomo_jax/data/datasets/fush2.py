"""FUSH², the fetal heart and head images of the ToMo-UDA paper, and its synthetic stand-in."""

import dataclasses
import functools
from pathlib import Path

from tomo_jax.data import phantom
from tomo_jax.data.datasets.distribution import Distribution, find_folders
from tomo_jax.data.datasets.domain import Domain
from tomo_jax.data.datasets.folders import read_domain
from tomo_jax.data.reading import Reading
from tomo_jax.data.records import Labels, Record

# The seeds of each split's phantoms, in FUSH²'s ratio of 7:1:2.
_PHANTOM_SEEDS = {"train": range(700), "val": range(700, 800), "test": range(800, 1000)}


def _read(anatomy: str, root: Path, centre: str, reading: Reading) -> Domain | None:
    folders = [folder / centre for folder in find_folders(root, anatomy)]
    if not folders or not folders[0].is_dir():
        return None
    classes = {"train": list(phantom.CLASSES[anatomy])}
    return dataclasses.replace(read_domain(folders[0], reading), classes=classes)


def distribution(anatomy: str) -> Distribution:
    return Distribution(
        title="FUSH²",
        domains=("c1", "c2"),
        layout=f"  {anatomy.capitalize()}/{{c1,c2}}/{{train.json,val.json,test.json,src/}}",
        access="It is licensed on request by its authors: https://github.com/xmed-lab/ToMo-UDA",
        read=functools.partial(_read, anatomy),
        aliases={"CRO": "CR", "RIB": "R"},
    )


def phantom_domain(anatomy: str, scanner: str) -> Domain:
    def record(seed: int) -> Record:
        image = phantom.PhantomImage(anatomy, scanner, seed)
        return Record(f"{scanner}_{seed}", image, Labels(*image.structures()))

    splits = {split: [*map(record, seeds)] for split, seeds in _PHANTOM_SEEDS.items()}
    return Domain(
        origin=f"phantom {scanner}",
        splits=splits,
        classes={"train": list(phantom.CLASSES[anatomy])},
        expected="phantoms",
        find_unlabelled=lambda: [Record(r.name, r.pixels) for r in splits["train"]],
    )
