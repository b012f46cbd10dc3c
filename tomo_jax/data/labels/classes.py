"""Class names: renaming them, and matching them between files."""

from collections.abc import Collection, Iterable, Mapping, Sequence

from tomo_jax.data.records import Record
from tomo_jax.errors import UserError, listing


def parse_class_map(text: str) -> dict[str, str]:
    """Reads `old:new,unwanted:`. An empty new name drops the class."""
    class_map = {}
    for item in filter(str.strip, text.split(",")):
        old, colon, new = (part.strip() for part in item.rpartition(":"))
        if not colon or not old or old in class_map:
            raise UserError(
                f"data.class_map: cannot use {item!r}. Name each class once, as old:new to rename "
                "it or old: to drop it, with commas between."
            )
        class_map[old] = new
    return class_map


def require_mapped_classes_exist(class_map: Mapping[str, str], known: Collection[str]) -> None:
    if unknown := sorted(set(class_map) - set(known)):
        raise UserError(
            f"data.class_map names the unknown class {listing(map(repr, unknown))}. "
            f"The data has {listing(known, 20)}."
        )


def renamed_classes(names: Iterable[str], class_map: Mapping[str, str]) -> tuple[str, ...]:
    """The classes that a class map leaves, in order and each once."""
    return tuple(filter(None, dict.fromkeys(class_map.get(name, name) for name in names)))


def require_known_classes(records: Iterable[Record], classes: Sequence[str], where: str) -> None:
    used = {name for record in records for name in record.class_names}
    if unknown := sorted(used - set(classes)):
        raise UserError(
            f"{where} has boxes of the unknown class {listing(map(repr, unknown))}; the classes "
            f"are {listing(classes, 20)}. Rename it in the label file. When training, "
            f"--config.data.class_map={unknown[0]}:NEW renames it, and an empty NEW drops it."
        )
