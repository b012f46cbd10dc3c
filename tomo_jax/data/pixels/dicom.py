"""One DICOM file: what its header says, and its frames as a viewer shows them."""

import dataclasses
import re
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pydicom
from pydicom import pixels

from tomo_jax.data.limits import require_small_frames
from tomo_jax.data.pixels.dicom_codecs import plugin_for
from tomo_jax.data.pixels.frames import Decoded, reporting_failure
from tomo_jax.data.pixels.grey import own_window, stretched, to_grey
from tomo_jax.data.pixels.grids import LPS_TO_RAS
from tomo_jax.data.pixels.planes import Plane
from tomo_jax.data.reading import Reading
from tomo_jax.data.records import evenly_spaced

_NOT_SCANS = ("SEG", "RTDOSE")  # They have pixels, which are labels.
_NO_ID = re.compile(r"(?i)[\W0]*|anon[a-z]*|unknown|none|removed")
_AXIAL = (1, 0, 0, 0, 1, 0)
_FRAMES_FOR_A_WINDOW = 8

# Scanners break the standard in small ways, and pydicom quotes the offending tag: a name, perhaps.
warnings.filterwarnings("ignore", module=r"pydicom\.")


class Header(NamedTuple):
    path: Path
    patient: str | None
    modality: str
    series: tuple[str, ...]
    """Its UID, number and description."""
    instance: int
    size: tuple[int, int]
    frames: int
    steps: np.ndarray
    """[2, 3]: one pixel's step in RAS space along x and y; axial if the file has no pose."""
    ends: np.ndarray | None
    """[2, 3]: where the first and the last frame lie. None unless they are grey slices."""


def read_header(path: Path) -> Header | None:
    """None for a file that holds no scan, such as a DICOMDIR or a report."""
    with _reporting(path):
        data = pydicom.dcmread(path, stop_before_pixels=True, force=True)
        kind = data.get("SOPClassUID") or data.file_meta.get("MediaStorageSOPClassUID")
        if not data.get("Rows") and (not kind or "Image Storage" in kind.name):
            raise ValueError("it is cut short, or is not DICOM")
        if not data.get("Rows") or data.get("Modality") in _NOT_SCANS:
            return None
        frames = int(data.get("NumberOfFrames") or 1)
        if frames < 1:
            raise ValueError(f"it has {frames} frames")
        first, last = _tags_of(data, 0), _tags_of(data, frames - 1)
        spacing: Any = first.get("PixelSpacing") or data.get("PixelAspectRatio") or ()
        down, across = spacing if np.size(spacing) == 2 and min(spacing) > 0 else (1, 1)
        pose = first.get("ImageOrientationPatient") or ()
        placed = np.size(pose) == 6 and np.cross(pose[:3], pose[3:]).any()
        steps = np.reshape(pose if placed else _AXIAL, (2, 3)) * [[across], [down]] * LPS_TO_RAS
        size = int(data.Rows), int(data.Columns)
        require_small_frames(*Plane.upright(size, steps).view_size, frames)
        ends = [tags.get("ImagePositionPatient") or () for tags in (first, last)]
        is_slice = placed and _is_grey(data) and all(np.size(end) == 3 for end in ends)
        id_ = str(data.get("PatientID") or "").strip()
        return Header(
            path=path,
            patient=str(data.get("StudyInstanceUID") or "") or None
            if _NO_ID.fullmatch(id_)
            else id_,
            modality=str(data.get("Modality") or ""),
            series=tuple(
                str(data.get(f"Series{tag}", ""))
                for tag in ("InstanceUID", "Number", "Description")
            ),
            instance=int(data.get("InstanceNumber") or 0),
            size=size,
            frames=frames,
            steps=steps,
            ends=np.array(ends, float) * LPS_TO_RAS if is_slice else None,
        )


