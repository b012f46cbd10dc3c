"""Every configuration key."""

import dataclasses
import math
import re
from collections.abc import Callable
from typing import Any, NamedTuple

from tomo_jax.config.presets import METHODS, SIZES, TASKS


class Rule(NamedTuple):
    """A key's type and the values that it allows."""

    type: type
    allows: Callable[[Any], bool]
    wording: str


def _one_of(*names: str) -> Rule:
    return Rule(str, names.__contains__, f"one of {', '.join(names)}")


def _whole(low: int, high: int = 2**31 - 1) -> Rule:
    limits = f"from {low}" + (f" to {high}" if high < 2**31 - 1 else " up")
    return Rule(int, lambda value: low <= value <= high, f"a whole number {limits}")


_SWITCH = Rule(bool, lambda _: True, "true or false")
_TEXT = Rule(str, lambda _: True, "text")
_NAME = Rule(
    str, lambda value: bool(re.fullmatch(r"\w[\w+-]*", value)), "a name of letters, digits and _+-"
)
PATH = Rule(str, lambda value: value != "" and "://" not in value, "a local path")
_SHARE = Rule(float, lambda value: 0 <= value <= 1, "a number from 0 to 1")
_SMALL_SHARE = Rule(float, lambda value: 0 <= value <= 0.5, "a number from 0 to 0.5")
_POSITIVE = Rule(float, lambda value: 0 < value < math.inf, "a positive number")
_NOT_NEGATIVE = Rule(float, lambda value: 0 <= value < math.inf, "a number from 0 up")
_CHANNELS = Rule(int, lambda value: value > 0 and value % 8 == 0, "a positive multiple of 8")


@dataclasses.dataclass(frozen=True)
class Key:
    rule: Rule
    default: Any
    """None where a preset or the data supplies the value, or where the key is optional."""
    meaning: str
    local: bool = False
    """A local key does not change the trained weights, so it is no part of a run's identity."""


