"""Reads a prepared copy back into the records that it was made from."""

import contextlib
import dataclasses
import logging
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow_datasets as tfds

from tomo_jax.data.datasets.domain import DataSet, Domain
from tomo_jax.data.pixels.images import decode_image
from tomo_jax.data.reading import Reading
from tomo_jax.data.records import Labels, Record
from tomo_jax.data.tfds.layout import UNLABELLED, place_digest, read_metadata, split_name
from tomo_jax.data.threads import in_order
from tomo_jax.errors import UserError, listing
from tomo_jax.progress import over_images

log = logging.getLogger(__name__)


class _Split:
    """Random access to one split's ArrayRecord files, with the images left encoded."""

    def __init__(self, builder: Any, name: str) -> None:
        self.where = f"{builder.data_dir} ({name})"
        with _reporting_damage(self.where):
            undecoded = {"image": tfds.decode.SkipDecoding()}
            self._source = builder.as_data_source(name, decoders=undecoded)
            self._count = len(self._source)

    def example(self, index: int) -> dict[str, Any]:
        with _reporting_damage(self.where):
            return self._source[index]

    def records(self, labelled: bool) -> list[Record]:
        def record(index: int) -> Record:
            example = self.example(index)
            boxes = np.array(example["structures"]["box"], np.float32).reshape(-1, 4)
            names = tuple(name.decode() for name in example["structures"]["name"])
            digest = bytes.fromhex(example["fingerprint"].decode())
            return Record(
                os.fsdecode(example["name"]),
                PreparedImage(self, index, example["place"].decode(), digest),
                Labels(boxes, names) if labelled else None,
                patient=os.fsdecode(example["patient"]) or None,
                frame=int(example["frame"]) if example["frame"] >= 0 else None,
            )

        records = in_order(record, range(self._count), workers=0)
        return list(over_images(records, "Reading labels", self._count))


@dataclasses.dataclass(frozen=True)
class PreparedImage:
    split: _Split
    index: int
    place: str
    digest: bytes

    def __str__(self) -> str:
        return f"record {self.index} of {self.split.where}"

    def read(self) -> np.ndarray:
        return decode_image(self.split.example(self.index)["image"], self)

    def fingerprint(self) -> bytes:
        return self.digest


def read_prepared(folder: Path, names: Sequence[str | None]) -> DataSet:
    """`names` are data.source and any data.target."""
    log.info("Reading the prepared copy in %s.", folder)
    stored = read_metadata(folder)
    with _reporting_damage(str(folder)):
        builder = tfds.builder_from_directory(folder)
        task, aliases, synthetic = stored["task"], stored["aliases"], stored["synthetic"]
        domains, prepared_as = stored["domains"], Reading(**stored["reading"])

    def domain(name: str) -> Domain:
        def records(split: str) -> list[Record]:
            return _Split(builder, split_name(name, split)).records(split != UNLABELLED)

        return Domain(
            origin=f"{folder} ({name})",
            splits={split: records(split) for split in domains[name]["splits"]},
            classes=domains[name]["classes"],
            expected="labels when it was prepared",
            find_unlabelled=lambda: records(UNLABELLED),
            notes=tuple(domains[name]["notes"]),
        )

    chosen = {name: domain(name) for name in _domain_names(folder, names, domains)}
    return DataSet(task, chosen, prepared_as, aliases, synthetic)


def _domain_names(folder: Path, given: Sequence[str | None], stored: dict[str, Any]) -> list[str]:
    """A domain is given by its name or by the path that it came from, or keeps its role."""
    by_place = {domain["place"]: name for name, domain in stored.items()}
    names = []
    for role, value in zip(("source", "target"), given, strict=False):
        if value is None:
            names += [role] if role in stored else []
            continue
        name = value if value in stored else by_place.get(place_digest(os.path.realpath(value)))
        if not name:
            raise UserError(f"data.{role} is {value}, but {folder} holds {listing(stored)}.")
        names.append(name)
    if len(set(names)) < len(names):
        raise UserError(f"data.source and data.target are both {names[0]}. Set both to swap them.")
    return names


@contextlib.contextmanager
def _reporting_damage(where: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # TFDS and ArrayRecord raise many unrelated kinds.
        raise UserError(f"{where} is damaged ({error!s:.300}). Prepare it again.") from error
