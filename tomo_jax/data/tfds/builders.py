"""TFDS builders for the papers' data sets, the phantoms and users' own scans.

    builder = Fush2(config="heart", data_dir="prepared")
    builder.download_and_prepare(download_config=tfds.download.DownloadConfig(manual_dir="FUSH2"))

Each domain has the splits DOMAIN_train, DOMAIN_val, DOMAIN_test and DOMAIN_unlabelled.
"""

import dataclasses
import functools
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow_datasets as tfds

from tomo_jax.data.datasets.catalogue import DISTRIBUTIONS, read_paper_data
from tomo_jax.data.datasets.domain import DataSet
from tomo_jax.data.pixels.images import encode
from tomo_jax.data.reading import Reading
from tomo_jax.data.records import Record
from tomo_jax.data.tfds.layout import PREPARED_FORMAT, UNLABELLED, place_digest, split_name
from tomo_jax.data.threads import in_order
from tomo_jax.progress import progress_bar

# TFDS holds a whole shard in memory while it writes it.
_IMAGES_A_SHARD = 256


class _OfflineInfo(tfds.core.DatasetInfo):
    def initialize_from_bucket(self) -> None:
        """TFDS would ask Google's servers about the data set whenever a builder is made."""


class TaskBuilder(tfds.core.ShardBasedBuilder, skip_registration=True):  # type: ignore[call-arg]
    """Writes shard by shard: the usual builder's shuffler needs TensorFlow past 1000 MiB."""

    VERSION = tfds.core.Version(PREPARED_FORMAT)
    RELEASE_NOTES = {PREPARED_FORMAT: "Boxes are xyxy, in pixels."}  # noqa: RUF012

    def __init__(self, *, data: DataSet | None = None, **options: Any) -> None:
        """Without `data`, every domain is read from TFDS's `manual_dir`, as the task usually is."""
        super().__init__(**{"file_format": "array_record", **options})
        self._data = data

    def download_and_prepare(self, *, download_config: Any = None, **options: Any) -> None:
        given = download_config or tfds.download.DownloadConfig()
        offline = dataclasses.replace(given, try_download_gcs=False)
        super().download_and_prepare(download_config=offline, **options)

    def _read(self, manager: tfds.download.DownloadManager) -> DataSet:
        task, values = self._task()
        root = Path(manager.manual_dir) if self.MANUAL_DOWNLOAD_INSTRUCTIONS else None
        return read_paper_data(task, root, DISTRIBUTIONS[task].domains, Reading.of(task, values))

    def _task(self) -> tuple[str, dict[str, Any]]:
        """`data.task`, and the other keys that the builder's config stands for."""
        return self.builder_config_name or self.name, {}

    def _info(self) -> tfds.core.DatasetInfo:
        text = tfds.features.Text
        structure = {"box": tfds.features.Tensor(shape=(4,), dtype=np.float32), "name": text()}
        features = {
            "image": tfds.features.Image(),
            "structures": tfds.features.Sequence(structure),
            "name": text(),
            "frame": tfds.features.Scalar(np.int64, doc="In a volume or video; otherwise -1."),
            "patient": text(doc="Empty if unknown."),
            "place": text(doc="The same for all images of one file."),
            "fingerprint": text(doc="Of the original pixels, in hexadecimal."),
        }
        return _OfflineInfo(
            builder=self,
            description=self.__doc__,
            features=tfds.features.FeaturesDict(features),
            metadata=tfds.core.MetadataDict(),
            disable_shuffling=True,
        )

    def _shard_iterators_per_split(self, dl_manager: Any) -> dict[str, list[Any]]:
        data = self._data or self._read(dl_manager)
        self.info.metadata.update(_describe(data))
        sets = sets_of(data)
        bar = progress_bar("Writing", sum(map(len, sets.values())))

        def examples(records: Sequence[Record]) -> Iterator[tuple[int, dict[str, Any]]]:
            for key, example in enumerate(in_order(_example, records, workers=2)):
                yield key, example
                bar.update()
            if bar.n == bar.total:
                bar.close()

        return {
            name: [
                functools.partial(examples, records[start : start + _IMAGES_A_SHARD])
                for start in range(0, len(records), _IMAGES_A_SHARD)
            ]
            for name, records in sets.items()
        }


