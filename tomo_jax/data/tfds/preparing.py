"""Writes a data set's prepared copy, whole or not at all."""

import contextlib
import dataclasses
import functools
import logging
import shutil
from pathlib import Path

import filelock

from tomo_jax.data.datasets.domain import DataSet
from tomo_jax.data.loading import survey
from tomo_jax.data.tfds.builders import builder_for, sets_of
from tomo_jax.data.tfds.layout import UNFINISHED, read_metadata
from tomo_jax.errors import UserError

log = logging.getLogger(__name__)


def prepare(data: DataSet, output: Path) -> Path:
    """Checks every image, then writes. Returns the folder of the copy."""
    # The images are listed once, so that volumes are decoded once.
    domains = {
        name: dataclasses.replace(domain, find_unlabelled=functools.cache(domain.find_unlabelled))
        for name, domain in data.domains.items()
    }
    data = dataclasses.replace(data, domains=domains)
    contents = {name: survey(records, workers=2) for name, records in sets_of(data).items()}
    builder, reading = builder_for(data, output), data.reading.stored
    folder = Path(builder.data_dir)
    folder.parent.mkdir(parents=True, exist_ok=True)
    try:
        with filelock.FileLock(folder.parent / ".lock", blocking=False):
            if folder.exists():
                stored = read_metadata(folder)
                before = reading | stored.get("reading", {})
                if (stored.get("contents"), before) != (contents, reading):
                    raise UserError(f"{folder} holds other data. Choose another --output.")
                log.info("%s already holds this data.", folder)
                return folder
            for leftover in folder.parent.glob(UNFINISHED):
                shutil.rmtree(leftover)
            builder.info.metadata["contents"] = contents
            with contextlib.redirect_stdout(None):  # TFDS would speak of downloading.
                builder.download_and_prepare()
    except filelock.Timeout as error:
        raise UserError(f"Another job is preparing {folder}.") from error
    except RuntimeError as error:  # ArrayRecord's writer raises nothing more exact.
        raise UserError(f"Cannot write {folder}: {error}") from error
    return folder
