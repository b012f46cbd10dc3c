"""Detect structures in an image or a folder of images."""

import argparse
import logging

from tomo_jax.commands.arguments import local_path
from tomo_jax.errors import UserError
from tomo_jax.progress import over_images

log = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--workdir", type=local_path, required=True, help="the run folder")
    add("--input", type=local_path, required=True, help="a PNG or JPEG file, or a folder of them")
    add("--output", type=local_path, required=True, help="the folder for detections and overlays")


def run(arguments: argparse.Namespace) -> None:
    from tomo_jax.data.pixels import find_images
    from tomo_jax.inference.predictor import Predictor
    from tomo_jax.inference.writers import ImageResult, write_coco, write_csv
    from tomo_jax.reporting.overlays import write_overlay

    output, overlays = arguments.output, arguments.output / "overlays"
    records = find_images(arguments.input)
    predictor = Predictor.load(arguments.workdir)
    classes = predictor.card.classes
    overlays.mkdir(parents=True, exist_ok=True)
    log.info("Predicting with %s.", predictor.card.summary)
    results = []
    for result in over_images(predictor.attempt(records), "Predicting", len(records)):
        if isinstance(result, UserError):
            log.error("%s", result)
            continue
        name, (height, width, _) = result.record.name, result.sample.image.shape
        write_overlay(overlays / f"{name}.png", result, classes)
        results.append(ImageResult(name, height, width, result.detections))
    if results:
        write_coco(output / "detections.json", results, classes)
        write_csv(output / "detections.csv", results)
        log.info("Wrote the detections of %d images to %s.", len(results), output)
    if unread := len(records) - len(results):
        raise UserError(f"{unread} of {len(records)} images could not be read; see above.")
