"""Runs an exported model, and specifies all that happens before and after the network.

    python detect.py model.jax IMAGE…     needs jax, flatbuffers and opencv-python-headless
    python detect.py model.onnx IMAGE…    needs onnxruntime and opencv-python-headless

It prints a line of JSON for each image, which must be an 8-bit PNG, JPEG, BMP or TIFF without
transparency. MODEL_CARD.md says how other scans become such images.
"""

# `export` copies this file, so it imports nothing from the package. A test holds the two equal.

import json
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import cv2
import numpy as np

CANDIDATES = 1000

Found = tuple[np.ndarray, np.ndarray, np.ndarray]
"""xyxy boxes, class numbers and scores, best first."""


def load(path: Path) -> Callable[[np.ndarray], list[dict[str, Any]]]:
    """A function from a uint8 grey or RGB image to its detections, in that image's pixels."""
    card = json.loads(path.with_name("model.json").read_bytes())
    network = _onnx(path, card["decoding"]) if path.suffix == ".onnx" else _jax(path)

    def detect(image: np.ndarray) -> list[dict[str, Any]]:
        canvas, factors = to_canvas(image, card)
        boxes, labels, scores = network(canvas[None])
        boxes = np.clip(boxes / factors, 0, [image.shape[1], image.shape[0]] * 2)
        return [
            {"name": card["classes"][label], "score": float(score), "box": box.tolist()}
            for box, label, score in zip(boxes, labels, scores, strict=True)
            if score > 0
            and score >= card["thresholds"][card["classes"][label]]
            and (box[2:] > box[:2]).all()
        ]

    return detect


def to_canvas(image: np.ndarray, card: dict[str, Any]) -> tuple[np.ndarray, np.ndarray]:
    """The network's input, and the factors by which x and y were scaled."""
    sizing, sides = card["sizing"], np.array(image.shape[:2])
    canvas = np.zeros((sizing["canvas_height"], sizing["canvas_width"], 3), np.uint8)
    limits = sizing["short_side"] / sides.min(), sizing["long_side"] / sides.max()
    rows, columns = (max(round(x), 1) for x in sides * min(*limits, *canvas.shape[:2] / sides))
    by_area = 3 * columns <= 2 * sides[1]
    scaled = cv2.resize(
        image, (columns, rows), interpolation=cv2.INTER_AREA if by_area else cv2.INTER_LINEAR
    )
    canvas[:rows, :columns] = np.atleast_3d(scaled)
    if reference := card["reference_histogram"]:
        canvas[:rows, :columns] = _matched(canvas[:rows, :columns], **reference)
    return canvas, np.tile([columns / sides[1], rows / sides[0]], 2)


def _matched(image: np.ndarray, shares: list[float], black_level: int) -> np.ndarray:
    """Gives the luminance above black the source's distribution, and keeps the hue."""
    grey, levels = cv2.cvtColor(image, cv2.COLOR_RGB2GRAY).astype(np.uint8), np.arange(256)
    counts, wanted = np.bincount(grey.ravel(), minlength=256), np.array(shares)
    lit, table = levels > black_level, levels.astype(np.float32)
    if counts[lit].any() and (used := lit & (wanted > 0)).any():
        ours, theirs = ((x.cumsum() - x / 2) / x.sum() for x in (counts[lit], wanted[used]))
        table[lit] = np.interp(ours, theirs, levels[used]).round()
    gain = np.minimum(
        table[grey] / np.maximum(grey, 1), np.float32(255) / np.maximum(image.max(-1), 1)
    )
    return (image * gain[..., None]).round().astype(np.uint8)


def _jax(path: Path) -> Callable[[np.ndarray], Found]:
    import jax

    call = jax.jit(jax.export.deserialize(bytearray(path.read_bytes())).call)
    return lambda images: jax.tree.map(lambda part: np.asarray(part)[0], call(images))


def _onnx(path: Path, decoding: dict[str, Any]) -> Callable[[np.ndarray], Found]:
    import onnxruntime

    session = onnxruntime.InferenceSession(path.read_bytes(), providers=["CPUExecutionProvider"])
    return lambda images: suppress(
        *(x[0] for x in session.run(None, {"images": images})), **decoding
    )


def suppress(
    boxes: np.ndarray,
    scores: np.ndarray,
    min_score: float,
    nms_iou: float,
    max_boxes: int,
    voting: bool,
) -> Found:
    """Greedy suppression within each class, from [cells, classes] scores.

    Boxes are [cells, classes, 4], or [cells, 4] if the classes share them.
    """
    best = np.argsort(-scores.ravel(), kind="stable")[:CANDIDATES]
    cells, labels = np.divmod(best[scores.ravel()[best] > min_score], scores.shape[1])
    boxes, scores = boxes[cells, labels] if boxes.ndim == 3 else boxes[cells], scores[cells, labels]
    areas, waiting = np.prod(boxes[:, 2:] - boxes[:, :2], axis=1), np.ones(len(boxes), bool)
    kept: list[int] = []
    voted = boxes.copy()
    while waiting.any() and len(kept) < max_boxes:
        kept.append(i := int(waiting.argmax()))
        sides = np.minimum(boxes[i, 2:], boxes[:, 2:]) - np.maximum(boxes[i, :2], boxes[:, :2])
        shared = np.prod(sides.clip(0), axis=1)
        overlaps = shared / np.maximum(areas[i] + areas - shared, 1e-7) * (labels == labels[i])
        waiting &= overlaps <= nms_iou
        waiting[i] = False
        votes = np.square(scores * overlaps) * (overlaps >= nms_iou)
        if voting and votes.any():
            voted[i] = votes @ boxes / votes.sum()
    return voted[kept], labels[kept], scores[kept]


if __name__ == "__main__":
    if len(sys.argv) < 3:
        sys.exit(__doc__)
    find = load(Path(sys.argv[1]))
    for name in sys.argv[2:]:
        pixels = cv2.imdecode(np.fromfile(name, np.uint8), cv2.IMREAD_ANYDEPTH | cv2.IMREAD_COLOR)
        if pixels is None or pixels.dtype != np.uint8:
            sys.exit(f"{name} is not an 8-bit image.")
        found = find(cv2.cvtColor(pixels, cv2.COLOR_BGR2RGB))
        print(json.dumps({"file_name": name, "detections": found}))
