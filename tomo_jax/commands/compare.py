"""Train several methods over several seeds, and tabulate their scores. Resumable."""

import argparse
import logging

from tomo_jax.commands.arguments import add_config, place
from tomo_jax.experiments.studies import STUDIES, plan_comparison
from tomo_jax.runtime import cluster, remote

log = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_config(parser)
    rows = parser.add_mutually_exclusive_group(required=True)
    rows.add_argument("--methods", type=_names, help="built-in or the config file's, with commas")
    studies = "; ".join(f"{name}: {meaning}" for name, meaning in STUDIES.items())
    rows.add_argument("--study", choices=STUDIES, help=studies)
    parser.add_argument("--seeds", type=_count, default=3, help="runs of each method; default: 3")
    parser.add_argument("--split", choices=("val", "test"), default="test", help="default: test")
    parser.add_argument(
        "--part", type=_part, help="K/N: train only the K-th of N shares of the runs"
    )
    parser.add_argument("--workdir", type=place, required=True, help="for runs and tables")


def run(arguments: argparse.Namespace) -> None:
    plan = plan_comparison(
        arguments.config,
        arguments.overrides,
        study=arguments.study,
        methods=arguments.methods or (),
        seeds=arguments.seeds,
        split=arguments.split,
    )

    from tomo_jax.experiments.comparison import compare, train_part
    from tomo_jax.experiments.outputs import write_figures, write_reports, write_tables

    workdir = remote.mirror(arguments.workdir)
    if arguments.part:
        train_part(plan, workdir, *arguments.part)
        log.info("When all parts are done, the same command without --part writes the tables.")
        return
    document = compare(plan, workdir)
    if cluster.rank():
        return
    print(write_tables(document, workdir))
    write_figures(document, plan, workdir)
    write_reports(document, plan, workdir)
    remote.push(workdir)
    log.info("Wrote report.html, and compare.json, .md, .csv and .tex, to %s.", workdir)


def _names(text: str) -> list[str]:
    if not (names := [name.strip() for name in text.split(",") if name.strip()]):
        raise argparse.ArgumentTypeError("name at least one method")
    return names


def _part(text: str) -> tuple[int, int]:
    number, _, count = text.partition("/")
    if _count(number) > _count(count):
        raise argparse.ArgumentTypeError(f"{text!r} is not K/N with K from 1 to N")
    return int(number), int(count)


def _count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from 1 up")
    return int(text)
