"""What the name of a file says: its format, its split, and whether it is a mask."""

import re
import unicodedata
from collections.abc import Iterable
from typing import NamedTuple

IMAGES = (".png", ".jpg", ".jpeg", ".bmp", ".tif", ".tiff")
VOLUMES = (".nii", ".nii.gz", ".nrrd", ".nhdr", ".mha", ".mhd")
VIDEOS = (".mp4", ".avi", ".mov", ".m4v")
DICOM = (".dcm", ".dicom", ".ima")
LABELS = (".json", ".xml", ".txt", ".csv", ".tsv", ".yaml", ".yml", ".names")
_SUFFIX = re.compile(
    rf"(?i)(?:{'|'.join(map(re.escape, IMAGES + VOLUMES + VIDEOS + DICOM + LABELS))})$"
)
_MASK_WORD = (
    r"labels?(?:tr|ts)?|masks?|segs?|segmentations?(?:class|object)?|gth?|manual|annotations?"
)
_ROLE = re.compile(
    rf"(?is)(?P<stem>.*?)(?:(?:^|[/_.-])(?:(?P<scan>image)|(?P<mask>{_MASK_WORD})))?"
)
_IN_MASK_FOLDER = re.compile(rf"(?i)(^|/)({_MASK_WORD})/")
_HAS_MASK_WORD = re.compile(rf"(?i)(?<![a-z])({_MASK_WORD})(?![a-z])[^/]*$")
_GENERIC_FOLDER = re.compile(
    rf"(?i){_MASK_WORD}|(jpeg|png)?images?(tr|ts)?|imgs?|src|scans?|data|default|dicoms?|\.*|\w:"
)
_SPLIT = r"(?P<train>train(?:ing)?)|(?P<val>val(?:id(?:ation)?)?)|(?P<test>test(?:ing)?)"
_SPLIT_FOLDER = re.compile(rf"(?i)(?:obj_)?(?:{_SPLIT})(?:\d{{4}}|[_ -]?(?:set|data|images))?")
_SPLIT_WORD = re.compile(rf"(?i)(?<![a-z])(?:{_SPLIT})(?![a-z])")


def suffix_of(name: str) -> str:
    """In lower case; empty unless it is one that we know, since DICOM names are full of dots."""
    match = _SUFFIX.search(name[-8:])
    return match[0].lower() if match else ""


def without_suffix(name: str) -> str:
    return name[: len(name) - len(suffix_of(name))]


def folded(name: str) -> str:
    """The same for all ways in which Windows and macOS spell a name."""
    return unicodedata.normalize("NFC", name).casefold()


def folders_of(name: str) -> list[str]:
    """Those that tell files apart, unlike `images` and `labels`."""
    return [folded(part) for part in name.split("/")[:-1] if not _GENERIC_FOLDER.fullmatch(part)]


def split_of_folders(name: str) -> str | None:
    matches = filter(None, map(_SPLIT_FOLDER.fullmatch, name.split("/")[:-1]))
    return next((match.lastgroup for match in matches), None)


def split_of_word(text: str) -> str | None:
    """For `instances_val2017.json`, or a table's cell."""
    match = _SPLIT_WORD.search(text)
    return match.lastgroup if match else None


def case_of(name: str) -> str:
    """What a scan's name shares with that of the mask beside it."""
    return _role(name)["stem"]


def is_called_image(name: str) -> bool:
    return bool(_role(name)["scan"])


class Sorted(NamedTuple):
    scans: list[str]
    """With the files that only their content can show to be DICOM."""
    masks: list[str]
    unused: list[str]
    """They seem to show labels, but are not named as any scan's mask."""


def sort_files(names: Iterable[str]) -> Sorted:
    """Tells scans from masks. A mask that passed for a scan would leak its labels."""
    scans: list[str] = []
    doubtful: list[str] = []
    for name in names:
        if (suffix := suffix_of(name)) not in LABELS:
            (doubtful if suffix in IMAGES + VOLUMES and _suggests_mask(name) else scans).append(
                name
            )
    stems = {_base(case_of(name)) for name in scans} if doubtful else set()
    masks, unused = [], []
    for name in doubtful:
        suffix = suffix_of(name)
        before_word = _HAS_MASK_WORD.sub("", without_suffix(name)).rstrip("_.-/ ")
        if suffix in IMAGES and stems.isdisjoint(map(_base, (case_of(name), before_word))):
            scans.append(name)  # Such as an image in a tool's `annotations` folder.
        elif (_role(name)["mask"] or _IN_MASK_FOLDER.search(name)) and ".jp" not in suffix:
            masks.append(name)
        else:
            unused.append(name)
    return Sorted(sorted(scans), masks, unused)


def _suggests_mask(name: str) -> bool:
    in_name = _HAS_MASK_WORD.search(name) and not is_called_image(name)
    return bool(in_name or _IN_MASK_FOLDER.search(name))


def _base(name: str) -> str:
    return folded(name.rpartition("/")[2])


def _role(name: str) -> re.Match[str]:
    match = _ROLE.fullmatch(without_suffix(name))
    assert match
    return match
