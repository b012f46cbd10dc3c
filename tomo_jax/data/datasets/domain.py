"""One scanner's images and labels, and the domains of one data set."""

import dataclasses
from collections.abc import Callable, Mapping

from tomo_jax.data.reading import Reading
from tomo_jax.data.records import Record
from tomo_jax.errors import UserError

SPLITS = ("train", "val", "test")
UNSPLIT = "all"


@dataclasses.dataclass(frozen=True)
class Domain:
    origin: str
    """Names the domain in messages."""
    splits: dict[str, list[Record]]
    """Labelled records. A set with no splits has the single entry `UNSPLIT`."""
    classes: dict[str, list[str]]
    """The class names that each split declares, before any renaming."""
    expected: str
    """Says what labels were looked for, if there are none."""
    find_unlabelled: Callable[[], list[Record]] = list
    """The images to adapt on, which label files must not affect."""
    notes: tuple[str, ...] = ()
    """What a reader of the scores should know of the data. They name no file or patient."""

    def labelled(self, split: str) -> list[Record]:
        """One split, or all of a set that has none."""
        records = self.splits.get(split) or self.splits.get(UNSPLIT)
        if not records:
            present = [name for name, records in self.splits.items() if records]
            found = f"it has {', '.join(present)}" if present else f"expected {self.expected}"
            raise UserError(f"{self.origin} has no labelled {split} images: {found}.")
        return records

    def renamed(self, class_map: Mapping[str, str]) -> "Domain":
        def rename(record: Record) -> Record:
            if class_map.keys().isdisjoint(record.class_names) or not record.labels:
                return record
            return dataclasses.replace(record, labels=record.labels.renamed(class_map))

        splits = {split: [*map(rename, records)] for split, records in self.splits.items()}
        return dataclasses.replace(self, splits=splits)


@dataclasses.dataclass(frozen=True)
class DataSet:
    task: str
    domains: dict[str, Domain]
    """By name: the source, then any target."""
    reading: Reading
    aliases: dict[str, str] = dataclasses.field(default_factory=dict)
    """The data set's other spellings of its classes, which the domains no longer hold."""
    synthetic: bool = False
