"""What all benchmarks share."""

import concurrent.futures
import itertools
import multiprocessing
import resource
import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np


class Timing(NamedTuple):
    warm_up: float
    seconds: list[float]
    peak_bytes: int

    @property
    def median(self) -> float:
        return float(np.median(self.seconds))

    def __str__(self) -> str:
        low, high = 1000 * np.percentile(self.seconds, [10, 90])
        return (
            f"{1000 * self.median:8.1f} ms (10%–90%: {low:.1f}–{high:.1f})  "
            f"peak {self.peak_bytes / 1e9:.1f} GB  warm-up {self.warm_up:.0f} s"
        )


def measure(
    work: Callable[[Any], Any], inputs: Sequence[Any], count: int, warm_up: int = 2
) -> Timing:
    """Times `count` calls after the first few, on the inputs in turn. The peak is the host's."""
    seconds = []
    for item in itertools.islice(itertools.cycle(inputs), warm_up + count):
        start = time.perf_counter()
        work(item)
        seconds.append(time.perf_counter() - start)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    return Timing(sum(seconds[:warm_up]), seconds[warm_up:], peak)


def in_fresh_process(function: Callable[..., Any], *arguments: Any) -> Any:
    """Each program gets the device, and its own count of memory, to itself."""
    context = multiprocessing.get_context("spawn")
    with concurrent.futures.ProcessPoolExecutor(1, context) as pool:
        return pool.submit(function, *arguments).result()


def report(name: str, result: object) -> None:
    print(f"  {name:48}{result}", flush=True)
