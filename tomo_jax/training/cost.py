"""What one training step costs."""

import contextlib
import statistics
import time
from typing import Any

import jax

from tomo_jax.runtime import cluster
from tomo_jax.runtime.flops import count_flops
from tomo_jax.training.run import Run

_WARM_UP_STEPS, _TIMED_STEPS = 3, 10


def measure_cost(run: Run) -> dict[str, Any]:
    """Trained parameters, and the FLOPs and median seconds of a step, waiting for input included.

    The weights are random, which changes none of the three.
    """
    trainer, devices = run.trainer, run.devices
    rows, workers = devices.own_rows(run.config.train.batch_size), run.config.data.workers
    (example,) = run.pipeline.batches(0, 1, workers=0, rows=rows)
    state = trainer.sharded_init(devices)(None)
    step = trainer.compiled_step(devices, state, example)
    cluster.wait_for_all()
    ends = []
    batches = iter(run.pipeline.batches(0, _WARM_UP_STEPS + _TIMED_STEPS, workers, rows))
    with contextlib.closing(batches):
        for batch in batches:
            state, _ = jax.block_until_ready(step(state, batch))
            ends.append(time.perf_counter())
    trained = jax.tree.leaves((state.learnt.detector, state.learnt.terms))
    return {
        "parameters": sum(array.size for array in trained),
        "flops": count_flops(trainer.step, state, devices.place(example)),
        "step_seconds": statistics.median(
            ends[i] - ends[i - 1] for i in range(_WARM_UP_STEPS, len(ends))
        ),
    }
