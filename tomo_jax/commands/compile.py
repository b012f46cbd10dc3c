"""Compile the training step for a TPU slice, with no TPU, and report what it needs."""

import argparse
import importlib.util
import json
import logging
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from tomo_jax.commands.arguments import add_config
from tomo_jax.config.settings import read_settings
from tomo_jax.config.topologies import slice_named
from tomo_jax.errors import UserError

log = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_config(parser)
    parser.add_argument(
        "--topology", required=True, help="such as v4-32, v5e-16, v5p-64 or v6e-256"
    )
    meaning = (
        "compile for as many CPU devices instead, which needs no libtpu; memory is an estimate"
    )
    parser.add_argument("--simulate", action="store_true", help=meaning)


def run(arguments: argparse.Namespace) -> None:
    wanted = slice_named(arguments.topology)
    settings = read_settings(arguments.config, arguments.overrides)
    if not arguments.simulate and not importlib.util.find_spec("libtpu"):
        raise UserError("TPU's compiler is missing. Install the extra `tpu`, or add --simulate.")
    # Without the first two, libtpu would ask a cloud's metadata server which machine this is.
    environment = {"TPU_SKIP_MDS_QUERY": "1", "JAX_PLATFORMS": "cpu", "TOMO_JAX_CLUSTER": ""}
    environment["JAX_NUM_CPU_DEVICES"] = str(wanted.chips if arguments.simulate else 1)
    if not environment.items() <= os.environ.items():
        command = [sys.executable, "-m", "tomo_jax.main", *arguments.words]
        if status := subprocess.run(command, env=os.environ | environment).returncode:
            sys.exit(status)
        return

    from tomo_jax.runtime.run_folder import RunFolder
    from tomo_jax.training.ahead_of_time import compile_step, devices_of
    from tomo_jax.training.run import Run

    with tempfile.TemporaryDirectory() as nowhere:
        prepared = Run.prepare(
            settings, RunFolder(Path(nowhere)), devices_of(wanted, arguments.simulate)
        )
        log.info("Compiling %s at size %s.", prepared.config.method, prepared.config.size)
        report = {"topology": arguments.topology} | compile_step(prepared, wanted)
    print(json.dumps(report, indent=2))
    if not report["fits"]:
        raise UserError(
            f"The step does not fit on {arguments.topology}. Lower train.batch_size, or set "
            "train.accumulation, train.remat or train.shard_state."
        )
    used, limit = (report[key] / 2**30 for key in ("memory_a_chip", "memory_limit"))
    log.info(
        "It fits, in %.1f of %.0f GiB a chip%s.", used, limit, " (simulated)" * arguments.simulate
    )
