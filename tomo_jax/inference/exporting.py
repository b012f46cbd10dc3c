"""Converts a model for programs that do not have this package."""

import contextlib
import functools
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np

from tomo_jax.errors import UserError
from tomo_jax.inference.predictor import best_boxes
from tomo_jax.inference.stored_model import ModelCard
from tomo_jax.models.detector import Detector
from tomo_jax.ops.portable import portable_operations

PLATFORMS = ("cpu", "cuda", "tpu")


def as_jax_export(card: ModelCard, variables: dict[str, Any]) -> bytes:
    """From one canvas to its boxes, labels and scores after suppression, weights included."""
    find = functools.partial(best_boxes, _detector(card), card.decoding, jax.device_put(variables))
    program = jax.jit(lambda images: tuple(find(images)))
    with portable_operations(), _without_source_paths():
        return bytes(jax.export.export(program, platforms=PLATFORMS)(_canvas(card)).serialize())


def as_onnx(card: ModelCard, variables: dict[str, Any]) -> bytes:
    """From one canvas to every cell's boxes and class scores. Needs the extra `onnx`."""
    from jax2onnx import to_onnx

    weights = jax.device_put(variables)

    def network(images: Any) -> tuple[Any, Any]:
        boxes, scores = _detector(card).apply(weights, images)
        return boxes if card.architecture.quality else boxes[:, :, 0], scores

    names: Any = {"input_names": ["images"], "output_names": ["boxes", "scores"]}
    try:
        with portable_operations():
            model: Any = to_onnx(network, [_canvas(card)], model_name="detector", **names)
    except Exception as error:  # The converter patches JAX and Flax, and breaks when they change.
        raise UserError(
            f"jax2onnx failed under JAX {jax.__version__} ({error!r:.200}), so there is no "
            "model.onnx. The extra `onnx` installs releases that work together."
        ) from error
    return model.SerializeToString()


def _detector(card: ModelCard) -> Detector:
    return Detector(card.architecture, len(card.classes))


def _canvas(card: ModelCard) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct((1, *card.sizing.canvas, 3), np.uint8)


@contextlib.contextmanager
def _without_source_paths() -> Iterator[None]:
    """A program otherwise records the files that it was traced from, and so the user's folders."""
    name = "jax_traceback_in_locations_limit"
    usual = getattr(jax.config, name)
    jax.config.update(name, 0)
    try:
        yield
    finally:
        jax.config.update(name, usual)
