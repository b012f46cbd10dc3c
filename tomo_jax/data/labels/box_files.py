"""Recognises the label files of a folder, and reads them into splits of records."""

import collections
import contextlib
import functools
import gc
import logging
import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from tomo_jax.data.labels import coco, labelme, table, voc, yolo
from tomo_jax.data.labels.attaching import Located, attach, locate
from tomo_jax.data.labels.entries import Entry, Sheet, labels_of, noting, read_text
from tomo_jax.data.labels.locating import Locator
from tomo_jax.data.pixels import naming
from tomo_jax.data.reading import Reading
from tomo_jax.data.records import Record
from tomo_jax.errors import Faults, listing
from tomo_jax.progress import over_images

_SPLIT_LIST = re.compile(r"(?i)(?:.*/)?(?:autosplit_)?(train|trainval|val|valid|test)\.txt")
log = logging.getLogger(__name__)


class Format(NamedTuple):
    suffixes: tuple[str, ...]
    recognises: Callable[[Path], bool]
    read: Callable[..., Sheet]
    one_file_an_image: bool


FORMATS = {
    "coco": Format((".json",), coco.is_coco, coco.read_coco, False),
    "yolo": Format((".txt",), yolo.is_yolo, yolo.read_yolo, True),
    "voc": Format((".xml",), voc.is_voc, voc.read_voc, True),
    "labelme": Format((".json",), labelme.is_labelme, labelme.read_labelme, True),
    "csv": Format((".csv", ".tsv"), table.is_table, table.read_table, False),
}


class LabelledSplit(NamedTuple):
    records: list[Record]
    classes: list[str]


def files_of(name: str, root: Path, names: Sequence[str]) -> Iterator[str]:
    """The files that a format recognises."""
    suffixes, recognises, *_ = FORMATS[name]
    return (n for n in names if n.lower().endswith(suffixes) and recognises(root / n))


