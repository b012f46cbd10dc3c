"""Score a run on a labelled set."""

import argparse
import logging

from tomo_jax.commands.arguments import add_reading_keys, place, reading_keys
from tomo_jax.runtime import cluster, remote
from tomo_jax.runtime.inputs import local_scans

log = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--workdir", type=place, required=True, help="the run folder")
    add("--input", type=place, required=True, help="a label file, or a labelled folder")
    add("--split", choices=("train", "val", "test"), default="test", help="default: test")
    add("--domain", help="a domain, if --input is a paper's data set or the output of `prepare`")
    add("--output", type=place, help="the folder for metrics.json; default: the workdir")
    add_reading_keys(parser, "label_format", "mask_labels", "blank_masks", "modality", "series")


def run(arguments: argparse.Namespace) -> None:
    from tomo_jax.data.datasets.catalogue import load_domain
    from tomo_jax.data.datasets.domain import UNSPLIT
    from tomo_jax.data.datasets.folders import read_domain
    from tomo_jax.data.labels.classes import require_known_classes
    from tomo_jax.data.loading import survey
    from tomo_jax.inference.predictor import Predictor
    from tomo_jax.reporting.scores import score, score_table
    from tomo_jax.runtime.files import write_json
    from tomo_jax.runtime.run_folder import RunFolder

    predictor, labelled = Predictor.load(arguments.workdir), local_scans(arguments.input)
    card = predictor.card
    reading = card.reading.changed(reading_keys(arguments))
    if arguments.domain:
        domain = load_domain(card.task, labelled, arguments.domain, reading)
    else:
        domain = read_domain(labelled, reading)
    if card.task != "custom" and not arguments.domain and domain.splits.keys() <= {UNSPLIT}:
        log.warning("If this is the paper's data set, give its root and --domain for its splits.")
    records = domain.renamed(card.class_map).labelled(arguments.split)
    if UNSPLIT in domain.splits:
        log.info("%s has no splits, so all of it is scored.", labelled)
    require_known_classes(records, card.classes, str(labelled))
    survey(records, workers=2)
    output = RunFolder(remote.mirror(arguments.output or arguments.workdir))
    log.info("Scoring %s on %d images.", card.summary, len(records))
    overlays = None if cluster.rank() else output.private / "evaluate"
    metrics = score(predictor, records, overlays).metrics
    if cluster.rank():
        return
    write_json(output.path / "metrics.json", metrics)
    remote.push(output.path)
    print(score_table({**metrics["per_class"], "all classes": metrics}))
    log.info("Wrote %s.", output.path / "metrics.json")
