"""Compiles a run's step for a TPU slice that is not there, and reads off what it costs."""

import contextlib
import math
import re
from collections import Counter
from typing import Any

import jax
import numpy as np
from jax.experimental import topologies

from tomo_jax.config.topologies import Slice
from tomo_jax.ops.portable import portable_operations
from tomo_jax.runtime.devices import Devices
from tomo_jax.runtime.flops import count_flops
from tomo_jax.training.run import Run

ASSUMED_UTILISATION = 0.3
_COLLECTIVE = re.compile(
    r"= (.*?) (all-reduce|all-gather|reduce-scatter|all-to-all|collective-permute)(?:-done)?\("
)
_ARRAY = re.compile(r"\b(?:pred|[a-z]+(\d+))\[([\d,]*)\]")


def devices_of(wanted: Slice, simulate: bool) -> Devices:
    """Loads libtpu, unless CPU devices stand in. See `commands.compile` for the environment."""
    if simulate:
        return Devices.of(jax.devices("cpu")[: wanted.chips], stand_in_for="tpu")
    generation = wanted.generation
    described = topologies.get_topology_desc(
        platform="tpu",
        topology_name=f"{generation.compiler_name}:{wanted.shape}",
        chip_config_name="megacore" if generation.cores_a_chip > 1 else "default",
        chips_per_host_bounds=(2, 2, 1),
        num_slices=1,
    )
    return Devices.of(described.devices)


def compile_step(run: Run, wanted: Slice) -> dict[str, Any]:
    trainer, devices, train = run.trainer, run.devices, run.config.train
    (one,) = run.pipeline.batches(0, 1, workers=0, rows=[0])
    batch = jax.tree.map(
        lambda x: jax.ShapeDtypeStruct((train.batch_size, *x.shape[1:]), x.dtype), one
    )
    state, generation = trainer.state_shapes(), wanted.generation
    flops = count_flops(trainer.step, state, batch) / devices.count
    report: dict[str, Any] = {
        "chips": devices.count,
        "simulated": bool(devices.stand_in_for),
        "batch_size": train.batch_size,
        "canvas": list(run.pipeline.labelled.sizing.canvas),
        "steps": train.steps,
        "learning_rate": train.learning_rate,
        "flops_a_chip": flops,
        "memory_limit": generation.gibibytes * 2**30,
    }
    # A CPU would otherwise get its own convolutions, which need other memory.
    with portable_operations() if devices.stand_in_for else contextlib.nullcontext():
        lowered = trainer.sharded_step(devices).lower(state, batch)
    try:
        compiled = lowered.compile()
    except jax.errors.JaxRuntimeError as error:
        if "RESOURCE_EXHAUSTED" not in str(error):
            raise
        return report | {"fits": False, "refusal": str(error).splitlines()[0]}

    memory, sent = compiled.memory_analysis(), collective_bytes(compiled.as_text())
    kept = memory.argument_size_in_bytes + memory.output_size_in_bytes - memory.alias_size_in_bytes
    needed = kept + memory.temp_size_in_bytes + memory.generated_code_size_in_bytes
    # A ring passes an all-reduce's bytes twice. Each part of a batch sums its own gradients.
    summed = 2 * sent.get("all-reduce", 0) + devices.count * sent.get("reduce-scatter", 0)
    traffic = train.accumulation * summed + sum(sent[kind] for kind in sent if "reduce" not in kind)
    seconds = (
        flops / (ASSUMED_UTILISATION * generation.peak_flops) + traffic / generation.link_bytes
    )
    return report | {
        "fits": needed <= report["memory_limit"],
        "memory_a_chip": needed,
        "compiled_flops_a_chip": compiled.cost_analysis()["flops"],
        "collective_bytes": sent,
        "predicted_step_seconds": seconds,
    }


def collective_bytes(program: str) -> dict[str, int]:
    """The size of the results of each kind of collective in a compiled program's text."""
    total = Counter[str]()
    for results, kind in _COLLECTIVE.findall(program):
        for bits, sides in _ARRAY.findall(results):
            count = math.prod(np.array(re.findall(r"\d+", sides), int).tolist())
            total[kind] += count * int(bits or 8) // 8
    return dict(total)
