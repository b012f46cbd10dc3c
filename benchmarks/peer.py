"""torchvision's FCOS, set up as a given config's detector, as the peer to time against."""

from pathlib import Path
from typing import Any

import torch
import torchvision
from ml_collections import ConfigDict
from torchvision.models.detection.anchor_utils import AnchorGenerator
from torchvision.models.detection.backbone_utils import BackboneWithFPN
from torchvision.models.detection.fcos import FCOS, FCOSHead
from torchvision.models.detection.image_list import ImageList
from torchvision.ops import FrozenBatchNorm2d
from torchvision.ops.feature_pyramid_network import LastLevelP6P7


class PeerStep:
    def __init__(
        self, config: ConfigDict, classes: int, device: str, *, bfloat16: bool, compiled: bool
    ) -> None:
        torch.backends.cudnn.benchmark = True
        self.device, self.bfloat16, self.levels = device, bfloat16, config.model.levels
        self.model = _build(config.model, classes).to(device, memory_format=torch.channels_last)
        # Assignment has dynamic shapes, so only the network is compiled.
        self.network = torch.compile(self._network) if compiled else self._network
        self.weights = [weight for weight in self.model.parameters() if weight.requires_grad]
        if config.train.optimizer == "sgd":
            self.optimizer = torch.optim.SGD(self.weights, 1e-5, momentum=0.9, fused=True)
        else:
            self.optimizer = torch.optim.AdamW(self.weights, 1e-5, fused=True)

    def prepare(self, batch: Any) -> tuple[Any, list[dict[str, Any]]]:
        def tensor(array: Any) -> Any:
            return torch.tensor(array, device=self.device)

        streams = [
            tensor(images) for images in (batch.images, batch.unlabelled) if images is not None
        ]
        truth = [
            {"boxes": tensor(boxes[valid]), "labels": tensor(labels[valid]).long()}
            for boxes, labels, valid in zip(batch.boxes, batch.labels, batch.valid, strict=True)
        ]
        return torch.cat(streams).permute(0, 3, 1, 2), truth

    def _network(self, images: Any, sources: int) -> tuple[Any, ...]:
        with torch.autocast(self.device, torch.bfloat16, enabled=self.bfloat16):
            pyramid = list(self.model.backbone(images / 64 - 2).values())[: self.levels]
            source = [level[:sources] for level in pyramid]
            outputs = {name: x.float() for name, x in self.model.head(source).items()}
            if len(images) == sources:
                return source, outputs, 0, None
            target = [level[sources:] for level in pyramid]
            with torch.no_grad():
                target_outputs = self.model.head(target)
        return source, outputs, sum(level.float().mean() for level in target), target_outputs

    def __call__(self, batch: tuple[Any, list[dict[str, Any]]]) -> None:
        images, truth = batch
        source, outputs, target_loss, _ = self.network(images, len(truth))
        sized = ImageList(images[: len(truth)], [images.shape[-2:]] * len(truth))
        anchors = self.model.anchor_generator(sized, [level[:, :1].float() for level in source])
        cells = [level.shape[2] * level.shape[3] for level in source]
        losses = self.model.compute_loss(truth, outputs, anchors, cells)
        self.optimizer.zero_grad()
        (sum(losses.values()) + 0.1 * target_loss).backward()
        self.optimizer.step()
        if self.device == "cuda":
            torch.cuda.synchronize()


class PeerPredictor:
    """torchvision's own resizing and suppression, in float32 and channels-last."""

    def __init__(self, config: ConfigDict, classes: int, device: str) -> None:
        torch.backends.cudnn.benchmark = True
        self.device, data, detect = device, config.data, config.detect
        self.model = _build(config.model, classes).to(device, memory_format=torch.channels_last)
        self.model.eval()
        self.model.transform.min_size = (data.short_side,)
        self.model.transform.max_size = data.long_side
        self.model.score_thresh, self.model.nms_thresh = 0.0, detect.nms_iou
        self.model.detections_per_img = detect.max_boxes
        # Ours suppresses among 1,000 candidates in all; torchvision's limit is for each level.
        self.model.topk_candidates = 1000 // config.model.levels
        self.model.backbone.register_forward_pre_hook(
            lambda _, images: images[0].contiguous(memory_format=torch.channels_last)
        )
        self.model.backbone.register_forward_hook(
            lambda _, __, maps: dict(list(maps.items())[: config.model.levels])
        )

    @torch.inference_mode()
    def __call__(self, files: list[Path]) -> list[Any]:
        images = [torchvision.io.decode_image(str(file), "RGB").to(self.device) for file in files]
        found = self.model([image / 255 for image in images])
        return [{name: x.cpu() for name, x in one.items()} for one in found]


def _build(model: ConfigDict, classes: int) -> Any:
    resnet = torchvision.models.get_model(model.backbone, norm_layer=FrozenBatchNorm2d)
    stages = [resnet.layer1, resnet.layer2, resnet.layer3, resnet.layer4]
    for block in (block for stage in stages for block in stage):
        getattr(block, "bn3", block.bn2).weight.fill_(0.1)  # Keeps random features finite.
    if model.frozen_stages:
        for frozen in (resnet.conv1, *stages[: model.frozen_stages]):
            frozen.requires_grad_(False)
    read = (2, 3, 4)[: model.levels]
    backbone = BackboneWithFPN(
        resnet,
        {f"layer{stage}": str(stage) for stage in read},
        [resnet.inplanes >> (4 - stage) for stage in read],
        model.channels,
        LastLevelP6P7(model.channels, model.channels) if model.levels > 3 else None,
    )
    sizes = tuple((8 << level,) for level in range(model.levels))
    anchors = AnchorGenerator(sizes, ((1.0,),) * model.levels)
    head = FCOSHead(model.channels, 1, classes, model.tower_depth)
    return FCOS(backbone, classes, anchor_generator=anchors, head=head)
