"""Cloud TPU slices, by the names that they are ordered under."""

import math
from typing import NamedTuple

from tomo_jax.errors import UserError


class Generation(NamedTuple):
    compiler_name: str
    gibibytes: int
    peak_flops: float
    """A chip's, in bfloat16."""
    link_bytes: float
    """A second, one way, over one link between chips."""
    shapes: str
    cores_a_chip: int = 1
    """A slice's name counts cores."""


_FLAT = "2x2 2x4 4x4 4x8 8x8 8x16 16x16"
_CUBIC = "2x2x1 2x2x2 2x2x4 2x4x4 4x4x4 4x4x8 4x8x8 8x8x8"
GENERATIONS = {
    "v4": Generation("v4", 32, 275e12, 45e9, _CUBIC, cores_a_chip=2),
    "v5e": Generation("v5e", 16, 197e12, 45e9, _FLAT),
    "v5p": Generation("v5", 95, 459e12, 90e9, _CUBIC, cores_a_chip=2),
    "v6e": Generation("v6e", 32, 918e12, 90e9, _FLAT),
}


class Slice(NamedTuple):
    generation: Generation
    shape: str

    @property
    def chips(self) -> int:
        return math.prod(map(int, self.shape.split("x")))


def slice_named(name: str) -> Slice:
    slices = {
        f"{family}-{generation.cores_a_chip * each.chips}": each
        for family, generation in GENERATIONS.items()
        for each in (Slice(generation, shape) for shape in generation.shapes.split())
    }
    if not (found := slices.get(name.lower().replace("v5litepod", "v5e"))):
        raise UserError(f"--topology must be one of {', '.join(slices)}, not {name!r}.")
    return found