@dataclasses.dataclass(frozen=True, eq=False)
class DicomFile:
    """The `Frames` of a file that is no part of a volume: a still, or a cine loop."""

    header: Header
    reading: Reading

    @property
    def path(self) -> Path:
        return self.header.path

    @property
    def plane(self) -> Plane:
        size = self.header.size
        return Plane.upright(size, self.header.steps) if self.reading.orient else Plane(size)

    @property
    def is_loop(self) -> bool:
        return len(self) > 1

    def __len__(self) -> int:
        return self.header.frames

    def decode(self, frames: Sequence[int]) -> Iterator[Decoded]:
        windowed, plane, window = self.reading.window != "stretch", self.plane, None
        for values in read_frames(self.path, frames, windowed):
            if values.dtype != np.uint8 and not window:
                # The same frames set the window whichever are wanted.
                spaced = evenly_spaced(range(len(self)), _FRAMES_FOR_A_WINDOW)
                sample = [*read_frames(self.path, spaced, windowed)] if self.is_loop else [values]
                window = own_window(np.stack(sample), self.reading.saturate)
            yield Decoded(plane.view(to_grey(values, window) if window else values), values)


def read_frames(path: Path, frames: Sequence[int], windowed: bool) -> Iterator[np.ndarray]:
    """uint8 grey or RGB where the file says how to show it; else its rescaled values."""
    with _reporting(path):
        data = pydicom.dcmread(path, force=True)
        data.file_meta.setdefault("TransferSyntaxUID", pydicom.uid.ImplicitVRLittleEndian)
        plugin = plugin_for(data.file_meta.TransferSyntaxUID)
        # Looking up a compressed frame may mean passing all before it.
        indices = None if len(frames) == int(data.get("NumberOfFrames") or 1) else frames
        decoded = pixels.iter_pixels(data, indices=indices, decoding_plugin=plugin)
        for frame in frames:
            if (stored := next(decoded, None)) is None:
                raise ValueError(f"it ends before frame {frame}")
            if _is_grey(data):
                yield _grey(stored, data, _tags_of(data, frame), windowed)
            elif data.PhotometricInterpretation == "PALETTE COLOR":
                colours = pixels.apply_color_lut(stored, data)[..., :3]
                yield (colours >> 8 if colours.max() > 255 else colours).astype(np.uint8)
            else:
                yield stored if stored.dtype == np.uint8 else stretched(stored)


def _grey(stored: np.ndarray, data: Any, tags: Any, windowed: bool) -> np.ndarray:
    scale, shift = float(tags.get("RescaleSlope") or 1), float(tags.get("RescaleIntercept") or 0)
    values = pixels.apply_modality_lut(stored, data) if data.get("ModalityLUTSequence") else stored
    if (scale, shift) != (1, 0):
        values = (values * scale + shift).astype(np.float32)
    centre, width = (np.ravel(tags.get(f"Window{x}") or 0)[0] for x in ("Center", "Width"))
    if windowed and width > 1:
        # PS3.3 C.11.2.1.2.1
        values = to_grey(values, (centre - width / 2, centre + width / 2 - 1))
    elif windowed and data.get("VOILUTSequence"):
        values = pixels.apply_voi(values.astype(np.int32), data)
    if data.PhotometricInterpretation != "MONOCHROME1":
        return values
    return 255 - values if values.dtype == np.uint8 else -values.astype(np.float32)


def _is_grey(data: Any) -> bool:
    return str(data.get("PhotometricInterpretation")).startswith("MONOCHROME")


def _tags_of(data: Any, frame: int) -> Any:
    """Enhanced files keep a frame's pose, rescale and window in functional groups."""
    groups = [
        *data.get("SharedFunctionalGroupsSequence", []),
        *data.get("PerFrameFunctionalGroupsSequence", [])[frame : frame + 1],
    ]
    if not groups:
        return data
    tags = pydicom.Dataset()
    tags.update(data)
    for group in groups:
        for element in group:
            if element.VR == "SQ" and element.value and not element.is_private:
                tags.update(element.value[0])
    return tags


def _reporting(path: Path) -> Any:
    return reporting_failure(path, "DICOM", Exception)  # pydicom raises many unrelated kinds.
