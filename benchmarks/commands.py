"""How long the command line takes to answer, and to take its first step."""

import os
import subprocess
import sys
import tempfile
import time

from huggingface_hub.constants import HF_HOME

from timing import measure, report
from tomo_jax.config.settings import Settings

_PROGRAM = sys.executable, "-m", "tomo_jax.main"


def _seconds_to_first_step(settings: Settings, caches: str) -> float:
    # The cache that is on by default, in a new place; the ImageNet weights stay where they are.
    environment = os.environ | {"XDG_CACHE_HOME": caches, "HF_HOME": HF_HOME}
    environment.pop("JAX_COMPILATION_CACHE_DIR", None)
    flags = [
        f"--config.{key}={value}" for key, value in (settings | {"train.stop_after": 1}).items()
    ]
    with tempfile.TemporaryDirectory() as workdir:
        command, start = [*_PROGRAM, "--config=custom", f"--workdir={workdir}", *flags], time.time()
        subprocess.run(command, env=environment, capture_output=True, check=True)
        # The scalars of a run's last step are written as soon as it ends.
        (events,) = os.scandir(f"{workdir}/tensorboard")
        return events.stat().st_mtime - start


def run(settings: Settings, repeats: int, with_peer: bool) -> None:
    mistake = "--config=heart", "--config.train.stepz=1"
    for name, words in (("--help", ["--help"]), ("a config error", mistake)):
        timing = measure(lambda w: subprocess.run([*_PROGRAM, *w], capture_output=True), [words], 5)
        report(name, f"{timing.median:8.2f} s")
    with tempfile.TemporaryDirectory() as caches:
        for name in ("cold", "with the compilation cache"):
            report(
                f"start to first step, {name}", f"{_seconds_to_first_step(settings, caches):8.1f} s"
            )
