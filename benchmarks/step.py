"""Our training step and torchvision's FCOS, in turn.

Both take the same phantom batches, already on the device, with the same backbone, widths and
frozen layers, from random weights. Ours is the whole step. The peer does the source's loss, the
target's backbone forwards and backwards and its head forwards, and no adaptation.
"""

import dataclasses
import time
from typing import Any, NamedTuple

from ml_collections import ConfigDict

from timing import Timing, in_fresh_process, measure, report
from tomo_jax.config.resolution import resolve
from tomo_jax.config.settings import Settings, nest

_BATCHES = 4
_PEAK_SIDE = {True: 2048, False: 8192}  # On a CPU, and not.


class Workload(NamedTuple):
    config: ConfigDict
    batches: list[Any]
    counts: tuple[int, ...]
    """How often each class usually occurs."""
    card: Any
    on_cpu: bool
    precision: str


def load_workload(settings: Settings) -> Workload:
    from tomo_jax.anatomy.counts import usual_counts
    from tomo_jax.runtime.devices import Devices
    from tomo_jax.training.assembly import build_model_card, build_pipeline, build_task

    devices = Devices.all()
    always_adapting = {"adapt.burn_in": 0.0, "teacher.burn_in": 0.0, "adapt.threshold": 0.0}
    values = always_adapting | {"train.steps": 1000} | settings
    config = nest(resolve(values, devices=devices.count, on_cpu=devices.on_cpu))
    task = build_task(config)
    labelled = task.source.labelled("train")
    counts = usual_counts((record.class_names for record in labelled), task.classes)
    few = _BATCHES * config.train.batch_size
    source = dataclasses.replace(task.source, splits={"train": labelled[:few]})
    task = dataclasses.replace(task, source=source, unlabelled=task.unlabelled[:few])
    pipeline = build_pipeline(config, task)
    batches = list(pipeline.batches(0, _BATCHES, workers=0))
    precision = devices.dtype(config.train.precision).__name__
    report(devices.summary, f"batches of {list(batches[0].images.shape)} a domain")
    return Workload(
        config, batches, counts, build_model_card(config, task, pipeline), devices.on_cpu, precision
    )


def matrix_peak(precision: str) -> float:
    """FLOP/s of a large matrix product on all devices, at the best of a few tries."""
    import jax
    import jax.numpy as jnp

    from tomo_jax.runtime.devices import Devices

    devices = Devices.all()
    side = _PEAK_SIDE[devices.on_cpu]
    matrix = jax.random.normal(jax.random.key(0), (side, side), devices.dtype(precision))
    square = jax.jit(lambda x: jnp.matmul(x, x, preferred_element_type=jnp.float32))
    timing = measure(lambda x: square(x).block_until_ready(), [matrix], 20)
    return devices.count * 2 * side**3 / min(timing.seconds)


def time_ours(workload: Workload, steps: int) -> tuple[Timing, int, Timing | None]:
    """The step's timing and FLOPs, and the timing of its terms alone."""
    import jax

    from tomo_jax.runtime.devices import Devices
    from tomo_jax.runtime.flops import count_flops
    from tomo_jax.training.assembly import build_trainer

    devices, config = Devices.all(), workload.config
    trainer = build_trainer(config, workload.counts, devices.dtype(config.train.precision))
    batches = jax.device_put(workload.batches, devices.by_batch)
    start = time.perf_counter()
    state = trainer.sharded_init(devices)(None)
    compiled = trainer.compiled_step(devices, state, batches[0])
    compiling = time.perf_counter() - start

    def step(batch: Any) -> None:
        nonlocal state
        state, _ = jax.block_until_ready(compiled(state, batch))

    timing = measure(step, batches, steps)
    if state.skipped:
        raise RuntimeError("Some steps were not finite.")
    memory = jax.devices()[0].memory_stats() or {}
    peak = memory.get("peak_bytes_in_use", timing.peak_bytes)
    timing = Timing(compiling + timing.warm_up, timing.seconds, peak)
    flops = count_flops(trainer.step, state, batches[0])
    return timing, flops, _time_terms(trainer.objective, state, batches[0], devices)


def _time_terms(objective: Any, state: Any, batch: Any, devices: Any) -> Timing | None:
    """Both passes of the terms, from the pyramid and back, on the source's boxes in both views."""
    import jax
    import jax.numpy as jnp

    from tomo_jax.adaptation.term import MEMORY, View
    from tomo_jax.models.head import Boxes

    terms = {name: objective.terms[name] for name in ("tkt", "mkt") if name in objective.terms}
    if not terms:
        return None
    detector, key = objective.detector, jax.random.key(0)
    shapes = jax.eval_shape(
        lambda: detector.apply(state.averaged_variables, batch.images, method="pyramid")
    )
    pyramid = jax.tree.map(lambda x: jax.random.normal(key, x.shape, x.dtype), shapes)

    def loss(weights: Any, pyramids: Any, boxes: Boxes) -> Any:
        views = [View(own, None, boxes) for own in pyramids]
        results = [
            term.apply(
                {"params": weights[n], MEMORY: state.learnt.memory[n]},
                *views,
                0,
                key,
                mutable=MEMORY,
            )[0]
            for n, term in terms.items()
        ]
        return sum(value for result in results for value in result.losses.values())

    gradients = jax.jit(jax.grad(loss, (0, 1)), compiler_options=devices.compiler_options)
    boxes = Boxes(batch.boxes, batch.labels, batch.valid.astype(jnp.float32))
    arguments = state.learnt.terms, [pyramid, pyramid], boxes
    return measure(lambda _: jax.block_until_ready(gradients(*arguments)), [None], 20)


def time_peer(workload: Workload, steps: int, bfloat16: bool, compiled: bool) -> Timing:
    import torch

    from peer import PeerStep

    device = "cpu" if workload.on_cpu else "cuda"
    peer = PeerStep(
        workload.config, len(workload.counts), device, bfloat16=bfloat16, compiled=compiled
    )
    timing = measure(peer, [peer.prepare(batch) for batch in workload.batches], steps, 2 + compiled)
    return (
        timing if workload.on_cpu else timing._replace(peak_bytes=torch.cuda.max_memory_allocated())
    )


def run(settings: Settings, repeats: int, with_peer: bool) -> None:
    workload = in_fresh_process(load_workload, settings)
    ours, flops, terms = in_fresh_process(time_ours, workload, repeats)
    peak = in_fresh_process(matrix_peak, workload.precision)
    report(f"tomo_jax, {workload.config.method}, {workload.precision}", ours)
    share = f"{flops / ours.median / peak:.0%} of the peak of {peak / 1e9:.0f} GFLOP/s"
    report("", f"{flops / 1e9:8.0f} GFLOP by the convolutions' definition: {share}")
    if terms:
        report(
            "TKT and MKT alone", f"{1000 * terms.median:8.1f} ms, {terms.median / ours.median:.1%}"
        )
    set_ups = [(False, False), (True, False)] if workload.on_cpu else [(True, False), (True, True)]
    for bfloat16, compiled in set_ups if with_peer and workload.config.model.head == "fcos" else ():
        peer = in_fresh_process(time_peer, workload, repeats, bfloat16, compiled)
        name = f"torchvision, {'bfloat16' if bfloat16 else 'float32'}{', compiled' * compiled}"
        report(name, f"{peer}  {peer.median / ours.median:.2f}× ours")
