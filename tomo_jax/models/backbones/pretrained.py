"""Reads ImageNet weights, under timm's and torchvision's names, into our ResNet."""

import logging
from pathlib import Path
from typing import Any

import huggingface_hub
import jax
import numpy as np
import safetensors
import safetensors.numpy
from flax import traverse_util

from tomo_jax.errors import UserError, listing
from tomo_jax.models.backbones.resnet import ResNet
from tomo_jax.models.layers import CONSTANTS

_NORM_EPSILON = 1e-5
_WEIGHTS_FILE = "model.safetensors"
log = logging.getLogger(__name__)


def load_backbone(backbone: str, weights: str) -> dict[str, Any] | None:
    """The backbone's variables for a value of `model.weights`; None stands for random ones."""
    if weights == "none":
        return None
    return read_weights(backbone, _download(backbone) if weights == "imagenet" else Path(weights))


def _download(backbone: str) -> Path:
    repository = f"timm/{backbone}.a1_in1k"
    if isinstance(cached := huggingface_hub.try_to_load_from_cache(repository, _WEIGHTS_FILE), str):
        return Path(cached)
    log.info("Downloading the ImageNet weights %s from Hugging Face.", repository)
    try:
        return Path(huggingface_hub.hf_hub_download(repository, _WEIGHTS_FILE))
    except Exception as error:  # The hub's client raises many unrelated kinds.
        raise UserError(
            f"Could not download {repository} ({type(error).__name__}). Fetch "
            f"https://huggingface.co/{repository}/resolve/main/{_WEIGHTS_FILE} elsewhere and pass "
            "--config.model.weights=FILE, choose another --config.model.backbone, or start from "
            "random weights with --config.model.weights=none."
        ) from error


def read_weights(backbone: str, path: Path) -> dict[str, Any]:
    """The variables of `ResNet(backbone)` from a safetensors file, with its norms folded."""
    try:
        tensors = safetensors.numpy.load_file(path)
    except safetensors.SafetensorError as error:
        raise UserError(f"model.weights: {path} is not a safetensors file: {error}") from error

    def take(name: str, shape: tuple[int, ...]) -> np.ndarray:
        if name not in tensors or tensors[name].shape != shape:
            raise UserError(
                f"model.weights: {path} is not a {backbone} under timm's or torchvision's names: "
                f"it has no {name} of shape {shape}. Check model.backbone."
            )
        return tensors.pop(name).astype(np.float32)

    image = jax.ShapeDtypeStruct((1, 32, 32, 3), np.float32)
    shapes = jax.eval_shape(lambda x: ResNet(backbone).init(jax.random.key(0), x), image)
    variables = {}
    for (*module, _), kernel in traverse_util.flatten_dict(shapes["params"]).items():
        conv, norm = _timm_names(module)
        weight = take(f"{conv}.weight", (kernel.shape[3], kernel.shape[2], *kernel.shape[:2]))
        gain, bias, mean, variance = (
            take(f"{norm}.{part}", kernel.shape[-1:])
            for part in ("weight", "bias", "running_mean", "running_var")
        )
        scale = gain / np.sqrt(variance + _NORM_EPSILON)
        variables["params", *module, "kernel"] = np.ascontiguousarray(weight.transpose(2, 3, 1, 0))
        variables[CONSTANTS, *module, "scale"] = scale
        variables[CONSTANTS, *module, "shift"] = bias - mean * scale
    # A deeper ResNet holds every tensor of a shallower one, and would load without complaint.
    if unused := [name for name in tensors if name.startswith("layer") and "weight" in name]:
        raise UserError(
            f"model.weights: {path} has layers that {backbone} lacks ({listing(unused, 2)}). "
            "Check model.backbone."
        )
    return traverse_util.unflatten_dict(variables)


def _timm_names(module: list[str]) -> tuple[str, str]:
    if module == ["stem"]:
        return "conv1", "bn1"
    block, layer = module
    prefix = block.replace("stage", "layer").replace("_block", ".")
    if layer == "shortcut":
        return f"{prefix}.downsample.0", f"{prefix}.downsample.1"
    return f"{prefix}.{layer}", f"{prefix}.{layer.replace('conv', 'bn')}"
