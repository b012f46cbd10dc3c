"""Write a run's model in forms that need no tomo_jax."""

import argparse
import importlib.util
import json
import logging
from importlib import resources
from typing import Any

from tomo_jax.commands.arguments import local_path, run_path
from tomo_jax.errors import UserError

EXPORT_FORMAT = 1
log = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--workdir", type=run_path, required=True, help="the run folder, or an earlier export")
    add("--output", type=local_path, required=True, help="a new or empty folder")


def run(arguments: argparse.Namespace) -> None:
    import jax

    from tomo_jax.inference.exporting import as_jax_export, as_onnx
    from tomo_jax.inference.stored_model import read_model, write_model
    from tomo_jax.reporting.pages import write_page
    from tomo_jax.runtime.files import write_bytes, write_json

    output, marker = arguments.output, arguments.output / "export.json"
    card, variables = read_model(arguments.workdir)
    if not marker.exists() and output.exists() and any(output.iterdir()):
        raise UserError(f"{output} holds other files. Choose a new or empty --output.")
    sources = (arguments.workdir / name for name in ("results.json", marker.name))
    results: dict[str, Any] = next(
        (json.loads(file.read_bytes()) for file in sources if file.exists()), {}
    )
    scores = {domain: results[domain] for domain in ("source", "target") if results.get(domain)}
    notes = results.get("data_notes", [])

    log.info("Exporting %s.", card.summary)
    files = {
        "model.jax": as_jax_export(card, variables),
        "detect.py": resources.files("tomo_jax.inference").joinpath("standalone.py").read_bytes(),
    }
    if card.architecture.head != "fcos":
        log.info("Only FCOS converts to ONNX.")
    elif not importlib.util.find_spec("jax2onnx"):
        log.info("For ONNX too, install tomo-jax with the extra `onnx`.")
    else:
        files["model.onnx"] = as_onnx(card, variables)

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
    log.info("Wrote %s. MODEL_CARD.md says how to run it.", output)
