"""Detect structures in an image, a volume, or a folder of them."""

import argparse
import dataclasses
import logging

from tomo_jax.commands.arguments import local_path
from tomo_jax.errors import UserError
from tomo_jax.progress import over_images

log = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--workdir", type=local_path, required=True, help="the run folder")
    add("--input", type=local_path, required=True, help="PNG, JPEG or NIfTI: a file or a folder")
    add("--output", type=local_path, required=True, help="the folder for detections and overlays")


def run(arguments: argparse.Namespace) -> None:
    from tomo_jax.data.pixels.finding import find_images
    from tomo_jax.inference.predictor import Predictor
    from tomo_jax.inference.writers import ImageResult, write_coco, write_csv
    from tomo_jax.reporting.overlays import write_overlay

    output, overlays = arguments.output, arguments.output / "overlays"
    predictor = Predictor.load(arguments.workdir)
    classes = predictor.card.classes
    faults: set[str] = set()

    def report(fault: UserError) -> None:
        if str(fault) not in faults:  # Every slice of a bad volume reports the same fault.
            faults.add(str(fault))
            log.error("%s", fault)

    every_frame = dataclasses.replace(predictor.card.reading, max_frames=None)
    records = find_images(arguments.input, every_frame, report)
    overlays.mkdir(parents=True, exist_ok=True)
    log.info("Predicting with %s.", predictor.card.summary)
    results = []
    for result in over_images(predictor.attempt(records), "Predicting", len(records)):
        if isinstance(result, UserError):
            report(result)
            continue
        name, frame = result.record.name, result.record.frame
        stem = name if frame is None else f"{name}.{frame:04}"
        write_overlay(overlays / f"{stem}.png", result, classes)
        results.append(ImageResult.of(result))
    if results:
        write_coco(output / "detections.json", results, classes)
        write_csv(output / "detections.csv", results)
        log.info("Wrote the detections of %d images to %s.", len(results), output)
    if faults:
        raise UserError(f"{len(faults)} of the files could not be read; see above.")
