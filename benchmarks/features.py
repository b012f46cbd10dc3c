"""`prepare`, `evaluate`, a checkpoint and the figures."""

import resource
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from inputs import write_jpegs, write_labels
from timing import in_fresh_process, measure, report
from tomo_jax.config.settings import Settings
from tomo_jax.data.loading import decode
from tomo_jax.data.pixels.finding import find_images
from tomo_jax.data.reading import Reading

_SIZE, _DIFFERENT, _COUNTS = (768, 1024), 50, (200, 2000)


def _write_domain(folder: Path, examples: list[Path], count: int) -> None:
    folder.mkdir()
    names = [f"{index}.jpg" for index in range(count)]
    for index, name in enumerate(names):
        shutil.copy(examples[index % len(examples)], folder / name)
    write_labels(folder / "train.json", names, 9)


def time_run(settings: Settings, workdir: Path) -> dict[str, float]:
    """Writes an untrained model, a checkpoint of it, and its figures."""
    import jax

    from tomo_jax.inference.predictor import Predictor
    from tomo_jax.inference.stored_model import write_model
    from tomo_jax.runtime.checkpoints import Checkpoints
    from tomo_jax.runtime.run_folder import RunFolder
    from tomo_jax.training.run import Run

    run = Run.prepare(settings, RunFolder(workdir))
    state = jax.block_until_ready(run.trainer.sharded_init(run.devices)(None))
    write_model(run.folder.model, run.card, jax.device_get(state.averaged_variables))
    checkpoints, times = Checkpoints(run.folder), [time.perf_counter()]
    checkpoints.save(1, state := run.devices.to_host(state), {})
    times.append(time.perf_counter())
    checkpoints.wait()
    times.append(time.perf_counter())
    run.draw(Predictor.load(workdir), state)
    return {
        "a checkpoint holds up training for": times[1] - times[0],
        "and is on disk after": times[2] - times[0],
        "the figures, compilation included": time.perf_counter() - times[2],
    }


def _time_verb(*words: str) -> float:
    command = sys.executable, "-m", "tomo_jax.main", *words
    return measure(
        lambda _: subprocess.run(command, capture_output=True, check=True), [0], 1, 0
    ).median


def _predict(*words: str) -> tuple[float, float]:
    """Seconds, and the peak in gigabytes. It must be the only child of its process."""
    seconds = _time_verb("predict", *words)
    return seconds, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024 / 1e9


def time_reading(folder: Path) -> float:
    records = find_images(folder, Reading.of())
    return measure(lambda _: sum(1 for _ in map(decode, records)), [0], 1, 0).median


def run(settings: Settings, repeats: int, with_peer: bool) -> None:
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        examples = write_jpegs(folder / "target", _DIFFERENT, _SIZE, "L")
        for count in _COUNTS:
            _write_domain(folder / str(count), examples, count)
        own = {"data.source": f"{folder}/{_COUNTS[0]}", "data.target": f"{folder}/target"}
        timings = in_fresh_process(
            time_run, settings | own | {"data.task": "custom"}, folder / "run"
        )
        for count in _COUNTS:
            data = folder / str(count)
            timings[f"prepare, {count:,} images"] = _time_verb(
                "prepare",
                "--config=custom",
                f"--config.data.source={data}",
                f"--output={data}_copy",
            )
            timings[f"evaluate, {count:,} images"] = _time_verb(
                "evaluate", f"--workdir={folder}/run", f"--input={data}", "--split=train"
            )
            timings[f"check, {count:,} images"] = _time_verb(
                "check", f"--input={data}", f"--output={data}_check"
            )
        timings["export"] = _time_verb(
            "export", f"--workdir={folder}/run", f"--output={folder}/export"
        )
        for count, flags in ((1000, []), (1000, ["--no-overlays"]), (10_000, ["--no-overlays"])):
            if not (data := folder / f"predict{count}").exists():
                _write_domain(data, examples, count)
            places = f"--workdir={folder}/run", f"--input={data}", f"--output={data}_found"
            seconds, peak = in_fresh_process(_predict, *places, *flags)
            timings[f"predict {count:,} {''.join(flags)}, in {peak:.2f} GB"] = seconds
        timings["decoding 1,000 on one thread"] = time_reading(folder / "predict1000")
    for name, seconds in timings.items():
        report(name, f"{seconds:8.1f} s")
