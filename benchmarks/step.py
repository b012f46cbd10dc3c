"""Times our training step and torchvision's FCOS, in turn, on whatever device is present.

    python benchmarks/step.py --config=heart --config.size=paper --config.train.batch_size=2

Both take the same phantom batches, already on the device, with the same backbone, widths and
frozen layers, from random weights. Ours is the whole step. The peer does the source's loss, the
target's backbone forwards and backwards and its head forwards, and no adaptation.
"""

import argparse
import concurrent.futures
import itertools
import multiprocessing
import resource
import sys
import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from ml_collections import ConfigDict

from tomo_jax.commands.arguments import split_overrides
from tomo_jax.config.resolution import resolve
from tomo_jax.config.settings import Settings, nest, read_settings
from tomo_jax.runtime import huge_pages

_WARM_UP_STEPS = 3
Timing = tuple[float, list[float], int]
"""Seconds of warm-up, seconds of each later step, and peak bytes."""


def measure(
    step: Callable[[Any], None], batches: Sequence[Any], steps: int
) -> tuple[float, list[float]]:
    seconds = []
    for batch in itertools.islice(itertools.cycle(batches), _WARM_UP_STEPS + steps):
        start = time.perf_counter()
        step(batch)
        seconds.append(time.perf_counter() - start)
    return sum(seconds[:_WARM_UP_STEPS]), seconds[_WARM_UP_STEPS:]


def host_peak_bytes() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024


def make_batches(settings: Settings) -> tuple[ConfigDict, list[Any], tuple[int, ...], bool]:
    """The config, a few batches, each class's usual count, and whether the device is a CPU."""
    from tomo_jax.anatomy.counts import usual_counts
    from tomo_jax.data.datasets.catalogue import load_task
    from tomo_jax.runtime.devices import Devices
    from tomo_jax.training.assembly import build_pipeline

    devices = Devices.all()
    print(f"{devices.count} × {devices.kind}")
    fixed = {"train.steps": 1000, "adapt.burn_in": 0.0, "adapt.threshold": 0.0, "data.cache_mb": 0}
    config = nest(resolve(fixed | settings, devices=devices.count, on_cpu=devices.on_cpu))
    task = load_task(config.data.task, config.data.root, config.data.source, config.data.target, "")
    batches = list(build_pipeline(config, task).batches(0, 4, workers=0))
    print(f"Batches of {list(batches[0].images.shape)} an image stream")
    counts = usual_counts((r.class_names for r in task.source.labelled("train")), task.classes)
    return config, batches, counts, devices.on_cpu


def time_ours(
    config: ConfigDict, batches: list[Any], counts: tuple[int, ...], steps: int
) -> Timing:
    import jax

    from tomo_jax.runtime.devices import Devices
    from tomo_jax.training.assembly import build_trainer

    devices = Devices.all()
    trainer = build_trainer(config, counts, devices.dtype(config.train.precision))
    state, compiled = trainer.sharded_init(devices)(None), trainer.sharded_step(devices)

    def step(batch: Any) -> None:
        nonlocal state
        state, scalars = compiled(state, batch)
        scalars["loss"].block_until_ready()

    timing = measure(step, jax.device_put(batches, devices.by_batch), steps)
    if state.skipped:
        raise RuntimeError("Some steps were not finite.")
    memory = jax.devices()[0].memory_stats()
    return *timing, memory["peak_bytes_in_use"] if memory else host_peak_bytes()


def time_peer(
    config: ConfigDict, batches: list[Any], classes: int, steps: int, bfloat16: bool, compiled: bool
) -> Timing:
    import torch
    from peer import PeerStep

    device = "cuda" if torch.cuda.is_available() else "cpu"
    peer = PeerStep(config, classes, device, bfloat16=bfloat16, compiled=compiled)
    timing = measure(peer, [peer.prepare(batch) for batch in batches], steps)
    return *timing, torch.cuda.max_memory_allocated() if device == "cuda" else host_peak_bytes()


def in_fresh_process(function: Callable[..., Any], *arguments: Any) -> Any:
    """Each program gets the device, and its own count of memory, to itself."""
    context = multiprocessing.get_context("spawn")
    with concurrent.futures.ProcessPoolExecutor(1, context) as pool:
        return pool.submit(function, *arguments).result()


def report(name: str, timing: Timing) -> None:
    warm_up, seconds, peak = timing
    low, median, high = 1000 * np.percentile(seconds, [10, 50, 90])
    print(
        f"{name:32}{median:8.1f} ms (10%–90%: {low:.1f}–{high:.1f})  "
        f"peak {peak / 1e9:.1f} GB  warm-up {warm_up:.0f} s",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--config", default="heart")
    parser.add_argument("--steps", type=int, default=10)
    parser.add_argument("--only", choices=("ours", "peer"))
    words, overrides = split_overrides(sys.argv[1:])
    arguments = parser.parse_args(words)
    settings = read_settings(arguments.config, overrides)
    huge_pages.request_for_new_processes()  # As the command line does; the peer gets them too.
    config, batches, counts, on_cpu = in_fresh_process(make_batches, settings)
    if arguments.only != "peer":
        timing = in_fresh_process(time_ours, config, batches, counts, arguments.steps)
        report(f"tomo_jax, {config.method}", timing)
    if arguments.only != "ours":
        for bfloat16, compiled in (
            [(False, False), (True, False)] if on_cpu else [(True, False), (True, True)]
        ):
            options = len(counts), arguments.steps, bfloat16, compiled
            name = f"torchvision, {'bfloat16' if bfloat16 else 'float32'}{', compiled' * compiled}"
            report(name, in_fresh_process(time_peer, config, batches, *options))


if __name__ == "__main__":
    main()
