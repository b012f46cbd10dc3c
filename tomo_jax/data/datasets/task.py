"""A labelled source domain and a target domain, with one list of classes."""

import dataclasses
import itertools
import logging
from collections.abc import Mapping, Sequence

from tomo_jax.data.datasets.domain import UNSPLIT, DataSet, Domain
from tomo_jax.data.datasets.splits import shared_between_splits
from tomo_jax.data.labels.classes import (
    renamed_classes,
    require_known_classes,
    require_mapped_classes_exist,
)
from tomo_jax.data.reading import Reading
from tomo_jax.data.records import Record, without
from tomo_jax.errors import Faults, UserError, listing

_NO_TARGET = Domain("data.target", {}, {}, "data.target to be set")
log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Task:
    classes: tuple[str, ...]
    class_map: dict[str, str]
    """The renaming that was applied, which the run keeps for scoring other label files."""
    source: Domain
    target: Domain
    unlabelled: list[Record]
    """The target images to adapt on."""
    reading: Reading
    synthetic: bool
    few: list[Record] = dataclasses.field(default_factory=list)
    """Labelled target images that are learnt beside the source's."""

    @classmethod
    def of(cls, data: DataSet, class_map: Mapping[str, str]) -> "Task":
        """The source's training labels name the classes. All others are matched to them by name."""
        source, target, *_ = (*data.domains.values(), _NO_TARGET)
        source.labelled("train")
        declared = {
            name for d in (source, target) for names in d.classes.values() for name in names
        }
        used = {n for d in (source, target) for s in d.splits.values() for n in _names_in(s)}
        require_mapped_classes_exist(class_map, sorted(declared | used))
        names = source.classes.get("train") or source.classes.get(UNSPLIT, [])
        classes = renamed_classes(names, class_map)
        source, target = source.renamed(class_map), target.renamed(class_map)
        faults = Faults()
        for domain in (source, target):
            for split, records in domain.splits.items():
                faults.attempt(
                    require_known_classes, records, classes, f"{domain.origin} ({split})"
                )
        unlabelled = faults.attempt(target.find_unlabelled) or []
        faults.or_result(None)
        # Two label files may share one folder of images.
        target_only = without(unlabelled, itertools.chain(*source.splits.values()))
        if unlabelled and not target_only:
            log.warning("data.target holds only the source's own images: there is no gap to close.")
        aliases = {old: class_map.get(new, new) for old, new in data.aliases.items()}
        renaming, unlabelled = aliases | dict(class_map), target_only or unlabelled
        return cls(classes, renaming, source, target, unlabelled, data.reading, data.synthetic)

    @property
    def notes(self) -> list[str]:
        leaks = [
            f"Some of the {role}'s patients or files are in two splits, which flatters the scores. "
            "`check` names them."
            for role, domain in (("source", self.source), ("target", self.target))
            if any(shared_between_splits(domain))
        ]
        few = [
            f"The labels of {len(self.few)} target images were learnt, so this is not "
            "unsupervised adaptation."
        ]
        notes = *self.source.notes, *self.target.notes, *leaks, *(few if self.few else ())
        return list(dict.fromkeys(notes))

    def training_records(self, role: str) -> list[Record]:
        domain = self.source if role == "source" else self.target
        if not any(record.class_names for record in domain.labelled("train")):
            raise UserError(f"{domain.origin} has no box to train on.")
        return domain.labelled("train")

    def require_unlabelled(self) -> list[Record]:
        if not self.unlabelled:
            raise UserError(
                "There is no target image to adapt on. Set --config.data.target to a folder of "
                "images, or train with --config.method=source_only."
            )
        return self.unlabelled

    def with_classes(self, classes: Sequence[str]) -> "Task":
        """With the classes of a model that exists, in its order."""
        if new := [name for name in self.classes if name not in classes]:
            raise UserError(
                f"The labels have the class {listing(new)}, which the run's model lacks: it has "
                f"{listing(classes, 20)}. data.class_map renames or drops a class."
            )
        return dataclasses.replace(self, classes=tuple(classes))

    def without_held_out_target(self) -> "Task":
        """Leaves the files that the target's val and test splits draw on out of adaptation."""
        splits = self.target.splits
        held_out = [*splits.get("val", ()), *splits.get("test", ())]
        return dataclasses.replace(self, unlabelled=without(self.unlabelled, held_out))

    def members(self) -> dict[str, dict[str, list[str]]]:
        """The patients, or else the images, in each split of each domain."""
        return {
            role: {split: sorted({r.group for r in set_}) for split, set_ in domain.splits.items()}
            for role, domain in (("source", self.source), ("target", self.target))
        }


def _names_in(records: list[Record]) -> set[str]:
    return {name for record in records for name in record.class_names}
