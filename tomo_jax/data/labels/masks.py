"""Turns masks into boxes."""

import dataclasses
import logging
import re
from collections.abc import Iterable

import cv2
import numpy as np

from tomo_jax.data.pixels.images import COLOUR, mask_values
from tomo_jax.data.reading import Reading
from tomo_jax.data.records import Labels
from tomo_jax.errors import UserError, listing

_MOST_VALUES = 255
log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class MaskReader:
    """Gives one box a class, round all of its pieces, so an outline gives its filled shape's."""

    names: dict[int, str]
    """By mask value; an empty name is background. With no names, every value is a class."""
    stray_pixels: int
    seen: dict[int, str] = dataclasses.field(default_factory=dict)
    """Each value met so far, with a file that holds it."""

    @classmethod
    def of(cls, reading: Reading) -> "MaskReader":
        names: dict[int, str] = {}
        for item in filter(str.strip, reading.mask_labels.split(",")):
            value, colon, name = (part.strip() for part in item.partition(":"))
            number = _number(value)
            if not colon or number in (0, *names):
                raise UserError(
                    f"data.mask_labels: cannot use {item!r}. Name each value above 0 once, as in "
                    "200:myocardium,500:lv, or a colour as #ff0000:lv."
                )
            names[number] = name
        return cls(names, reading.stray_pixels)

    def __call__(self, mask: np.ndarray, file: str) -> Labels:
        """The boxes of one [height, width] mask."""
        found = np.unique(mask[mask != 0])
        if len(found) > _MOST_VALUES or (found % 1 != 0).any():
            raise UserError(
                f"{file} is not a mask of classes: it holds {listing(found, 3)}. Was it resampled "
                "with interpolation?"
            )
        values: dict[str, list[int]] = {}
        for value in map(int, found):
            self.seen.setdefault(value, file)
            if name := self._name(value):
                values.setdefault(name, []).append(value)
        boxes = {name: self._box(np.isin(mask, same)) for name, same in values.items()}
        kept = {name: box for name, box in boxes.items() if box}
        return Labels(np.array([*kept.values()], np.float32).reshape(-1, 4), tuple(kept))

    @property
    def classes(self) -> list[str]:
        values: Iterable[int] = self.names or sorted(self.seen)
        return list(filter(None, dict.fromkeys(map(self._name, values))))

    def report_unnamed_values(self) -> None:
        if self.names and (unnamed := sorted(self.seen.keys() - self.names.keys())):
            log.warning(
                "Mask values that data.mask_labels does not name are background: %s.",
                listing(f"{_spelling(value)} (as in {self.seen[value]})" for value in unnamed),
            )

    def _name(self, value: int) -> str:
        return self.names.get(value, "") if self.names else _spelling(value)

    def _box(self, shape: np.ndarray) -> list[int]:
        pieces = cv2.connectedComponentsWithStats(np.ascontiguousarray(shape, np.uint8))[2][1:]
        pieces = pieces[pieces[:, cv2.CC_STAT_AREA] > self.stray_pixels]
        if not len(pieces):
            return []
        return [*pieces[:, :2].min(0), *(pieces[:, :2] + pieces[:, 2:4]).max(0)]


def _number(value: str) -> int:
    """Zero if it is neither a whole number nor a colour."""
    if not re.fullmatch(r"#[0-9a-fA-F]{6}", value):
        return int(value) if value.isdecimal() else 0
    return int(mask_values(np.frombuffer(bytes.fromhex(value[1:]), np.uint8)))


def _spelling(value: int) -> str:
    return f"#{value - COLOUR:06x}" if COLOUR <= value < 2 * COLOUR else str(value)
