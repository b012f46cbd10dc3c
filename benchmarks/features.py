"""`prepare`, `evaluate`, a checkpoint and the figures."""

import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from inputs import write_jpegs, write_labels
from timing import in_fresh_process, measure, report
from tomo_jax.config.settings import Settings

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
    for name, seconds in timings.items():
        report(name, f"{seconds:8.1f} s")
