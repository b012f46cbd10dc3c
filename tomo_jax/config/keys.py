"""Every configuration key."""

import re

from tomo_jax.config.adaptation_keys import ADAPTATION_KEYS
from tomo_jax.config.presets import METHODS, SIZES, TASKS
from tomo_jax.config.rules import (
    CHANNELS,
    NAME,
    NOT_NEGATIVE,
    PATH,
    POSITIVE,
    SHARE,
    SMALL_SHARE,
    SWITCH,
    TEXT,
    Key,
    Rule,
    one_of,
    whole,
)

LABEL_FORMATS = ("coco", "yolo", "voc", "labelme", "csv", "masks")
_LABEL_FORMATS = Rule(
    str,
    lambda value: {*value.replace(",", " ").split()} <= {*LABEL_FORMATS},
    f"one of {', '.join(LABEL_FORMATS)}",
)


def _compiles(pattern: str) -> bool:
    try:
        return bool(re.compile(pattern))
    except re.error:
        return False


_PATTERN = Rule(str, _compiles, "a regular expression")
_DEGREES = Rule(float, lambda value: 0 <= value <= 45, "from 0 to 45")

# fmt: off
KEYS: dict[str, Key] = {
    "method": Key(
        NAME, None, f"A preset of switches: {', '.join(METHODS)}, or the config file's own."),
    "size": Key(one_of(*SIZES), None, "A preset of backbone, widths, resolution and schedule."),
    "seed": Key(whole(0), 0, "Fixes initial weights, data order and augmentation."),

    "data.task": Key(one_of(*TASKS), "custom", "The data set, and a preset of how it is read."),
    "data.root": Key(
        PATH, None, "A paper's data as distributed, or the output of `prepare`.", local=True),
    "data.source": Key(PATH, None, "The labelled domain: its name, or a path in custom.py."),
    "data.target": Key(PATH, None, "The domain to adapt to, given as the source is."),
    "data.hold_out_target": Key(SWITCH, False, "Do not adapt on target val and test images."),
    "data.flip": Key(SWITCH, False, "Whether a mirrored image is valid anatomy."),
    "data.any_angle": Key(SWITCH, True, "Whether the anatomy may lie at any angle. SM asks."),
    "data.class_map": Key(TEXT, "", "Renames or drops classes, as `old:new,unwanted:`."),
    "data.view": Key(
        one_of("four_chamber_heart", "three_vessel_tracheal"), "four_chamber_heart",
        "The view of FCS."),
    "data.slice_axis": Key(
        one_of("0", "1", "2", "axial", "coronal", "sagittal"), "2",
        "The axis along which volumes are cut."),
    "data.orient": Key(SWITCH, True, "Turn slices upright, with square pixels, by the header."),
    "data.saturate": Key(SMALL_SHARE, 0.005, "The share of a volume's voxels that become white."),
    "data.window": Key(
        one_of("header", "stretch"), None,
        "Whether DICOM's own window is used. Unset: only if the source holds no volume."),
    "data.modality": Key(TEXT, "", "The DICOM modalities to read, as `US` or `CT,MR`.", local=True),
    "data.series": Key(
        _PATTERN, "", "The DICOM series to read, by description, number or UID.", local=True),
    "data.label_format": Key(
        _LABEL_FORMATS, "", "Forces a format, or a list in order of preference.", local=True),
    "data.patient_pattern": Key(
        _PATTERN, "", "Its first group is the patient in a file's name or path.", local=True),
    "data.split": Key(
        one_of("auto", "patient", "none"), "auto",
        "How a set with no splits is split; `patient` never splits by image."),
    "data.max_frames": Key(
        whole(1), None, "The most slices of a file to adapt on, and frames of a loop to learn."),
    "data.mask_labels": Key(TEXT, "", "Names for mask values, as `200:myocardium,500:lv`."),
    "data.blank_masks": Key(
        one_of("empty", "unlabelled"), None, "What a slice whose mask shows nothing is."),
    "data.stray_pixels": Key(whole(0), 0, "Pieces of a mask up to this size are dropped."),
    "data.crop_to_heart": Key(SWITCH, False, "Crop raw MM-WHS by its labels, the target's too."),
    "data.pnp_release": Key(
        SWITCH, False, "Read `image_{ct,mr}_ID.nii` as the test volumes of PnP-AdaNet."),
    "data.short_side": Key(whole(32, 4096), None, "Images are scaled to this short side…"),
    "data.long_side": Key(whole(32, 4096), None, "…unless the long side would pass this."),
    "data.workers": Key(whole(0, 256), None, "Threads that prepare images.", local=True),
    "data.cache_mb": Key(whole(0), 2000, "Memory for decoded training images.", local=True),

    "augment.scale": Key(SHARE, None, "Zoom by up to 1 + this, in or out."),
    "augment.shift": Key(SHARE, None, "Move by up to this share of each side."),
    "augment.stretch": Key(SHARE, 0.0, "Change the proportions by up to 1 + this."),
    "augment.turn": Key(_DEGREES, 0.0, "Turn by up to this many degrees."),
    "augment.remap": Key(SHARE, 0.0, "The chance of a random map of grey levels."),
    "augment.refilter": Key(SHARE, 0.0, "The chance of passing through random convolutions."),
    "augment.shade": Key(SHARE, 0.0, "The largest deviation of a smooth gain's logarithm."),
    "augment.gamma": Key(SHARE, None, "Change gamma by up to a factor of exp(this)."),
    "augment.noise": Key(SHARE, None, "Add noise with a deviation of up to this share of white."),
    "augment.erase": Key(SHARE, None, "The chance of blacking out a rectangle."),

    "model.head": Key(one_of("fcos", "faster_rcnn"), "fcos", "The detection head."),
    "model.backbone": Key(
        one_of("resnet18", "resnet50", "resnet101", "resnet152", "vgg16"), None,
        "The backbone."),
    "model.weights": Key(
        PATH, "imagenet", "`imagenet`, `none`, a safetensors file, or a run to start from."),
    "model.frozen_stages": Key(
        whole(0, 4), None, "Backbone stages, stem included, not trained. 0 with random weights."),
    "model.channels": Key(CHANNELS, None, "The width d of pyramid, head and graphs."),
    "model.levels": Key(whole(2, 5), None, "Pyramid levels, from P3 up. Two need no stage 4."),
    "model.fine": Key(SWITCH, False, "P3 also takes the stride-4 features, for tiny structures."),
    "model.quality": Key(SWITCH, False, "FCOS gives each class its own box, scored by IoU."),
    "model.tower_depth": Key(whole(1, 8), None, "Convolutions in a FCOS tower or discriminator."),
    "model.reach": Key(
        POSITIVE, None, "The farthest box side that a level learns, in strides. Sizes anchors."),
    "model.regions": Key(whole(4, 2048), None, "Regions an image in Faster R-CNN's second stage."),

    "detect.min_score": Key(SHARE, 0.05, "Boxes that score no more are dropped."),
    "detect.nms_iou": Key(SHARE, 0.6, "Overlap above which a class's weaker box is dropped."),
    "detect.max_boxes": Key(whole(1, 1000), 100, "The most detections an image."),
    "detect.voting": Key(SWITCH, False, "A kept box becomes the mean of those that it covers."),

    "train.labels": Key(one_of("source", "target"), None, "The domain whose labels are learnt."),
    "train.steps": Key(whole(1), None, "The length of the run."),
    "train.epochs": Key(whole(1), None, "The length in passes over the labels instead."),
    "train.batch_size": Key(whole(1), None, "Labelled images a step, over all devices."),
    "train.optimizer": Key(
        one_of("muon", "adamw", "sgd"), None, "Muon, AdamW, or SGD with momentum 0.9."),
    "train.learning_rate": Key(POSITIVE, None, "The peak rate. Unset: 0.007 for Muon, else 0.001."),
    "train.warmup": Key(SHARE, 0.05, "The share of the run over which the rate rises."),
    "train.decay_from": Key(SHARE, 0.0, "The share of the run before which it does not decay."),
    "train.weight_decay": Key(NOT_NEGATIVE, None, "Decay of kernels; not of biases or norms."),
    "train.clip_norm": Key(POSITIVE, 10.0, "The largest global gradient norm."),
    "train.average": Key(SHARE, 0.1, "The weight average remembers this share of the run."),
    "train.precision": Key(
        one_of("auto", "float32", "bfloat16"), "auto",
        "`auto` is bfloat16, except on a CPU that has no unit for it."),
    "train.accumulation": Key(
        whole(1, 1024), 1, "Parts in which a batch passes through the network.", local=True),
    "train.remat": Key(
        SWITCH, False, "Recompute activations in the backward pass, to save memory.", local=True),
    "train.shard_state": Key(
        SWITCH, False, "Split weights and optimiser state over the devices.", local=True),
    "train.max_skipped": Key(
        whole(1), 20, "Non-finite steps in a row that stop the run.", local=True),
    "train.log_every": Key(whole(1), 20, "Steps between logged scalars.", local=True),
    "train.checkpoint_every": Key(whole(1), 500, "Steps between checkpoints.", local=True),
    "train.validate_every": Key(
        whole(1), None, "Steps between scores on `val`, which are only logged.", local=True),
    "train.figures": Key(SWITCH, True, "Draw the papers' figures at the end.", local=True),
    "train.profile": Key(SWITCH, False, "Write a JAX trace of a few early steps.", local=True),
    "train.stop_after": Key(whole(1), None, "Pause at this step, to resume later.", local=True),

    **ADAPTATION_KEYS,
}
# fmt: on
