"""Detect structures in an image, a volume, a video, or a folder of them."""

import argparse
import logging
from collections.abc import Iterator

from tomo_jax.commands.arguments import add_reading_keys, place, reading_keys
from tomo_jax.errors import Faults, UserError
from tomo_jax.progress import over_images
from tomo_jax.runtime import remote
from tomo_jax.runtime.inputs import local_scans

log = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--workdir", type=place, required=True, help="the run folder, or an export")
    add("--input", type=place, required=True, help="a file or a folder")
    add("--output", type=place, required=True, help="the folder for detections and overlays")
    add("--threshold", type=_share, help="the least score; default: each class's own")
    add("--no-overlays", action="store_true", help="write no pictures, which is faster")
    add_reading_keys(parser, "modality", "series", "slice_axis", "window")


def run(arguments: argparse.Namespace) -> None:
    from tomo_jax.data.pixels.finding import find_scans
    from tomo_jax.data.threads import in_order, or_fault
    from tomo_jax.inference.predictor import Prediction, Predictor, Result
    from tomo_jax.inference.writers import write_results
    from tomo_jax.reporting.overlays import overlay_folder, write_overlay

    predictor = Predictor.load(arguments.workdir)
    card, output, faults = predictor.card, remote.mirror(arguments.output), Faults()
    scanned = local_scans(arguments.input)
    thresholds = card.thresholds_or(arguments.threshold)
    scans = find_scans(scanned, card.reading.changed(reading_keys(arguments)), faults)
    for message in faults.messages:
        log.error("%s", message)
    output.mkdir(parents=True, exist_ok=True)
    overlays = None if arguments.no_overlays else overlay_folder(output / "overlays")
    log.info("Predicting with %s.", card.summary)

    def finish(prediction: Prediction | UserError) -> Result:
        if isinstance(prediction, UserError):
            raise UserError(str(prediction))
        result = predictor.result(prediction, arguments.threshold)
        if overlays:
            frame = "" if result.frame is None else f".{result.frame:04}"
            path, shown = (
                overlays / f"{result.file_name}{frame}.png",
                prediction.detections.above(thresholds),
            )
            try:
                write_overlay(path, prediction.sample, shown, card.classes, result.missing)
            except OSError as error:  # Its boxes are still worth having.
                report(f"Cannot write {path}: {error.strerror}")
        return result

    def report(fault: object) -> None:
        if str(fault) not in faults.messages:
            faults.add(fault)
            log.error("%s", fault)

    def results() -> Iterator[Result]:
        predictions = predictor.attempt(record for scan in scans for record in scan.stream())
        finished = in_order(or_fault(finish), predictions, workers=2 if overlays else 0)
        for result in over_images(finished, "Predicting", sum(map(len, scans))):
            if isinstance(result, UserError):
                report(result)
            else:
                yield result

    folder = scanned if scanned.is_dir() else scanned.parent
    info = {
        "description": card.summary,
        "thresholds": thresholds,
        "image_folder": remote.as_given(str(folder.resolve())),
    }
    if count := write_results(output, results(), card.classes, info):
        log.info("Wrote the detections of %d images to %s.", count, output)
        log.info("review.csv there ranks them by how much they need a human look.")
    remote.push(output)
    if faults.messages:
        raise UserError(f"{len(faults.messages)} of the files failed; see above.")


def _share(text: str) -> float:
    if not 0 <= float(text) <= 1:
        raise argparse.ArgumentTypeError(f"{text} is not from 0 to 1")
    return float(text)
