"""Reads ImageNet weights, under timm's and torchvision's names, into our backbones."""

import logging
from collections.abc import Callable
from pathlib import Path
from typing import Any

import huggingface_hub
import jax
import numpy as np
import safetensors
from flax import traverse_util

from tomo_jax.errors import UserError, listing
from tomo_jax.models.backbones import vgg
from tomo_jax.models.backbones.catalogue import build_backbone
from tomo_jax.models.layers import CONSTANTS

_NORM_EPSILON = 1e-5
_WEIGHTS_FILE = "model.safetensors"
_Take = Callable[[str, tuple[int, ...]], np.ndarray]
log = logging.getLogger(__name__)


def load_backbone(backbone: str, weights: str) -> dict[str, Any] | None:
    """The backbone's variables for a value of `model.weights`; None stands for random ones."""
    if weights == "none":
        return None
    return read_weights(backbone, _download(backbone) if weights == "imagenet" else Path(weights))


def _download(backbone: str) -> Path:
    repository = f"timm/{backbone}.{'tv_in1k' if backbone == 'vgg16' else 'a1_in1k'}"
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
    """The backbone's variables from a safetensors file, with its norms folded."""
    try:
        file = safetensors.safe_open(path, "numpy")
    except safetensors.SafetensorError as error:
        raise UserError(f"model.weights: {path} is not a safetensors file: {error}") from error
    unread = set(file.keys())

    def take(name: str, shape: tuple[int, ...]) -> np.ndarray:
        if name not in unread or tuple(file.get_slice(name).get_shape()) != shape:
            raise UserError(
                f"model.weights: {path} is not a {backbone} under timm's or torchvision's names: "
                f"it has no {name} of shape {shape}. Check model.backbone."
            )
        unread.remove(name)
        return file.get_tensor(name).astype(np.float32)

    image = jax.ShapeDtypeStruct((1, 32, 32, 3), np.float32)
    shapes = jax.eval_shape(lambda x: build_backbone(backbone).init(jax.random.key(0), x), image)
    read_layer = _read_vgg_layer if backbone == "vgg16" else _read_resnet_layer
    variables: dict[Any, Any] = {}
    for (*module, name), array in traverse_util.flatten_dict(shapes["params"]).items():
        if name == "kernel":
            variables |= read_layer(take, module, array.shape)
    # A deeper network may hold every tensor of a shallower one, and would load without complaint.
    if unused := sorted(n for n in unread if n.startswith(("layer", "features")) and "weight" in n):
        raise UserError(
            f"model.weights: {path} has layers that {backbone} lacks ({listing(unused, 2)}). "
            "Check model.backbone."
        )
    return traverse_util.unflatten_dict(variables)


def _kernel(take: _Take, layer: str, shape: tuple[int, ...]) -> np.ndarray:
    weight = take(f"{layer}.weight", (shape[3], shape[2], *shape[:2]))
    return np.ascontiguousarray(weight.transpose(2, 3, 1, 0))


def _read_vgg_layer(take: _Take, module: list[str], shape: tuple[int, ...]) -> dict[Any, Any]:
    block, _, number = module[0].partition("_conv")
    earlier = list(vgg.BLOCKS.values())[: list(vgg.BLOCKS).index(block)]
    # PyTorch numbers the ReLUs and the pools too.
    layer = f"features.{sum(2 * len(widths) + 1 for widths in earlier) + 2 * int(number)}"
    return {
        ("params", *module, "kernel"): _kernel(take, layer, shape),
        ("params", *module, "bias"): take(f"{layer}.bias", shape[-1:]),
    }


def _read_resnet_layer(take: _Take, module: list[str], shape: tuple[int, ...]) -> dict[Any, Any]:
    conv, norm = _resnet_names(module)
    kernel = _kernel(take, conv, shape)
    gain, bias, mean, variance = (
        take(f"{norm}.{part}", shape[-1:])
        for part in ("weight", "bias", "running_mean", "running_var")
    )
    scale = gain / np.sqrt(variance + _NORM_EPSILON)
    return {
        ("params", *module, "kernel"): kernel,
        (CONSTANTS, *module, "scale"): scale,
        (CONSTANTS, *module, "shift"): bias - mean * scale,
    }


def _resnet_names(module: list[str]) -> tuple[str, str]:
    if module == ["stem"]:
        return "conv1", "bn1"
    block, layer = module
    prefix = block.replace("stage", "layer").replace("_block", ".")
    if layer == "shortcut":
        return f"{prefix}.downsample.0", f"{prefix}.downsample.1"
    return f"{prefix}.{layer}", f"{prefix}.{layer.replace('conv', 'bn')}"
