"""Finds the image that a label file means, though its paths be another machine's."""

import collections
import functools
import posixpath
import re
import urllib.parse
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

from tomo_jax.data.pixels.naming import (
    folded,
    folders_of,
    split_of_folders,
    split_of_word,
    without_suffix,
)
from tomo_jax.errors import UserError, listing

IMAGE_FOLDERS = ("src", "images")
_UPLOAD_PREFIX = re.compile(r"^[0-9a-f]{8}(-|__)")  # Label Studio's.
_ABSOLUTE = re.compile(r"/|\w+:|\.\./")


class Locator:
    """All names are relative to the root, with forward slashes."""

    def __init__(self, root: Path, names: Iterable[str]) -> None:
        self.root, self.names = root, frozenset(names)

    def find(self, written: str, label: str) -> str | None:
        """The image that the file `label` calls `written`. Refuses to choose among several."""
        return self.exactly(written, label) or self.loosely(written, label)

    def loosely(self, written: str, label: str) -> str | None:
        written = written.replace("\\", "/")
        for spelling in _spellings(written):
            base = folded(spelling.rpartition("/")[2])
            if alike := self._by_stem.get(without_suffix(base)):
                same_suffix = [n for n in alike if folded(n.rpartition("/")[2]) == base]
                return self._nearest(same_suffix or alike, spelling, label)
        return None

    def exactly(self, written: str, label: str) -> str | None:
        written, here = written.replace("\\", "/"), posixpath.dirname(label)
        for folder in (*IMAGE_FOLDERS, ""):
            name = posixpath.normpath(posixpath.join(here, folder, written))
            if name in self.names:
                return name
        # A file elsewhere, or behind a second link to a folder, is not in the listing.
        for folder in (*IMAGE_FOLDERS, ""):
            if _is_file(self.root / (name := posixpath.join(here, folder, written))):
                return name
        return None

    def named_like(self, stem: str, label: str) -> str | None:
        """The image with this stem that lies nearest to the file `label`."""
        alike = self._by_stem.get(folded(stem))
        return self._nearest(alike, stem, label) if alike else None

    def _nearest(self, candidates: Collection[str], written: str, label: str) -> str | None:
        own = {*folders_of(written), *folders_of(urllib.parse.unquote(written))}
        context = own | set(folders_of(label))
        # A label file that is named after its image says nothing by its name.
        stem = without_suffix(label.rpartition("/")[2])
        split = split_of_folders(label) or (
            None if folded(stem) in self._by_stem else split_of_word(stem)
        )
        is_relative = not _ABSOLUTE.match(written)

        def contradicts(folders: set[str]) -> bool:
            # The image is missing from the folder that is meant, and another has its name.
            elsewhere = bool(folders - context) and bool((context - folders) & self._folders)
            return elsewhere or (is_relative and bool(own and folders) and own.isdisjoint(folders))

        ranks = collections.defaultdict(list)
        for name in self._narrowed(candidates, context):
            in_other_split = split in self._splits and split_of_folders(name) not in (split, None)
            if not contradicts(folders := set(folders_of(name))) and not in_other_split:
                beside = posixpath.dirname(name) == posixpath.dirname(label)
                ranks[len(folders & context), -len(folders - context), beside].append(name)
        best = sorted(ranks[max(ranks)]) if ranks else [None]
        if len(best) > 1:
            raise UserError(
                f"{self.root / label} means {written}, which could be {listing(best, 3, ' or ')}. "
                "Give the labels the images' folders, or the images different names."
            )
        return best[0]

    def _narrowed(self, candidates: Collection[str], context: set[str]) -> Collection[str]:
        """Every patient's folder may hold a 001.png, and comparing all of them would be slow."""
        if len(candidates) < 16:
            return candidates
        stem = without_suffix(folded(next(iter(candidates)).rpartition("/")[2]))
        inside = filter(None, (self._by_folder.get((folder, stem)) for folder in context))
        return min(inside, key=len, default=candidates)

    @functools.cached_property
    def _by_stem(self) -> dict[str, list[str]]:
        index = collections.defaultdict(list)
        for name in self.names:
            index[without_suffix(folded(name.rpartition("/")[2]))].append(name)
        return index

    @functools.cached_property
    def _by_folder(self) -> dict[tuple[str, str], list[str]]:
        index = collections.defaultdict(list)
        for stem, names in self._by_stem.items():
            for name in names:
                for folder in set(folders_of(name)):
                    index[folder, stem].append(name)
        return index

    @functools.cached_property
    def _splits(self) -> set[str]:
        return {split for folder in self._folders if (split := split_of_folders(f"{folder}/"))}

    @functools.cached_property
    def _folders(self) -> set[str]:
        return {f for d in {posixpath.dirname(n) for n in self.names} for f in folders_of(f"{d}/")}


def _spellings(written: str) -> Iterator[str]:
    yield written
    # Label Studio writes URLs, such as /data/local-files/?d=scans/a%20b.png.
    yield (unquoted := urllib.parse.unquote(written).replace("?d=", "/"))
    folder, slash, base = unquoted.rpartition("/")
    yield folder + slash + _UPLOAD_PREFIX.sub("", base)


def _is_file(path: Path) -> bool:
    try:
        return path.is_file()
    except OSError:  # A name that is too long for this system.
        return False
