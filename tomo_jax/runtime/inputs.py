"""Local copies of the scans and models that a user names, if they are in a bucket."""

import os
from pathlib import Path

from tomo_jax.runtime import remote

_LABEL_FILES = (".json", ".csv", ".tsv", ".yaml", ".yml")
_OF_A_MODEL = ("model.json", "model.safetensors", "results.json", "export.json")


def local_scans(place: str) -> Path:
    """A label file comes with its folder, which holds the images."""
    path = remote.mirror(place)
    whole = path.parent if path.suffix.lower() in _LABEL_FILES else path
    remote.pull(whole, lambda file: not file.exists())
    return path


def local_data(value: str | None) -> str | None:
    """For a `data.*` key, which may also hold a domain's name."""
    return str(local_scans(value)) if value and value.startswith(remote.SCHEME) else value


def local_model(place: str | os.PathLike[str]) -> Path:
    """A file of weights; or of a run or an export, only the model and its scores."""
    path = remote.mirror(place)
    wanted = {path, *(path / name for name in _OF_A_MODEL)}
    remote.pull(
        path, lambda file: (file in wanted or file.parent == path / "model") and not file.exists()
    )
    return path
