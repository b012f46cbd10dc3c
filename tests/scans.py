"""Small data sets and configs for the tests."""

import dataclasses
import json
import os
import struct
import subprocess
import sys
import zlib
from pathlib import Path

import numpy as np
import safetensors.numpy

from tomo_jax.main import main

REPOSITORY = Path(__file__).parents[1]
HEIGHT, WIDTH = 80, 120
PATIENT = "Planted_Name"
TINY = {
    "size": "small",
    "data.short_side": 64,
    "data.long_side": 96,
    "model.weights": "none",
    "model.channels": 16,
    "model.tower_depth": 1,
    "train.steps": 20,
    "train.batch_size": 2,
    "train.log_every": 5,
    "train.figures": False,
    "train.precision": "float32",
    "adapt.threshold": 0.0,
    "adapt.burn_in": 0.0,
    "teacher.burn_in": 0.0,
    "adapt.ramp": 0.0,
}


def draw_scan(rng, background):
    """A noisy image with a bright `organ` and a dark `cyst`, and their xywh boxes."""
    image = rng.normal(background, 6, (HEIGHT, WIDTH))
    boxes = {
        "organ": [*rng.integers((4, 4), (26, 40)), *rng.integers(24, 36, 2)],
        "cyst": [*rng.integers((66, 4), (90, 50)), *rng.integers(16, 26, 2)],
    }
    for (x, y, width, height), level in zip(boxes.values(), (235, 15), strict=True):
        image[y : y + height, x : x + width] = level
    return image.clip(0, 255).astype(np.uint8), {n: [*map(int, b)] for n, b in boxes.items()}


def plain_png(image):
    """Uncompressed, since stored fingerprints are of the bytes and encoders change theirs."""
    header = struct.pack(">IIBBBBB", *image.shape[::-1], 8, 0, 0, 0, 0)
    rows = zlib.compress(np.pad(image, ((0, 0), (1, 0))).tobytes(), level=0)
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk))
        for chunk in (b"IHDR" + header, b"IDAT" + rows, b"IEND")
    )


def write_domain(folder, background, category_ids, sizes=(12, 3, 5)):
    """FUSH²'s layout."""
    rng = np.random.default_rng(background)
    (folder / "src").mkdir(parents=True)
    for split, count in zip(("train", "val", "test"), sizes, strict=True):
        images, annotations = [], []
        for index in range(count):
            image, boxes = draw_scan(rng, background)
            name, image_id = f"{PATIENT}_{split}{index:02}.png", 90_000 + 7 * index
            (folder / "src" / name).write_bytes(plain_png(image))
            size = {"height": HEIGHT, "width": WIDTH}
            images.append({"id": image_id, "file_name": name, "patient": PATIENT, **size})
            annotations += [
                {"image_id": image_id, "category_id": category_ids[class_name], "bbox": box}
                for class_name, box in boxes.items()
            ]
        categories = [{"id": id_, "name": name} for name, id_ in category_ids.items()]
        document = {"images": images, "annotations": annotations, "categories": categories}
        (folder / f"{split}.json").write_text(json.dumps(document))
    return folder


@dataclasses.dataclass
class Scans:
    source: Path
    target: Path

    @classmethod
    def write(cls, folder):
        # The two domains number their classes differently.
        return cls(
            write_domain(folder / f"{PATIENT}_source", 90, {"organ": 1, "cyst": 2}),
            write_domain(folder / f"{PATIENT}_target", 140, {"cyst": 0, "organ": 1}),
        )

    def settings(self, changes=None):
        paths = {"data.source": str(self.source), "data.target": str(self.target)}
        settings = TINY | {"method": "tomo"} | paths | (changes or {})
        return {key: value for key, value in settings.items() if value is not None}

    def train_arguments(self, changes=None):
        flags = [f"--config.{key}={value}" for key, value in self.settings(changes).items()]
        return ["--config=custom", *flags]


def edit_json(path, change):
    document = json.loads(path.read_text())
    change(document)
    path.write_text(json.dumps(document))


def run_main(*arguments):
    return main([str(argument) for argument in arguments])


def python_command(*arguments, cpu_devices=1):
    """Arguments for `subprocess`, to run Python on simulated CPU devices."""
    search_path = [str(REPOSITORY), str(REPOSITORY / "tests"), os.environ.get("PYTHONPATH", "")]
    environment = os.environ | {
        "JAX_PLATFORMS": "cpu",
        "JAX_NUM_CPU_DEVICES": str(cpu_devices),
        "PYTHONPATH": os.pathsep.join(filter(None, search_path)),
    }
    return {"args": [sys.executable, *map(str, arguments)], "env": environment, "text": True}


def run_program(*arguments, cpu_devices=1):
    command = python_command("-m", "tomo_jax.main", *arguments, cpu_devices=cpu_devices)
    return subprocess.run(**command, capture_output=True)


def weights_of(run):
    return safetensors.numpy.load_file(run / "model" / "model.safetensors")


def random_boxes(rng, count, extent=100.0, sides=(4, 60)):
    corners = rng.uniform(0, extent, (count, 2))
    return np.hstack([corners, corners + rng.uniform(*sides, (count, 2))]).astype(np.float32)
