"""Cuts NIfTI volumes and videos into 8-bit slices."""

import contextlib
import dataclasses
import hashlib
import math
import re
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import nibabel
import numpy as np
from nibabel.filebasedimages import ImageFileError
from nibabel.spatialimages import HeaderDataError

from tomo_jax.data.pixels.frames import Decoded, Frame, FrameFile, Spool
from tomo_jax.data.pixels.planes import Plane
from tomo_jax.data.reading import Reading
from tomo_jax.data.records import Record, evenly_spaced
from tomo_jax.errors import UserError

MAX_VOXELS = 2_000_000_000
_NORMALS = {"sagittal": 0, "coronal": 1, "axial": 2}
_BLACK_SHARE = 0.005
_SAMPLED_VOXELS = 1_000_000
_MOST_MASK_VALUES = 16
_PNP_NAME = re.compile(r"image_(ct|mr)_\d+\.nii")
PNP_WINDOWS = {"ct": (-2.8, 3.2), "mr": (-1.8, 4.4)}
"""The usual range of values in PnP-AdaNet's release of MM-WHS."""
_UNREADABLE = OSError, EOFError, ValueError, zlib.error, ImageFileError, HeaderDataError

Window = tuple[float, float]
"""The values that become black and white."""


@dataclasses.dataclass(frozen=True)
class Volume:
    """A NIfTI file. Opening one reads only its header."""

    path: Path
    shape: tuple[int, ...]
    steps: np.ndarray | None
    """[3, 3]: one voxel's step in space along each axis. None if the header does not say."""
    axis: int
    pose: Plane
    saturate: float
    window: Window | None = None
    """None to take it from the volume's own values."""
    crop: tuple[slice, ...] = (slice(None),) * 3
    may_be_mask: bool = False
    """Whether to refuse the file if it holds only a few values."""

    @classmethod
    def open(cls, path: Path, reading: Reading) -> "Volume":
        with _reporting_failure(path):
            image: Any = nibabel.load(path)
            shape = (*image.shape, 1, 1)[:3]
            if math.prod(image.shape) > MAX_VOXELS:
                raise ValueError(f"it has more than {MAX_VOXELS:,} voxels")
            if math.prod(image.shape[3:]) != 1 or image.get_data_dtype().kind not in "iuf":
                raise ValueError(
                    f"it is {image.get_data_dtype()} {list(image.shape)}, and not one grey volume"
                )
        steps = image.affine[:3, :3].T
        if reading.pnp_release and (released := _PNP_NAME.match(path.name.lower())):
            # Its records hold these arrays with both axes reversed, and rows first.
            pose = Plane((shape[1], shape[0]), swapped=True, flips=(True, True))
            return cls(path, shape, None, 2, pose, reading.saturate, PNP_WINDOWS[released[1]])
        placed = reading.orient and (image.header["sform_code"] or image.header["qform_code"])
        if not placed or not abs(np.linalg.det(steps)) > 0:
            steps = None
        axis = _slice_axis(path, reading.slice_axis, steps)
        width, height = np.delete(shape, axis).tolist()
        if min(width, height) < 4 or not shape[axis]:
            raise UserError(
                f"{path} is {list(shape)}, so its slices would be {width}×{height} pixels. "
                "Check data.slice_axis."
            )
        size = height, width
        pose = Plane(size) if steps is None else Plane.upright(size, np.delete(steps, axis, 0))
        return cls(path, shape, steps, axis, pose, reading.saturate)

    def __len__(self) -> int:
        return self._cropped_shape[self.axis]

    @property
    def plane(self) -> Plane:
        width, height = np.delete(self._cropped_shape, self.axis).tolist()
        return dataclasses.replace(self.pose, stored_size=(height, width))

    @property
    def _cropped_shape(self) -> list[int]:
        return [len(range(side)[part]) for side, part in zip(self.shape, self.crop, strict=True)]

    def voxels(self) -> np.ndarray:
        with _reporting_failure(self.path):
            stored = self._proxy()
            unscaled = (stored.slope, stored.inter) == (1, 0)
            return np.asarray(stored, None if unscaled else np.float32).reshape(self.shape)

    def slices(self, voxels: np.ndarray) -> np.ndarray:
        """[slices, y, x] as stored, from this volume's voxels or its mask's."""
        return np.moveaxis(voxels[self.crop], self.axis, 0).swapaxes(1, 2)

    def opening_digest(self) -> bytes:
        """Tells videos apart by their length and first frames, without decoding the rest."""
        with _reporting_failure(self.path):
            stored = self._proxy()
            opening = np.asarray(stored[:, :, :2] if stored.ndim > 2 else stored, np.float32)
        return hashlib.sha256(repr(self.shape).encode() + opening.tobytes()).digest()

    def spread(self, most: int | None) -> list[int]:
        """At most `most` slices, evenly spaced."""
        return evenly_spaced(range(len(self)), most or len(self))

    def records(self, name: str, patient: str, frames: Sequence[int], spool: Spool) -> list[Record]:
        """Unlabelled records of the given slices."""
        file, plane = FrameFile(self.path, lambda: self._decode(frames), spool), self.plane
        return [Record(name, Frame(file, i), patient=patient, frame=i, plane=plane) for i in frames]

    def _proxy(self) -> Any:
        image: Any = nibabel.load(self.path, mmap=False)
        return image.dataobj

    def _decode(self, frames: Sequence[int]) -> Iterator[Decoded]:
        slices, plane = self.slices(self.voxels()), self.plane
        if self.may_be_mask and 1 < len(np.unique(_sample(slices))) <= _MOST_MASK_VALUES:
            raise UserError(
                f"{self.path} has so few values that it seems to be a mask. Name it "
                "NAME_label.nii.gz if it is, or NAME_image.nii.gz if it is a scan."
            )
        window = self.window or _own_window(slices, self.saturate)
        for frame in frames:
            yield Decoded(frame, plane.view(to_grey(slices[frame], window)), slices[frame])


