"""A labelled source domain and a target domain, with one list of classes."""

import dataclasses
import itertools
import logging
from collections.abc import Mapping, Sequence
from pathlib import Path

from tomo_jax.data.datasets.domain import UNSPLIT, Domain, read_domain, read_unlabelled
from tomo_jax.data.labels.classes import renamed_classes, require_mapped_classes_exist
from tomo_jax.data.records import Record, without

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
    synthetic: bool = False

    def without_held_out_target(self) -> "Task":
        """Leaves the images that the target's val and test splits list out of adaptation."""
        splits = self.target.splits
        held_out = [*splits.get("val", ()), *splits.get("test", ())]
        return dataclasses.replace(self, unlabelled=without(self.unlabelled, held_out))


def read_task(
    source_path: Path,
    target_path: Path | None,
    class_map: Mapping[str, str],
    aliases: Mapping[str, str],
    classes: Sequence[str] | None = None,
) -> Task:
    """Reads two domains from disk. Without `classes`, the source's training labels name them.

    `aliases` are a data set's other spellings, and apply before the user's `class_map`.
    """
    renaming = {old: class_map.get(new, new) for old, new in aliases.items()} | dict(class_map)
    source = read_domain(source_path, renaming)
    source.labelled("train")
    target = read_domain(target_path, renaming) if target_path else Domain("data.target", {}, {})

    declared = {name for d in (source, target) for names in d.classes.values() for name in names}
    require_mapped_classes_exist(class_map, sorted(declared.union(classes or ())))
    names = classes or source.classes.get("train") or source.classes.get(UNSPLIT, [])
    renamed = renamed_classes(names, renaming)
    source.require_known_classes(renamed)
    target.require_known_classes(renamed)
    unlabelled = read_unlabelled(target_path) if target_path else []
    # Two label files may share one folder of images.
    target_only = without(unlabelled, itertools.chain(*source.splits.values()))
    if unlabelled and not target_only:
        log.warning("data.target holds only the source's own images: there is no gap to adapt to.")
    unlabelled = target_only or unlabelled
    return Task(renamed, renaming, source, target, unlabelled)
