"""One phantom image, made on demand from its anatomy, scanner and seed."""

import dataclasses
import zlib

import numpy as np

from . import head, heart, scene
from .render import render
from .scanner import HEIGHT, SCANNERS, WIDTH
from .shapes import Part

CLASSES: dict[str, tuple[str, ...]] = {"heart": heart.CLASSES, "head": head.CLASSES}

_SAMPLERS = {"heart": heart.sample, "head": head.sample}


@dataclasses.dataclass(frozen=True)
class PhantomImage:
    """A fetus seen by a scanner. The same seed on another scanner is another fetus."""

    anatomy: str
    scanner: str
    seed: int
    without: str | None = None
    """A class that is neither painted nor boxed."""

    def __post_init__(self) -> None:
        if self.anatomy not in CLASSES:
            raise ValueError(f"unknown anatomy {self.anatomy!r}; choose from {list(CLASSES)}")
        if self.scanner not in SCANNERS:
            raise ValueError(f"unknown scanner {self.scanner!r}; choose from {list(SCANNERS)}")
        if self.seed < 0:
            raise ValueError(f"the seed must not be negative, got {self.seed}")

    @property
    def place(self) -> str:
        return f"{self.anatomy}/{self.scanner}/{self.seed}" + (
            f"-{self.without}" if self.without else ""
        )

    def structures(self) -> tuple[np.ndarray, tuple[str, ...]]:
        """Float32 [n, 4] xyxy boxes in pixels, and their class names. Nothing is rendered."""
        boxes, names = [], []
        for piece in self._fetus(self._generator()):
            if piece.label is not None:
                points = piece.outlines[: piece.boxed]
                x, y = points.real, points.imag
                boxes.append((x.min(), y.min(), x.max(), y.max()))
                names.append(piece.label)
        pixels = np.array(boxes) * HEIGHT + (WIDTH / 2, 0, WIDTH / 2, 0)
        return pixels.clip(0, (WIDTH, HEIGHT, WIDTH, HEIGHT)).astype(np.float32), tuple(names)

    def read(self) -> np.ndarray:
        """The uint8 [HEIGHT, WIDTH, 1] image."""
        rng = self._generator()
        fetus = self._fetus(rng)  # first, so that it is the one that `structures` draws
        scanner = SCANNERS[self.scanner].adjusted(rng)
        return render([*scene.surroundings(scanner.zoom, rng), *fetus], scanner, rng)[..., None]

    def fingerprint(self) -> bytes:
        """Not taken from the pixels, whose rounding can differ between processors."""
        return self.place.encode()

    def _generator(self) -> np.random.Generator:
        domain = zlib.crc32(f"{self.anatomy}/{self.scanner}".encode())
        return np.random.default_rng([domain, self.seed])

    def _fetus(self, rng: np.random.Generator) -> list[Part]:
        parts = scene.place(_SAMPLERS[self.anatomy](rng), SCANNERS[self.scanner].zoom, rng)
        return [piece for piece in parts if not self.without or piece.label != self.without]
