"""Train several methods over several seeds, and tabulate their scores. Resumable."""

import argparse
import logging

from tomo_jax.commands.arguments import add_config, local_path
from tomo_jax.experiments.studies import STUDIES, plan_comparison

log = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_config(parser)
    rows = parser.add_mutually_exclusive_group(required=True)
    rows.add_argument("--methods", type=_names, help="built-in or the config file's, with commas")
    studies = "; ".join(f"{name}: {meaning}" for name, meaning in STUDIES.items())
    rows.add_argument("--study", choices=STUDIES, help=studies)
    parser.add_argument("--seeds", type=_count, default=3, help="runs of each method; default: 3")
    parser.add_argument("--split", choices=("val", "test"), default="test", help="default: test")
    parser.add_argument("--workdir", type=local_path, required=True, help="for runs and tables")


def run(arguments: argparse.Namespace) -> None:
    plan = plan_comparison(
        arguments.config,
        arguments.overrides,
        study=arguments.study,
        methods=arguments.methods or (),
        seeds=arguments.seeds,
        split=arguments.split,
    )

    from tomo_jax.experiments.comparison import compare
    from tomo_jax.experiments.outputs import write_figures, write_reports, write_tables

    document = compare(plan, arguments.workdir)
    print(write_tables(document, arguments.workdir))
    write_figures(document, plan, arguments.workdir)
    write_reports(document, plan, arguments.workdir)
    log.info("Wrote report.html, and compare.json, .md, .csv and .tex, to %s.", arguments.workdir)


def _names(text: str) -> list[str]:
    if not (names := [name.strip() for name in text.split(",") if name.strip()]):
        raise argparse.ArgumentTypeError("name at least one method")
    return names


def _count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from 1 up")
    return int(text)