# fmt: off
KEYS: dict[str, Key] = {
    "method": Key(
        _NAME, "tomo", f"A preset of switches: {', '.join(METHODS)}, or the config file's own."),
    "size": Key(_one_of(*SIZES), None, "A preset of backbone, widths, resolution and schedule."),
    "seed": Key(_whole(0), 0, "Fixes initial weights, data order and augmentation."),

    "data.task": Key(_one_of(*TASKS), "custom", "The data set, and a preset of how it is read."),
    "data.root": Key(
        PATH, None, "A paper's data as distributed, or the output of `prepare`.", local=True),
    "data.source": Key(PATH, None, "The labelled domain: its name, or a path in custom.py."),
    "data.target": Key(PATH, None, "The domain to adapt to, given as the source is."),
    "data.hold_out_target": Key(_SWITCH, False, "Do not adapt on target val and test images."),
    "data.flip": Key(_SWITCH, False, "Whether a mirrored image is valid anatomy."),
    "data.any_angle": Key(_SWITCH, True, "Whether the anatomy may lie at any angle. SM asks."),
    "data.class_map": Key(_TEXT, "", "Renames or drops classes, as `old:new,unwanted:`."),
    "data.view": Key(
        _one_of("four_chamber_heart", "three_vessel_tracheal"), "four_chamber_heart",
        "The view of FCS."),
    "data.slice_axis": Key(
        _one_of("0", "1", "2", "axial", "coronal", "sagittal"), "2",
        "The axis along which volumes are cut."),
    "data.orient": Key(_SWITCH, True, "Turn slices upright, with square pixels, by the header."),
    "data.saturate": Key(_SMALL_SHARE, 0.005, "The share of a volume's voxels that become white."),
    "data.max_frames": Key(_whole(1), None, "The most slices or frames of a file to adapt on."),
    "data.mask_labels": Key(_TEXT, "", "Names for mask values, as `200:myocardium,500:lv`."),
    "data.blank_masks": Key(
        _one_of("empty", "unlabelled"), None, "What a slice whose mask shows nothing is."),
    "data.stray_pixels": Key(_whole(0), 0, "Pieces of a mask up to this size are dropped."),
    "data.crop_to_heart": Key(_SWITCH, False, "Crop raw MM-WHS by its labels, the target's too."),
    "data.pnp_release": Key(
        _SWITCH, False, "Read `image_{ct,mr}_ID.nii` as the test volumes of PnP-AdaNet."),
    "data.short_side": Key(_whole(32, 4096), None, "Images are scaled to this short side…"),
    "data.long_side": Key(_whole(32, 4096), None, "…unless the long side would pass this."),
    "data.workers": Key(_whole(0, 256), None, "Threads that prepare images.", local=True),
    "data.cache_mb": Key(_whole(0), 2000, "Memory for decoded training images.", local=True),

    "augment.scale": Key(_SHARE, None, "Zoom by up to 1 + this, in or out."),
    "augment.shift": Key(_SHARE, None, "Move by up to this share of each side."),
    "augment.gamma": Key(_SHARE, None, "Change gamma by up to a factor of exp(this)."),
    "augment.noise": Key(_SHARE, None, "Add noise with a deviation of up to this share of white."),
    "augment.erase": Key(_SHARE, None, "The chance of blacking out a rectangle."),

    "model.head": Key(_one_of("fcos", "faster_rcnn"), "fcos", "The detection head."),
    "model.backbone": Key(
        _one_of("resnet18", "resnet50", "resnet101", "resnet152", "vgg16"), None,
        "The backbone."),
    "model.weights": Key(PATH, "imagenet", "`imagenet`, `none`, or a safetensors file."),
    "model.frozen_stages": Key(
        _whole(0, 4), None, "Backbone stages, stem included, not trained. 0 with random weights."),
    "model.channels": Key(_CHANNELS, None, "The width d of pyramid, head and graphs."),
    "model.levels": Key(_whole(3, 5), None, "Pyramid levels, from P3 up."),
    "model.tower_depth": Key(_whole(1, 8), None, "Convolutions in a FCOS tower or discriminator."),
    "model.reach": Key(
        _POSITIVE, None, "The farthest box side that a level learns, in strides. Sizes anchors."),
    "model.regions": Key(_whole(4, 2048), None, "Regions an image in Faster R-CNN's second stage."),

    "detect.min_score": Key(_SHARE, 0.05, "Boxes that score no more are dropped."),
    "detect.nms_iou": Key(_SHARE, 0.6, "Overlap above which a class's weaker box is dropped."),
    "detect.max_boxes": Key(_whole(1, 1000), 100, "The most detections an image."),

    "train.labels": Key(_one_of("source", "target"), None, "The domain whose labels are learnt."),
    "train.steps": Key(_whole(1), None, "The length of the run."),
    "train.epochs": Key(_whole(1), None, "The length in passes over the labels instead."),
    "train.batch_size": Key(_whole(1), None, "Labelled images a step, over all devices."),
    "train.optimizer": Key(_one_of("adamw", "sgd"), None, "AdamW, or SGD with momentum 0.9."),
    "train.learning_rate": Key(_POSITIVE, None, "The peak rate; a cosine decay follows."),
    "train.warmup": Key(_SHARE, 0.05, "The share of the run over which the rate rises."),
    "train.weight_decay": Key(_NOT_NEGATIVE, None, "Decay of kernels; not of biases or norms."),
    "train.clip_norm": Key(_POSITIVE, 10.0, "The largest global gradient norm."),
    "train.average": Key(_SHARE, 0.1, "The weight average remembers this share of the run."),
    "train.precision": Key(
        _one_of("auto", "float32", "bfloat16"), "auto",
        "`auto` is bfloat16, except on a CPU that has no unit for it."),
    "train.max_skipped": Key(
        _whole(1), 20, "Non-finite steps in a row that stop the run.", local=True),
    "train.log_every": Key(_whole(1), 20, "Steps between logged scalars.", local=True),
    "train.checkpoint_every": Key(_whole(1), 500, "Steps between checkpoints.", local=True),
    "train.validate_every": Key(
        _whole(1), None, "Steps between scores on `val`, which are only logged.", local=True),
    "train.figures": Key(_SWITCH, True, "Draw the papers' figures at the end.", local=True),
    "train.profile": Key(_SWITCH, False, "Write a JAX trace of a few early steps.", local=True),
    "train.stop_after": Key(_whole(1), None, "Pause at this step, to resume later.", local=True),

    "adapt.threshold": Key(_SHARE, 0.65, "The least score of a pseudo-label."),
    "adapt.burn_in": Key(_SHARE, 0.2, "The share of the run before pseudo-labels count."),
    "adapt.ramp": Key(_SHARE, 0.2, "The share of the run over which their weight then rises."),
    "adapt.grid": Key(_whole(3, 8), None, "Nodes a side on P3; P4 has one fewer, and P5 two."),
    "adapt.max_instances": Key(_whole(1, 32), 4, "The most boxes of a class that become nodes."),
    "adapt.epsilon": Key(_POSITIVE, 0.05, "Sinkhorn's ε, for costs from 0 to 4."),
    "adapt.iterations": Key(_whole(1), 50, "Sinkhorn iterations."),

    "tkt.enabled": Key(_SWITCH, None, "Topology knowledge transfer."),
    "tkt.weight": Key(_NOT_NEGATIVE, 0.1, "α of Eq. 10."),
    "tkt.bank_momentum": Key(_SHARE, 0.95, "The share of a bank's centroid that an update keeps."),
    "tkt.class_cost": Key(_NOT_NEGATIVE, 0.0, "The extra cost of matching different classes."),

    "mkt.enabled": Key(_SWITCH, None, "Morphology knowledge transfer."),
    "mkt.weight": Key(_NOT_NEGATIVE, 0.1, "β of Eq. 10."),
    "mkt.edge_norm": Key(
        _one_of("softmax", "layer"), "softmax", "MAGNN's edges; `layer` is the printed form."),

    "ne.enabled": Key(_SWITCH, None, "Numerical equilibrium: histogram matching."),
    "ne.direction": Key(
        _one_of("source_to_target", "target_to_source"), "source_to_target",
        "Which image takes the other's histogram."),
    "ne.probability": Key(_SHARE, None, "The share of pairs that are matched."),
    "ne.black_level": Key(_whole(0, 254), 8, "Grey levels up to this are background."),

    "sm.enabled": Key(_SWITCH, None, "Sub-structure matching: the angles between structures."),
    "sm.weight": Key(_NOT_NEGATIVE, 0.1, "The weight of SM's loss."),

    "gm.enabled": Key(_SWITCH, None, "Global-structure matching."),
    "gm.weight": Key(_NOT_NEGATIVE, 0.1, "The weight of GM's two losses."),

    "adversarial.enabled": Key(_SWITCH, None, "A domain discriminator on each pyramid level."),
    "adversarial.weight": Key(_NOT_NEGATIVE, 0.1, "The strength of the reversed gradient."),

    "teacher.enabled": Key(_SWITCH, None, "The averaged weights label the target's weak view."),
    "teacher.weight": Key(_NOT_NEGATIVE, 1.0, "The weight of the class losses on its boxes."),
    "teacher.burn_in": Key(_SHARE, 0.6, "The share of the run before those losses count."),
}
# fmt: on
