"""Reads a CSV of boxes, one a row, by the names of its columns."""

import collections
import csv
import io
import itertools
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tomo_jax.data.labels.entries import (
    Box,
    Entry,
    Sheet,
    bounds,
    labels_of,
    noting,
    numbers,
    opening,
    read_text,
    require_pixels,
    stated_size,
)
from tomo_jax.data.pixels.naming import split_of_word
from tomo_jax.errors import Faults

# Each column's spellings, without case or punctuation. The first that is present is used.
_SPELLINGS = {
    "image": "filename imagepath filepath imagename imagefile file image path fname img imageid",
    "class": "classname labelname class label category structure classid name",
    "x1": "xmin x1 left wmin",
    "y1": "ymin y1 top hmin",
    "x2": "xmax x2 right wmax",
    "y2": "ymax y2 bottom hmax",
    "x": "bboxx x",
    "y": "bboxy y",
    "cx": "xcenter centerx xcentre centrex cx",
    "cy": "ycenter centery ycentre centrey cy",
    "width": "bboxwidth bboxw w width",
    "height": "bboxheight bboxh h height",
    "image_width": "imagewidth",
    "image_height": "imageheight",
    "frame": "frame",
    "patient": "patient patientid",
    "split": "split",
}
_FORMS = [
    ("x1", "y1", "x2", "y2"),
    *((x, y, "width", "height") for x, y in (("x1", "y1"), ("x", "y"), ("cx", "cy"))),
]
_SEPARATORS, _ROWS_ABOVE_THE_HEADER = ",;\t|", 20
_ESCAPED_FORMULA = re.compile(r"^'(?=[=+\-@])")
_THOUSANDS = re.compile(r"-?[1-9]\d{0,2},\d{3}")


class _Header(NamedTuple):
    separator: str
    row: int
    cells: list[str]
    columns: dict[str, int]
    form: tuple[str, ...]


def is_table(path: Path) -> bool:
    return _find_header(opening(path)) is not None


def read_table(path: Path, faults: Faults) -> Sheet:
    """A row with an image and nothing else marks an image that shows no structure."""
    entries: dict[tuple[str, int | None], Entry] = {}
    boxes: dict[tuple[str, int | None], list[Box]] = collections.defaultdict(list)
    with noting(faults, path, "CSV"):
        text = read_text(path)
        if not (header := _find_header(text)):
            raise ValueError(
                "no row names its columns. They must be file_name, class, and x_min, y_min, x_max, "
                "y_max or x, y, width, height."
            )
        if twice := [i for i in header.columns.values() if header.cells.count(header.cells[i]) > 1]:
            raise ValueError(f"two columns are called {header.cells[twice[0]]}.")
        rows = dict(_rows(text, header))
        _require_plain_numbers(rows, header.form)
        for where, row in rows.items():
            with noting(faults, path, "CSV"):
                entry, box = _parse(path, row, header.form, where)
                if entries.setdefault(key := (entry.image, entry.frame), entry)[3:] != entry[3:]:
                    raise ValueError(f"{where} gives {entry.image} another size, patient or split.")
                boxes[key] += [box] if box else []
        ordered = sorted(entries, key=lambda key: (key[0], key[1] or 0))
        filled = [entries[key]._replace(labels=labels_of(boxes[key])) for key in ordered]
        require_pixels(filled)
        return Sheet(filled)
    return Sheet([])


def _plain(cells: list[str]) -> list[str]:
    return [re.sub(r"\(.*\)|[\W_]", "", cell.lower()) for cell in cells]


def _cells(text: str, separator: str) -> Iterator[list[str]]:
    try:
        yield from csv.reader(
            io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True
        )
    except csv.Error as error:
        raise ValueError(f"{error}. Is a quotation mark missing?") from error


def _find_header(text: str) -> _Header | None:
    for separator in _SEPARATORS:
        rows = itertools.islice(_cells(text[: 2**16], separator), _ROWS_ABOVE_THE_HEADER)
        for number, cells in enumerate(map(_plain, rows), 1):
            columns = {
                column: cells.index(found[0])
                for column, spellings in _SPELLINGS.items()
                if (found := [spelling for spelling in spellings.split() if spelling in cells])
            }
            for form in _FORMS:
                if {"image", "class", *form} <= columns.keys():
                    return _Header(separator, number, cells, columns, form)
    return None


def _rows(text: str, header: _Header) -> Iterator[tuple[str, dict[str, str]]]:
    for number, cells in enumerate(_cells(text, header.separator), 1):
        repeats_header = (
            cells and _plain(cells[:1]) == header.cells[:1] and _plain(cells) == header.cells
        )
        if number <= header.row or not "".join(cells).strip() or repeats_header:
            continue
        if "".join(cells[len(header.cells) :]).strip():
            raise ValueError(f"row {number} has more cells than the header.")
        padded = [_ESCAPED_FORMULA.sub("", cell.strip()) for cell in cells]
        padded += [""] * (len(header.cells) - len(cells))
        yield f"row {number}", {column: padded[i] for column, i in header.columns.items()}


def _require_plain_numbers(rows: dict[str, dict[str, str]], form: tuple[str, ...]) -> None:
    """A comma is a decimal mark, unless every one could also mark thousands."""
    commas = [(where, row[c]) for where, row in rows.items() for c in form if "," in row[c]]
    if commas and all(_THOUSANDS.fullmatch(cell) for _, cell in commas):
        raise ValueError(
            "{} has {}, which could be a decimal or thousands. Write numbers as 1234.5.".format(
                *commas[0]
            )
        )


def _parse(
    path: Path, row: dict[str, str], form: tuple[str, ...], where: str
) -> tuple[Entry, Box | None]:
    def whole(cell: str | None) -> int | None:
        return int(numbers([cell.replace(",", ".")], f"{where} has")[0]) if cell else None

    # Beside corners, `width` and `height` may be the image's or the box's, so they are not used.
    size = stated_size(whole(row.get("image_height")), whole(row.get("image_width")), where)
    split = split_of_word(row.get("split", ""))
    if not row["image"]:
        raise ValueError(f"{where} names no image.")
    if row.get("split") and not split:
        raise ValueError(f"{where} has the split {row['split']!r}, and not train, val or test.")
    image, patient = row["image"].replace("\\", "/"), row.get("patient") or None
    entry = Entry(path, image, labels_of([]), size, patient, whole(row.get("frame")), split)
    cells = [row[column].replace(",", ".") for column in form]
    if not any(cells):
        return entry, None
    if not row["class"]:
        raise ValueError(f"{where} has a box and no class.")
    first, second = np.reshape(numbers(cells, f"{where} has the box"), (2, 2))
    if "width" in form:
        first = first - second / 2 * ("cx" in form)
        second = first + second
    return entry, (bounds(np.array([first, second])), row["class"])
