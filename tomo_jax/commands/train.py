"""Train a detector, or resume the run in the workdir; then score it."""

import argparse
from pathlib import Path

from tomo_jax.commands.arguments import add_config, place
from tomo_jax.runtime.remote import mirror


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_config(parser)
    parser.add_argument("--workdir", type=place, help="default: runs/CONFIG-METHOD")


def run(arguments: argparse.Namespace) -> None:
    from tomo_jax.config.resolution import method_in
    from tomo_jax.config.settings import read_settings

    settings = read_settings(arguments.config, arguments.overrides)
    method = method_in(settings)
    workdir = mirror(arguments.workdir or f"runs/{Path(arguments.config).stem}-{method}")

    # Imported only now, so that a mistake in the config is reported at once.
    from tomo_jax.runtime.run_folder import RunFolder
    from tomo_jax.training.run import Run

    Run.prepare(settings, RunFolder(workdir)).train()
