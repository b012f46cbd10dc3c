"""`gs://` places. Each has a local mirror, so that all other code reads and writes plain files."""

import functools
import importlib.util
import os
import tempfile
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from tomo_jax.errors import UserError
from tomo_jax.progress import progress_bar

SCHEME = "gs://"
_SYNCED = (0, 0)
"""The times of a mirrored file that equals its object. Writing to it gives it others."""
_THREADS = 16


def mirror(place: str | os.PathLike[str]) -> Path:
    """The local path that stands for a place. Copies nothing."""
    if not (text := os.fspath(place)).startswith(SCHEME):
        return Path(text).expanduser()
    parts = text.removeprefix(SCHEME).rstrip("/").split("/")
    if {"", ".", ".."} & set(parts):
        raise UserError(f"{text} is not of the form gs://BUCKET/FOLDER.")
    return Path(_mirrors().name, *parts)


def is_mirror(path: Path) -> bool:
    return bool(_mirrors.cache_info().currsize) and path.is_relative_to(_mirrors().name)


def as_given(text: str) -> str:
    """A message with each mirror's path spelt as its URL."""
    return text.replace(f"{_mirrors().name}/", SCHEME) if _mirrors.cache_info().currsize else text


def objects_below(path: Path) -> list[Path]:
    """The mirrors of the object at a place, or of all below it."""
    keys = on_bucket("list", path, lambda bucket, key: bucket.find(key)) if is_mirror(path) else ()
    # A name that ends in a slash is a folder's marker.
    return [mirror(SCHEME + key.lstrip("/")) for key in keys if not key.endswith("/")]


def pull(path: Path, wanted: Callable[[Path], bool] = lambda _: True) -> None:
    """Copies the objects at or below a place to its mirror. Does nothing for a local path."""

    def get(file: Path) -> None:
        file.parent.mkdir(parents=True, exist_ok=True)
        on_bucket("read", file, lambda bucket, key: bucket.get_file(key, str(file)))
        os.utime(file, _SYNCED)

    _for_each(get, filter(wanted, objects_below(path)), "Downloading")


def push(path: Path, wanted: Callable[[Path], bool] = lambda _: True) -> None:
    """Uploads the files at or below a mirror that have changed. Each arrives whole, or not."""

    def put(file: Path) -> None:
        os.utime(file, _SYNCED)  # First, since a log may grow while it is sent.
        try:
            content = file.read_bytes()
            on_bucket("write", file, lambda bucket, key: bucket.pipe_file(key, content))
        except UserError:
            os.utime(file)
            raise

    files = (file for file in (path, *path.rglob("*")) if file.is_file()) if is_mirror(path) else ()
    _for_each(put, (file for file in files if file.stat().st_mtime and wanted(file)), "Uploading")


def delete(files: Iterable[Path]) -> None:
    """Deletes the objects that these mirrors stand for. Does nothing for a local path."""

    def remove(file: Path) -> None:
        on_bucket("delete", file, lambda bucket, key: bucket.rm_file(key))

    _for_each(remove, filter(is_mirror, files), "Deleting")


def on_bucket(action: str, path: Path, operation: Callable[[Any, str], Any]) -> Any:
    """Calls the operation with the file system and the path's key."""
    try:
        return operation(_file_system(), path.relative_to(_mirrors().name).as_posix())
    except UserError:
        raise
    except Exception as error:  # gcsfs raises many unrelated kinds.
        raise UserError(as_given(f"Cannot {action} {path}: {error!r:.300}")) from error


def _for_each(transfer: Callable[[Path], Any], files: Iterable[Path], title: str) -> None:
    if chosen := list(files):
        with ThreadPoolExecutor(_THREADS) as pool:
            list(progress_bar(title, len(chosen), pool.map(transfer, chosen), unit="file"))


def _file_system() -> Any:
    if not importlib.util.find_spec("gcsfs"):
        raise UserError("For gs:// paths, install tomo-jax with the extra `gcs`.")
    import gcsfs

    return gcsfs.GCSFileSystem(use_listings_cache=False)


@functools.cache
def _mirrors() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory(prefix="tomo_jax_")
