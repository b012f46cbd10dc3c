"""From JPEG files to boxes on the host: `Predictor.predict` and torchvision's FCOS, in float32.

Both keep every candidate, so that suppression has its most work whatever the random weights.
"""

import dataclasses
import tempfile
from pathlib import Path
from typing import Any

from inputs import write_jpegs
from step import Workload, load_workload
from timing import Timing, in_fresh_process, measure, report
from tomo_jax.config.settings import Settings

_BATCH = 8
_SIZE = 768, 1024


def _timings(predict: Any, files: list[Path], repeats: int) -> list[Timing]:
    return [
        measure(predict, [[file] for file in files], repeats),
        measure(predict, [files], repeats),
    ]


def time_ours(workload: Workload, files: list[Path], repeats: int) -> list[Timing]:
    import jax

    from tomo_jax.inference.predictor import Predictor
    from tomo_jax.models.detector import Detector

    decoding = dataclasses.replace(workload.card.decoding, min_score=0.0)
    card = dataclasses.replace(workload.card, decoding=decoding)
    initial = jax.jit(Detector(card.architecture, len(card.classes)).init)
    variables = initial(jax.random.key(0, impl="rbg"), workload.batches[0].images[:1, :32, :32])
    return _timings(Predictor(card, dict(variables)).predict, files, repeats)


def time_peer(workload: Workload, files: list[Path], repeats: int) -> list[Timing]:
    from peer import PeerPredictor

    device = "cpu" if workload.on_cpu else "cuda"
    return _timings(PeerPredictor(workload.config, len(workload.counts), device), files, repeats)


def run(settings: Settings, repeats: int, with_peer: bool) -> None:
    workload = in_fresh_process(load_workload, settings)
    with_peer &= workload.config.model.head == "fcos"
    with tempfile.TemporaryDirectory() as folder:
        files = write_jpegs(Path(folder), _BATCH, _SIZE, "L")
        ours = in_fresh_process(time_ours, workload, files, repeats)
        peers = in_fresh_process(time_peer, workload, files, repeats) if with_peer else None
    for index, name in enumerate(("one image", f"{_BATCH} images")):
        report(f"tomo_jax, {name}", ours[index])
        if peers:
            ratio = peers[index].median / ours[index].median
            report(f"torchvision, {name}", f"{peers[index]}  {ratio:.2f}× ours")
