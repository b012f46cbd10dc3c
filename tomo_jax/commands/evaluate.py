"""Score a run on a labelled set."""

import argparse
import logging

from tomo_jax.commands.arguments import local_path

log = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--workdir", type=local_path, required=True, help="the run folder")
    add("--input", type=local_path, required=True, help="a COCO file, or a labelled folder")
    add("--split", choices=("train", "val", "test"), default="test", help="default: test")
    add("--output", type=local_path, help="the folder for metrics.json; default: the workdir")


def run(arguments: argparse.Namespace) -> None:
    from tomo_jax.data.datasets.folders import read_domain
    from tomo_jax.data.labels.classes import require_known_classes
    from tomo_jax.data.loading import survey
    from tomo_jax.inference.predictor import Predictor
    from tomo_jax.reporting.scores import score, score_table
    from tomo_jax.runtime.files import write_json
    from tomo_jax.runtime.run_folder import RunFolder

    predictor = Predictor.load(arguments.workdir)
    card = predictor.card
    domain = read_domain(arguments.input, card.reading).renamed(card.class_map)
    records = domain.labelled(arguments.split)
    require_known_classes(records, card.classes, str(arguments.input))
    survey(records, workers=2)
    output = RunFolder(arguments.output or arguments.workdir)
    log.info("Scoring %s on %d images.", card.summary, len(records))
    metrics, _ = score(predictor, records, overlays=output.private / "evaluate")
    write_json(output.path / "metrics.json", metrics)
    print(score_table({**metrics["per_class"], "all classes": metrics}))
    log.info("Wrote %s.", output.path / "metrics.json")