@contextlib.contextmanager
def _without_collection() -> Iterator[None]:
    """Labels are millions of objects with no cycle, which the collector would search in vain."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


@_without_collection()
def read_box_files(
    name: str,
    files: list[str],
    beside: Sequence[str],
    locator: Locator,
    reading: Reading,
    legends: Sequence[Path] = (),
    alone: bool = False,
) -> dict[str | None, LabelledSplit]:
    """By split, with None for images that have none.

    `beside` are the set's other text files. With `alone`, the one file is not meant to cover the
    folder.
    """
    root, faults, legend = locator.root, Faults(), yolo.Legend()
    suffixes, _, read, one_file_an_image = FORMATS[name]
    if name == "yolo":
        legend = yolo.read_legend(legends, faults)
        read = functools.partial(read, legend=legend)
    if one_file_an_image:
        # An empty or damaged file is known by its image's name.
        others = (n for n in sorted({*beside} - {*files}) if n.lower().endswith(suffixes))
        files = sorted(files + [n for n in others if faults.attempt(_has_image, n, locator)])

    located: list[Located] = []
    declared: dict[str | None, list[str]] = collections.defaultdict(list)
    for file in over_images(files, "Reading labels", len(files)):
        entries, classes = read(root / file, faults)
        named = None if one_file_an_image else naming.split_of_word(file.rpartition("/")[2])
        by_legend = (legend.split_of_folder.get(folder) for folder in naming.folders_of(file))
        split = named or naming.split_of_folders(file) or next(filter(None, by_legend), None)
        declared[split] += [] if one_file_an_image and declared[split] else classes
        for entry in entries:
            entry = entry._replace(split=entry.split or split)
            located += filter(None, [faults.attempt(locate, entry, locator, one_file_an_image)])
    if one_file_an_image and not alone:
        located += _without_a_file(located, locator, are_background=name == "yolo")
    if one_file_an_image:
        located = _split_by_lists(located, beside, legend, locator, faults)
    if reading.split == "auto":
        located = _split_by_folders(located)

    splits = collections.defaultdict(list)
    labelled_by: dict[tuple[object, ...], Path] = {}
    for (entry, _), record in zip(located, attach(located, root, reading, faults), strict=True):
        if record and (key := (entry.split, record.name, record.frame)) in labelled_by:
            files_ = " and ".join(map(str, dict.fromkeys([labelled_by[key], entry.file])))
            faults.add(f"{record.pixels} is labelled twice, in {files_}. Keep one, or name it.")
        elif record:
            labelled_by[key] = entry.file
            splits[entry.split].append(record)
    used = sorted({n for entry, _ in located for n in entry.labels.names})
    everywhere = [n for names in declared.values() for n in names] or used
    return faults.or_result(
        {
            split: LabelledSplit(splits[split], [*dict.fromkeys(declared.get(split) or everywhere)])
            for split in [*splits, *(s for s, classes in declared.items() if classes and s)]
        }
    )


def _has_image(label: str, locator: Locator) -> bool:
    stem = naming.without_suffix(label.rpartition("/")[2])
    return not _SPLIT_LIST.fullmatch(label) and bool(locator.named_like(stem, label))


def _without_a_file(
    located: Sequence[Located], locator: Locator, are_background: bool
) -> list[Located]:
    """In YOLO an image with no label file shows nothing, unless such images are the majority."""
    known, entries = {name for _, name in located}, {}
    counts = collections.Counter[str]()
    for entry, name in located:
        folder = (name or "").rpartition("/")[0]
        entries[folder] = entry
        counts[folder] += 1
    bare = collections.defaultdict(list)
    for name in sorted(locator.names - known):
        if naming.suffix_of(name) in naming.IMAGES + naming.DICOM:
            bare[name.rpartition("/")[0]].append(name)
    empty, unlabelled = [], []
    for folder, names in bare.items():
        if are_background and len(names) <= counts[folder]:
            like = entries[folder]
            empty += [
                Located(Entry(like.file, n, labels_of([]), split=like.split), n) for n in names
            ]
        else:
            unlabelled += names
    for names, fate in (
        ([str(n) for _, n in empty], "show no structure"),
        (unlabelled, "are unlabelled"),
    ):
        if names:
            log.warning(
                "%d images in %s have no label file, and so %s: %s.",
                *(len(names), locator.root, fate, listing(names, 3)),
            )
    return empty


def _split_by_folders(located: list[Located]) -> list[Located]:
    """Labels that give no split follow their images' folders, if those split the whole set."""
    splits = []
    for entry, name in located:
        is_inside = name and not name.startswith(("/", "../"))
        if entry.split or not (split := is_inside and naming.split_of_folders(str(name))):
            return located
        splits.append(split)
    if "train" not in splits:
        return located
    return [
        Located(e._replace(split=s), name) for (e, name), s in zip(located, splits, strict=True)
    ]


def _split_by_lists(
    located: list[Located],
    beside: Sequence[str],
    legend: yolo.Legend,
    locator: Locator,
    faults: Faults,
) -> list[Located]:
    """Where the label file gives no split, a list such as train.txt may."""
    if all(entry.split for entry, _ in located):
        return located
    lists = {m[0]: m[1].lower() for m in map(_SPLIT_LIST.fullmatch, beside) if m}
    lists = {f: word for f, word in lists.items() if "main/" in f.lower()} or lists
    named = {f: legend.split_of_folder.get(naming.folded(f.rpartition("/")[2])) for f in beside}
    lists = {file: split for file, split in named.items() if split} or lists
    listed: dict[str | None, list[str | None]] = collections.defaultdict(list)
    for file, word in lists.items():
        if word == "trainval" and "train" in lists.values():
            continue
        with noting(faults, locator.root / file, "split"):
            for line in filter(None, map(str.strip, read_text(locator.root / file).splitlines())):
                name = faults.attempt(locator.find, line, file)
                listed[name].append(naming.split_of_word(word) or "train")
    return [
        Located(entry._replace(split=split), name)
        for entry, name in located
        for split in (
            [entry.split] if entry.split else dict.fromkeys(listed.get(name or "", [None]))
        )
    ]