def to_grey(values: np.ndarray, window: Window) -> np.ndarray:
    black, white = window
    scaled = (values.astype(np.float32) - black) * (255 / (white - black or 1))
    return np.round(np.nan_to_num(scaled).clip(0, 255)).astype(np.uint8)


def _own_window(slices: np.ndarray, saturate: float) -> Window:
    """Grey levels stay as they are. Other values are stretched, over the whole volume."""
    if slices.dtype == np.uint8:
        return 0, 255
    sample = _sample(slices)
    if not sample.size or ((sample >= 0) & (sample <= 255) & (sample % 1 == 0)).all():
        return 0, 255
    black, white = np.quantile(sample, [_BLACK_SHARE, 1 - saturate]).tolist()
    return black, white if white > black else float(sample.max())


def _sample(slices: np.ndarray) -> np.ndarray:
    # An odd step does not fall into step with the rows.
    sample = slices.flat[:: slices.size // _SAMPLED_VOXELS | 1]
    return sample[np.isfinite(sample)]


def _slice_axis(path: Path, wanted: str, steps: np.ndarray | None) -> int:
    if wanted not in _NORMALS:
        return int(wanted)
    if steps is None:
        raise UserError(
            f"data.slice_axis is {wanted}, but {path} has no orientation in its header, or "
            "data.orient is off. Give the array's axis: 0, 1 or 2."
        )
    return int(np.argmax(np.abs(steps[:, _NORMALS[wanted]]) / np.linalg.norm(steps, axis=1)))


@contextlib.contextmanager
def _reporting_failure(path: Path) -> Iterator[None]:
    try:
        yield
    except _UNREADABLE as error:
        reason = " ".join(str(error).split())
        raise UserError(f"Cannot read {path} as NIfTI: {reason}") from error
