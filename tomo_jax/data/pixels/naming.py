"""What the name of a file says: its format, its split, and whether it is a mask."""

import functools
import re
import unicodedata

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
    r"|ground[_ -]?truths?"
)
_ROLE = re.compile(
    rf"(?is)(?P<stem>.*?)(?:(?:^|[/_.-])(?:(?P<scan>image)|(?P<mask>{_MASK_WORD})))?"
)
_IN_MASK_FOLDER = re.compile(rf"(?i)(^|/)({_MASK_WORD})/")
_HAS_MASK_WORD = re.compile(rf"(?i)(?<![a-z])({_MASK_WORD})(?![a-z])")
_ROLE_WORD = re.compile(rf"(?i)[_. -]?(?<![a-z])({_MASK_WORD}|images?|imgs?|imaging)(?![a-z])")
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


@functools.lru_cache(maxsize=4096)
def _folders(path: str) -> list[str]:
    return [_without_role(part) for part in path.split("/") if not _GENERIC_FOLDER.fullmatch(part)]


def folders_of(name: str) -> list[str]:
    """Those that tell files apart, unlike `images` and `labels`."""
    return _folders(name.rpartition("/")[0])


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


def mask_word(name: str) -> str | None:
    """The word that ends a mask's name, or names its folder."""
    in_folder = _IN_MASK_FOLDER.search(name)
    return _role(name)["mask"] or (in_folder[2] if in_folder else None)


def suggests_mask(name: str, anywhere: bool = False) -> bool:
    """With `anywhere`, a word within a folder's name counts too."""
    in_name = _HAS_MASK_WORD.search(name.rpartition("/")[2]) and not is_called_image(name)
    in_folders = anywhere and _HAS_MASK_WORD.search(name.rpartition("/")[0])
    return bool(in_name or in_folders or _IN_MASK_FOLDER.search(name))


def key_of(name: str) -> str:
    """What `img_7.png`, `7_0000.png` and `mask-7.png` have in common."""
    return _without_role(without_suffix(name.rpartition("/")[2]).removesuffix("_0000"))


def _without_role(text: str) -> str:
    return folded(_ROLE_WORD.sub("", text)).strip("_.- ")


def _role(name: str) -> re.Match[str]:
    match = _ROLE.fullmatch(without_suffix(name))
    assert match
    return match
