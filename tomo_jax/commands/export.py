"""Write a run's model in forms that need no tomo_jax."""

import argparse
import importlib.util
import json
import logging
from importlib import resources
from typing import Any

from tomo_jax.commands.arguments import place
from tomo_jax.errors import Faults, UserError
from tomo_jax.runtime import remote
from tomo_jax.runtime.inputs import local_model

EXPORT_FORMAT = 2
log = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--workdir", type=place, required=True, help="the run folder, or an earlier export")
    add("--output", type=place, required=True, help="a new or empty folder")


def run(arguments: argparse.Namespace) -> None:
    import jax

    from tomo_jax.inference.exporting import as_jax_export, as_onnx
    from tomo_jax.inference.stored_model import read_model, write_model
    from tomo_jax.reporting.pages import write_page
    from tomo_jax.runtime.files import write_bytes, write_json

    output = remote.mirror(arguments.output)
    marker = output / "export.json"
    card, variables = read_model(arguments.workdir)
    present = remote.objects_below(output) or list(output.glob("*"))
    if present and not {marker, output / "model.json", output / "model.jax"} <= {*present}:
        raise UserError(f"{output} holds other files. Choose a new or empty --output.")
    sources = (local_model(arguments.workdir) / name for name in ("results.json", marker.name))
    results: dict[str, Any] = next(
        (json.loads(file.read_bytes()) for file in sources if file.exists()), {}
    )
    scores = {domain: results[domain] for domain in ("source", "target") if results.get(domain)}
    notes = results.get("data_notes", [])

    log.info("Exporting %s.", card.summary)
    faults = Faults()
    files = {
        "model.jax": as_jax_export(card, variables),
        "detect.py": resources.files("tomo_jax.inference").joinpath("standalone.py").read_bytes(),
    }
    if card.architecture.head != "fcos":
        log.info("Only FCOS converts to ONNX.")
    elif not importlib.util.find_spec("jax2onnx"):
        log.info("For ONNX too, install tomo-jax with the extra `onnx`.")
    elif converted := faults.attempt(as_onnx, card, variables):
        files["model.onnx"] = converted

    write_json(
        marker, {"format": EXPORT_FORMAT, "jax": jax.__version__, **scores, "data_notes": notes}
    )
    (output / "model.onnx").unlink(missing_ok=True)  # An earlier model's must not outlive it.
    write_model(output, card, variables)
    for name, content in files.items():
        write_bytes(output / name, content)
    facts = {"scores": scores, "notes": notes, "has_onnx": "model.onnx" in files}
    write_page(
        output / "MODEL_CARD.md", "model_card.md", card=card, jax_version=jax.__version__, **facts
    )
    remote.delete(file for file in present if file.name == "model.onnx" and not file.exists())
    remote.push(output)
    log.info("Wrote %s. MODEL_CARD.md says how to run it.", output)
    faults.or_result(None)
