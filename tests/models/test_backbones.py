import huggingface_hub
import jax
import numpy as np
import pytest
import safetensors.torch
import timm
import torch

from tomo_jax.errors import UserError
from tomo_jax.models.backbones.catalogue import build_backbone
from tomo_jax.models.backbones.pretrained import load_backbone


def random_timm_model(name, path):
    torch.manual_seed(0)
    options = {"mlp_ratio": 0.01} if "vgg" in name else {"zero_init_last": False}
    model = timm.create_model(name, **options).eval()
    for module_name, module in model.named_modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            # Small gains on the branches keep the features near 1, as trained ones are.
            module.weight.data.uniform_(*((0.1, 0.3) if "bn3" in module_name else (0.5, 1)))
            module.bias.data.normal_(0, 0.1)
            module.running_mean.normal_(0, 0.1)
            module.running_var.uniform_(0.5, 1.5)
        elif getattr(module, "bias", None) is not None:
            module.bias.data.normal_(0, 0.1)
    safetensors.torch.save_file(model.state_dict(), path)
    return model


def assert_same_features(name, variables, model):
    images = np.random.default_rng(0).normal(size=(2, 64, 96, 3)).astype(np.float32)
    with torch.no_grad():
        x = torch.tensor(images).permute(0, 3, 1, 2)
        if name == "vgg16":
            expected = [model.features[: pool + 1](x) for pool in (9, 16, 23, 30)]
        else:
            expected = model.forward_intermediates(x, indices=4, intermediates_only=True)
    for ours, theirs in zip(
        jax.jit(build_backbone(name).apply)(variables, images), expected, strict=True
    ):
        assert theirs.std() > 0.01
        np.testing.assert_allclose(ours, theirs.permute(0, 2, 3, 1), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(
    "name",
    [
        "resnet18",
        "resnet50",
        "vgg16",
        pytest.param("resnet101", marks=pytest.mark.slow),
        pytest.param("resnet152", marks=pytest.mark.slow),
    ],
)
def test_features_agree_with_timm(name, tmp_path):
    model = random_timm_model(name, tmp_path / "w.safetensors")
    assert_same_features(name, load_backbone(name, str(tmp_path / "w.safetensors")), model)


@pytest.mark.download
@pytest.mark.parametrize(
    "weights",
    [
        "resnet18.a1_in1k",
        "resnet50.a1_in1k",
        pytest.param("vgg16.tv_in1k", marks=[pytest.mark.slow, pytest.mark.exhaustive]),
    ],
)
def test_imagenet_features_agree_with_timm(weights):
    model, name = timm.create_model(weights, pretrained=True).eval(), weights.partition(".")[0]
    assert_same_features(name, load_backbone(name, "imagenet"), model)


def test_a_failed_download_names_the_alternatives(monkeypatch):
    def offline(*_):
        raise ConnectionError

    monkeypatch.setattr(huggingface_hub, "try_to_load_from_cache", lambda *_: None)
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", offline)
    with pytest.raises(UserError, match=r"timm/resnet101.*weights=FILE.*weights=none"):
        load_backbone("resnet101", "imagenet")


@pytest.mark.parametrize(
    ("saved", "asked"), [("resnet18", "resnet50"), ("resnet34", "resnet18"), ("vgg19", "vgg16")]
)
def test_another_backbones_weights_are_refused(saved, asked, tmp_path):
    random_timm_model(saved, tmp_path / "w.safetensors")
    with pytest.raises(UserError, match=r"w\.safetensors.*model\.backbone"):
        load_backbone(asked, str(tmp_path / "w.safetensors"))


def test_a_file_of_another_format_is_refused(tmp_path):
    (tmp_path / "w.pth").write_bytes(b"PK\x03\x04 not safetensors")
    with pytest.raises(UserError, match=r"w\.pth is not a safetensors"):
        load_backbone("resnet18", str(tmp_path / "w.pth"))