def sets_of(data: DataSet) -> dict[str, list[Record]]:
    """The records of each TFDS split."""
    return {
        split_name(name, split): records
        for name, domain in data.domains.items()
        for split, records in (domain.splits | {UNLABELLED: domain.find_unlabelled()}).items()
        if records
    }


def _describe(data: DataSet) -> dict[str, Any]:
    """All of a data set but its records."""
    domains = {
        name: {
            "splits": [split for split, records in domain.splits.items() if records],
            "classes": domain.classes,
            "notes": list(domain.notes),
            "place": place_digest(os.path.realpath(domain.origin)),
        }
        for name, domain in data.domains.items()
    }
    return {
        "task": data.task,
        "view": data.reading.view,
        "synthetic": data.synthetic,
        "aliases": data.aliases,
        "reading": data.reading.stored,
        "domains": domains,
    }


def _example(record: Record) -> dict[str, Any]:
    labels = zip(*record.labels, strict=True) if record.labels else ()
    return {
        "image": encode(record.pixels),
        "structures": [{"box": box, "name": name} for box, name in labels],
        "name": os.fsencode(record.name),
        "frame": -1 if record.frame is None else record.frame,
        "patient": os.fsencode(record.patient or ""),
        "place": place_digest(record.pixels.place),
        "fingerprint": record.pixels.fingerprint().hex(),
    }


def _configs(*names: str) -> list[tfds.core.BuilderConfig]:
    return [tfds.core.BuilderConfig(name=name) for name in names]


def _instructions(*tasks: str) -> str:
    expected = "\n".join(DISTRIBUTIONS[task].instructions for task in tasks)
    return f"Point manual_dir at the data set's folder. {expected}"


class Fush2(TaskBuilder):
    """Fetal heart and head ultrasound from two centres (Pu et al., ICML 2024)."""

    BUILDER_CONFIGS = _configs("heart", "head")
    MANUAL_DOWNLOAD_INSTRUCTIONS = _instructions("heart", "head")


class Fcs(TaskBuilder):
    """Two views of the fetal heart from three hospitals (Pu et al., CVPR 2024)."""

    BUILDER_CONFIGS = _configs("four_chamber_heart", "three_vessel_tracheal")
    MANUAL_DOWNLOAD_INSTRUCTIONS = _instructions("fcs")

    def _task(self) -> tuple[str, dict[str, Any]]:
        return "fcs", {"data.view": self.builder_config_name}


class CardiacUda(TaskBuilder):
    """Echocardiogram frames from two sites (Yang et al., 2023), with boxes from their masks."""

    MANUAL_DOWNLOAD_INSTRUCTIONS = _instructions("cardiac_uda")


class Mmwhs(TaskBuilder):
    """Whole-heart CT and MR slices (Zhuang et al., 2019), with boxes from their masks."""

    MANUAL_DOWNLOAD_INSTRUCTIONS = _instructions("mmwhs")


class FetalPhantom(TaskBuilder):
    """Synthetic fetal heart and head ultrasound from two simulated scanners."""

    BUILDER_CONFIGS = _configs("heart", "head")


class OwnScans(TaskBuilder):
    """A source and a target domain of the user's."""

    def _read(self, manager: tfds.download.DownloadManager) -> DataSet:
        raise ValueError("OwnScans is written by `tomo-jax prepare --config=custom`.")


def builder_for(data: DataSet, folder: Path) -> TaskBuilder:
    anatomies = FetalPhantom if data.synthetic else Fush2
    builder, config = {
        "heart": (anatomies, "heart"),
        "head": (anatomies, "head"),
        "fcs": (Fcs, data.reading.view),
        "cardiac_uda": (CardiacUda, None),
        "mmwhs": (Mmwhs, None),
        "custom": (OwnScans, None),
    }[data.task]
    return builder(data=data, config=config, data_dir=folder.absolute())
