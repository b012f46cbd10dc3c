"""Write a task's data as a TFDS data set (ArrayRecord)."""

import argparse
import logging

from tomo_jax.commands.arguments import add_config, place
from tomo_jax.runtime import remote
from tomo_jax.runtime.inputs import local_data

log = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_config(parser)
    parser.add_argument("--output", type=place, required=True, help="the TFDS data folder")


def run(arguments: argparse.Namespace) -> None:
    from tomo_jax.config.keys import KEYS
    from tomo_jax.config.settings import read_settings

    settings = read_settings(arguments.config, arguments.overrides)
    task, root, source, target, class_map = (
        settings.get(f"data.{name}", KEYS[f"data.{name}"].default)
        for name in ("task", "root", "source", "target", "class_map")
    )

    from tomo_jax.data.datasets.catalogue import load_data_set
    from tomo_jax.data.datasets.task import Task
    from tomo_jax.data.labels.classes import parse_class_map
    from tomo_jax.data.reading import Reading
    from tomo_jax.data.tfds.preparing import prepare

    data = load_data_set(
        task, local_data(root), [*map(local_data, (source, target))], Reading.of(task, settings)
    )
    data.reading.require_as_set(settings)
    Task.of(data, parse_class_map(class_map))  # Refuses now what training would refuse later.
    output = remote.mirror(arguments.output)
    remote.pull(output)  # A copy that is there already must not be replaced.
    folder = prepare(data, output)
    remote.push(folder, lambda file: file.name != "dataset_info.json")
    remote.push(folder)  # That file marks a copy as whole.
    log.info("Prepared. Train from the copy with --config.data.root=%s", folder)
