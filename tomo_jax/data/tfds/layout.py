"""Where a prepared data set lies and what its splits are called. Light to import."""

import hashlib
import json
import os
import re
from pathlib import Path
from typing import Any

from tomo_jax.errors import UserError, listing

PREPARED_FORMAT = "1.0.0"
"""The builders' version. It covers the features, the splits' names and the metadata."""
UNLABELLED = "unlabelled"
UNFINISHED = "incomplete.*"
"""TFDS writes into a folder of this name, and renames it when it is whole."""
_METADATA = "metadata.json"
_DEPTHS = ("", "*/", "*/*/", "*/*/*/")


def split_name(domain: str, split: str) -> str:
    return f"{domain}_{split}"


def place_digest(place: str) -> str:
    """Stands for a file's path, so that records of one file are still known as such."""
    return hashlib.sha256(os.fsencode(place)).hexdigest()[:32]


def read_metadata(folder: Path) -> dict[str, Any]:
    try:
        return dict(json.loads((folder / _METADATA).read_bytes()))
    except (OSError, ValueError, TypeError) as error:
        raise UserError(f"{folder} is damaged ({error}). Prepare it again.") from error


def find_prepared(root: Path, task: str, view: str) -> Path | None:
    """The task's prepared copy, at or below the folder that `prepare` was given."""
    infos = (
        file for depth in _DEPTHS for file in root.absolute().glob(f"{depth}dataset_info.json")
    )
    whole = sorted(f.parent for f in infos if re.fullmatch(r"\d+\.\d+\.\d+", f.parent.name))
    metadata = {folder: read_metadata(folder) for folder in whole if (folder / _METADATA).exists()}
    found = [f for f, m in metadata.items() if (m.get("task"), m.get("view")) == (task, view)]
    if len(found) > 1:
        raise UserError(f"data.root holds several prepared copies: {listing(found)}. Name one.")
    if found and found[0].name != PREPARED_FORMAT:
        raise UserError(
            f"{found[0]} has format {found[0].name}; this release reads {PREPARED_FORMAT}. "
            "Upgrade tomo_jax."
        )
    if not found and any(any(root.glob(depth + UNFINISHED)) for depth in _DEPTHS[:-1]):
        raise UserError(f"data.root: `prepare` did not finish in {root}. Run it again.")
    return found[0] if found else None
