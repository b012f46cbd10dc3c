"""What every reader returns."""

import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple, Protocol, TypeVar

import numpy as np

from tomo_jax.data.pixels.planes import Plane

T = TypeVar("T")
_GOLDEN_RATIO = 0.618034


class Pixels(Protocol):
    """Where an image comes from. `str()` names it in messages."""

    @property
    def place(self) -> str:
        """The same for all images of one file, however its path is spelt."""

    def read(self) -> np.ndarray:
        """uint8 [height, width, 1 or 3], RGB. Raises `UserError` if it cannot."""

    def fingerprint(self) -> bytes:
        """Depends on the content and not on the place."""


class Labels(NamedTuple):
    boxes: np.ndarray
    """float32 [n, 4], xyxy in the image's own pixels."""
    names: tuple[str, ...]

    def select(self, keep: np.ndarray) -> "Labels":
        """The boxes where the mask is true."""
        return Labels(self.boxes[keep], tuple(self.names[i] for i in np.flatnonzero(keep)))

    def renamed(self, class_map: Mapping[str, str]) -> "Labels":
        """Applies a class map, in which an empty name drops the class."""
        names = tuple(class_map.get(name, name) for name in self.names)
        return Labels(self.boxes, names).select(np.array([name != "" for name in names], bool))

    def within(self, height: int, width: int) -> "Labels":
        """The boxes cut to an image, less those that have no area there."""
        boxes = np.clip(self.boxes, 0, np.array([width, height] * 2, np.float32))
        return Labels(boxes, self.names).select((boxes[:, 2:] > boxes[:, :2]).all(-1))


@dataclasses.dataclass(frozen=True, slots=True)
class Record:
    name: str
    """The name of the image's file within its set."""
    pixels: Pixels
    labels: Labels | None = None
    """None for an unlabelled image, which is not the same as one with no box."""
    stated_size: tuple[int, int] | None = None
    """Height and width, as stored, if a label file gives them."""
    patient: str | None = None
    frame: int | None = None
    """The image's index in a volume or video."""
    plane: Plane | None = None
    """How a slice's pixels, and so its boxes, differ from the stored ones."""
    in_loop: bool = False

    @property
    def group(self) -> str:
        """Images of one group are not independent: they share a split, and resample together."""
        return self.name if self.patient is None else self.patient

    @property
    def class_names(self) -> tuple[str, ...]:
        """The class of each box."""
        return self.labels.names if self.labels else ()


def evenly_spaced(items: Sequence[T], most: int) -> list[T]:
    """At most `most` items, from the middles of equal stretches."""
    count = min(most, len(items))
    return [items[(2 * i + 1) * len(items) // (2 * count)] for i in range(count)]


def staggered(items: Sequence[T], most: int) -> list[T]:
    """As `evenly_spaced`, but never in step with a cycle, such as the slices of a cine volume."""
    count = min(most, len(items))
    stretches = [
        items[i * len(items) // count : (i + 1) * len(items) // count] for i in range(count)
    ]
    return [
        stretch[int(i * _GOLDEN_RATIO % 1 * len(stretch))] for i, stretch in enumerate(stretches)
    ]


def without(records: Iterable[Record], others: Iterable[Record]) -> list[Record]:
    """The records that come from none of the others' files."""
    places = {other.pixels.place for other in others}
    return [record for record in records if record.pixels.place not in places]
