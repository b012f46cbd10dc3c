"""The headers and voxels of NIfTI, NRRD and MetaImage files."""

import math
import zlib
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import nibabel
import numpy as np
from nibabel.filebasedimages import ImageFileError
from nibabel.spatialimages import HeaderDataError

from tomo_jax.data import limits
from tomo_jax.data.pixels.frames import reporting_failure
from tomo_jax.errors import UserError

LPS_TO_RAS = np.array([[-1, -1, 1]])
"""DICOM and ITK count towards the patient's left and back, and NIfTI towards right and front."""
_NOT_NIFTI = OSError, EOFError, ValueError, zlib.error, ImageFileError, HeaderDataError


class Voxels(NamedTuple):
    values: np.ndarray
    """[x, y, z], or [x, y, z, time]."""
    damaged: Mapping[int, UserError] = {}
    """By z, the slices of a DICOM series that could not be read."""


class Grid(NamedTuple):
    shape: tuple[int, ...]
    steps: np.ndarray | None
    """[3, 3]: one voxel's step in RAS space along each axis. None if the header does not say."""
    read: Callable[[], Voxels]
    has_default_header: bool = False
    """True of a file that was saved from a plain array."""
    repeats_places: bool = False
    """True of a DICOM series that shows its slices at several times."""


def open_grid(path: Path) -> Grid:
    return _open_nifti(path) if ".nii" in path.name.lower()[-7:] else _open_with_itk(path)


def checked_shape(sides: tuple[int, ...], is_grey: bool = True) -> tuple[int, ...]:
    """Three sides, and a fourth if there are several points in time."""
    limits.require_at_most(math.prod(sides), limits.MAX_VOXELS, "voxels")
    if not is_grey or math.prod(sides[4:]) != 1:
        raise ValueError(f"it is {list(sides)}, and not a volume or series of single numbers")
    x, y, z, times = (*sides, 1, 1, 1)[:4]
    return (x, y, z) if times == 1 else (x, y, z, times)


def nifti_proxy(path: Path) -> Any:
    """Reads what it is sliced for. Use it within `reporting_nifti`."""
    image: Any = nibabel.load(path, mmap=False)
    return image.dataobj


def reporting_nifti(path: Path) -> Any:
    return reporting_failure(path, "NIfTI", _NOT_NIFTI)


def _open_nifti(path: Path) -> Grid:
    with reporting_nifti(path):
        image: Any = nibabel.load(path)
        shape = checked_shape(image.shape, image.get_data_dtype().kind in "iuf")

    def read() -> Voxels:
        with reporting_nifti(path):
            stored = nifti_proxy(path)
            unscaled = (stored.slope, stored.inter) == (1, 0)
            return Voxels(np.asarray(stored, None if unscaled else np.float32).reshape(shape))

    placed, steps = image.header["sform_code"] or image.header["qform_code"], image.affine[:3, :3].T
    return Grid(shape, steps if placed else None, read, np.array_equal(image.affine, np.eye(4)))


def _open_with_itk(path: Path) -> Grid:
    # Imported only now, since it takes a third of a second to load.
    import SimpleITK

    is_nrrd = path.suffix.lower() in (".nrrd", ".nhdr")
    failure = path, "NRRD" if is_nrrd else "MetaImage", (RuntimeError, ValueError, TypeError)

    def reader() -> Any:
        made = SimpleITK.ImageFileReader()
        made.SetImageIO("NrrdImageIO" if is_nrrd else "MetaImageIO")
        made.SetFileName(str(path))
        return made

    with reporting_failure(*failure):
        (header := reader()).ReadImageInformation()
        shape = checked_shape(header.GetSize(), header.GetNumberOfComponents() == 1)

    def read() -> Voxels:
        with reporting_failure(*failure):
            return Voxels(SimpleITK.GetArrayFromImage(reader().Execute()).T.reshape(shape))

    axes, steps = header.GetDimension(), np.eye(3)
    given = np.reshape(header.GetDirection(), (axes, axes)).T * np.c_[list(header.GetSpacing())]
    steps[:axes, :axes] = given[:3, :3]
    is_plain = np.array_equal(steps, np.eye(3)) and not any(header.GetOrigin())
    return Grid(shape, steps * LPS_TO_RAS, read, is_plain)
