"""Cuts volumes, and series of volumes, into upright 8-bit slices."""

import dataclasses
import hashlib
import math
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from tomo_jax.data.limits import require_small_frames
from tomo_jax.data.pixels.frames import Decoded, reporting_failure
from tomo_jax.data.pixels.grey import Window, own_window, sample_of, to_grey
from tomo_jax.data.pixels.grids import Grid, nifti_proxy, open_grid, reporting_nifti
from tomo_jax.data.pixels.planes import Plane
from tomo_jax.data.reading import Reading
from tomo_jax.errors import UserError

_NORMALS = {"sagittal": 0, "coronal": 1, "axial": 2}
_MOST_MASK_VALUES = 16
_PNP_NAME = re.compile(r"image_(ct|mr)_\d+\.nii")
PNP_WINDOWS = {"ct": (-2.8, 3.2), "mr": (-1.8, 4.4)}
"""The usual range of values in PnP-AdaNet's release of MM-WHS."""


@dataclasses.dataclass(frozen=True, eq=False)
class Volume:
    """`Frames` on a grid. In a series, all slices of one point in time come before the next's."""

    path: Path
    grid: Grid
    axis: int
    pose: Plane
    saturate: float
    window: Window | None = None
    """None to take it from the volume's own values."""
    crop: tuple[slice, ...] = (slice(None),) * 3
    may_be_mask: bool = False
    """Whether to refuse the file if it holds only a few values."""

    @classmethod
    def open(cls, path: Path, reading: Reading, grid: Grid | None = None) -> "Volume":
        grid = grid or open_grid(path)
        shape, steps = grid.shape, grid.steps
        if reading.pnp_release and (released := _PNP_NAME.match(path.name.lower())):
            # Its records hold these arrays with both axes reversed, and rows first.
            pose = Plane((shape[1], shape[0]), swapped=True, flips=(True, True))
            unplaced = grid._replace(steps=None)
            return cls(path, unplaced, 2, pose, reading.saturate, PNP_WINDOWS[released[1]])
        if steps is None or not reading.orient or not abs(np.linalg.det(steps)) > 0:
            steps = None
        axis = _slice_axis(path, reading.slice_axis, steps)
        width, height = np.delete(shape[:3], axis).tolist()
        if min(width, height) < 4 or not math.prod(shape):
            raise UserError(
                f"{path} is {list(shape)}, so its slices would be {width}×{height} pixels. "
                "Check data.slice_axis."
            )
        size = height, width
        pose = Plane(size) if steps is None else Plane.upright(size, np.delete(steps, axis, 0))
        volume = cls(path, grid._replace(steps=steps), axis, pose, reading.saturate)
        with reporting_failure(path, "a volume", ValueError):
            require_small_frames(*pose.view_size, len(volume))
        return volume

    def __len__(self) -> int:
        return self._cropped_shape[self.axis] * math.prod(self.grid.shape[3:])

    @property
    def is_loop(self) -> bool:
        return len(self.grid.shape) > 3 or self.grid.repeats_places

    @property
    def plane(self) -> Plane:
        width, height = np.delete(self._cropped_shape, self.axis).tolist()
        return dataclasses.replace(self.pose, stored_size=(height, width))

    @property
    def _cropped_shape(self) -> list[int]:
        sides = zip(self.grid.shape[:3], self.crop, strict=True)
        return [len(range(side)[part]) for side, part in sides]

    def slices(self, voxels: np.ndarray) -> np.ndarray:
        """[slices, y, x] as stored, from this volume's voxels or its mask's."""
        stack = np.moveaxis(voxels[self.crop], self.axis, 0).swapaxes(1, 2)
        return np.moveaxis(stack, 3, 0).reshape(-1, *stack.shape[1:3]) if stack.ndim > 3 else stack

    def opening_digest(self) -> bytes:
        """Tells NIfTI videos apart by their length and first frames, without decoding the rest."""
        with reporting_nifti(self.path):
            stored = nifti_proxy(self.path)
            opening = np.asarray(stored[:, :, :2] if stored.ndim > 2 else stored, np.float32)
        return hashlib.sha256(repr(self.grid.shape).encode() + opening.tobytes()).digest()

    def decode(self, frames: Sequence[int]) -> Iterator[Decoded | UserError]:
        voxels, damaged = self.grid.read()
        slices, plane = self.slices(voxels), self.plane
        if damaged and self.axis != 2:
            raise next(iter(damaged.values()))
        if self.may_be_mask and 1 < len(np.unique(sample_of(slices))) <= _MOST_MASK_VALUES:
            raise UserError(
                f"{self.path} has so few values that it seems to be a mask. End its name in "
                "_label if it is, or in _image if it is a scan."
            )
        intact = np.delete(slices, list(damaged), 0) if damaged else slices
        window = self.window or own_window(intact, self.saturate)
        for frame in frames:
            values = slices[frame]
            yield damaged.get(frame) or Decoded(plane.view(to_grey(values, window)), values)


def _slice_axis(path: Path, wanted: str, steps: np.ndarray | None) -> int:
    if wanted not in _NORMALS:
        return int(wanted)
    if steps is None:
        raise UserError(
            f"data.slice_axis is {wanted}, but {path} has no orientation in its header, or "
            "data.orient is off. Give the array's axis: 0, 1 or 2."
        )
    return int(np.argmax(np.abs(steps[:, _NORMALS[wanted]]) / np.linalg.norm(steps, axis=1)))
