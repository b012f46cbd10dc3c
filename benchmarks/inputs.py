"""Histogram matching, and the input pipeline at `paper` size with nothing cached."""

import json
import os
import tempfile
import time
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

from timing import in_fresh_process, measure, report
from tomo_jax.config.resolution import resolve
from tomo_jax.config.settings import Settings, nest
from tomo_jax.data.histogram import histogram, match_histogram
from tomo_jax.data.phantom import PhantomImage

_SIZE = 872, 1280
_IMAGES, _STEPS = 60, 40
_KINDS = {"L": "grey", "RGB": "colour"}


def scan(seed: int, size: tuple[int, int], mode: str) -> np.ndarray:
    """A phantom with speckle as fine as its pixels, which JPEG finds as hard as a real scan's."""
    image = cv2.resize(PhantomImage("heart", "c1", seed).read(), size[::-1])
    grain = np.random.default_rng(seed).normal(1, 0.08, size)
    grey = (image * grain).clip(0, 255).astype(np.uint8)[..., None]
    return grey if mode == "L" else (grey * [1, 0.9, 0.8]).astype(np.uint8)


def write_jpegs(folder: Path, count: int, size: tuple[int, int], mode: str) -> list[Path]:
    folder.mkdir(exist_ok=True)
    files = [folder / f"{seed}.jpg" for seed in range(count)]
    for seed, file in enumerate(files):
        Image.fromarray(scan(seed, size, mode).squeeze()).save(file, quality=90)
    return files


def write_labels(file: Path, names: list[str], boxes_an_image: int) -> None:
    images = [{"id": id_, "file_name": name} for id_, name in enumerate(names)]
    annotations = [
        {"image_id": id_, "category_id": k, "bbox": [10.5 * k, 20, 90, 80]}
        for id_ in range(len(names))
        for k in range(boxes_an_image)
    ]
    categories = [{"id": k, "name": str(k)} for k in range(boxes_an_image)]
    file.write_text(
        json.dumps({"images": images, "annotations": annotations, "categories": categories})
    )


def images_a_second(data: Settings, workers: int) -> float:
    """With as many cores as workers."""
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:workers])
    cv2.setNumThreads(workers)
    from tomo_jax.training.assembly import build_pipeline, build_task

    settings = data | {"size": "paper", "data.flip": True, "data.cache_mb": 0}
    config = nest(resolve(settings, devices=1, on_cpu=True))
    pipeline = build_pipeline(config, build_task(config))
    start = time.perf_counter()
    count = sum(2 * len(batch.images) for batch in pipeline.batches(0, _STEPS, workers))
    return count / (time.perf_counter() - start)


def _time_matching(mode: str) -> float:
    cv2.setNumThreads(1)
    source, target = (scan(seed, _SIZE, mode) for seed in range(2))
    return measure(lambda _: match_histogram(source, histogram(target), 8), [None], 50).median


def run(settings: Settings, repeats: int, with_peer: bool) -> None:
    from tomo_jax.main import main

    for mode, kind in _KINDS.items():
        report(
            f"NE, a {kind} 1280×872 pair",
            f"{1000 * in_fresh_process(_time_matching, mode):8.1f} ms",
        )
        with tempfile.TemporaryDirectory() as temporary:
            folder = Path(temporary)
            files = write_jpegs(folder / "a", _IMAGES, _SIZE, mode)
            write_jpegs(folder / "b", _IMAGES, _SIZE, mode)
            write_labels(folder / "a/train.json", [file.name for file in files], 9)
            raw = {"data.source": str(folder / "a"), "data.target": str(folder / "b")}
            flags = [f"--config.{key}={value}" for key, value in raw.items()]
            in_fresh_process(
                main, ["prepare", "--config=custom", *flags, f"--output={folder}/copy"]
            )
            for name, data in (("JPEG files", raw), ("TFDS", {"data.root": f"{folder}/copy"})):
                cores = sorted({1, 2, min(len(os.sched_getaffinity(0)), 8)})
                rates = (f"{in_fresh_process(images_a_second, data, n):.0f} on {n}" for n in cores)
                report(f"{kind} {name}: images a second, by cores", ", ".join(rates))
