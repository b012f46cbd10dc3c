"""Jobs of real processes on 127.0.0.1, and jobs that are killed."""

import json
import random
import shutil
import signal
import socket
import subprocess
import time

import jax
import numpy as np
import pytest
from flax import traverse_util

from building import tiny_config
from scans import PATIENT, Scans, python_command, run_main, weights_of
from tomo_jax.runtime.event_log import read_scalars
from tomo_jax.training.assembly import build_trainer

pytestmark = pytest.mark.slow
SHORT = {"train.steps": 6, "train.batch_size": 4, "train.optimizer": "sgd", "train.log_every": 1}
SHORT["detect.min_score"] = 0.0  # Or so young a model finds nothing to compare.
QUICK = {"method": "source_only", "train.steps": 10**5, "train.validate_every": 2}
# A TPU pod numbers its processes by their place, and not as they joined.
AS_ON_A_POD = """
import sys, tomo_jax.main
from jax._src.lib import xla_client as xla
make = xla.make_cpu_client
xla.make_cpu_client = lambda *, node_id, **options: make(node_id=1 - node_id, **options)
sys.exit(tomo_jax.main.main())
"""


def start(commands, devices=2, count=None, **environment):
    """A process for each list of arguments."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    processes, count = [], count or len(commands)
    for rank, arguments in enumerate(commands):
        program = ("-c", AS_ON_A_POD) if count > 1 else ("-m", "tomo_jax.main")
        command = python_command(*program, *arguments, cpu_devices=devices)
        if count > 1:
            place = {"TOMO_JAX_PROCESSES": str(count), "TOMO_JAX_PROCESS": str(count - 1 - rank)}
            command["env"] |= {"TOMO_JAX_CLUSTER": address, **place, **environment}
        processes.append(subprocess.Popen(**command, stderr=subprocess.PIPE))
    return processes


def finish(processes, statuses=(0,)):
    """What each printed."""
    try:
        messages = [process.communicate(timeout=400)[1] for process in processes]
    finally:
        for process in processes:
            process.kill()
    assert all(process.returncode in statuses for process in processes), messages
    return messages


def arguments(scans, run, changes):
    return [*scans.train_arguments(changes), f"--workdir={run}"]


def train(scans, run, hosts, changes):
    """On four devices. The second host is given a workdir that it could not use."""
    places = [run, scans.source / "train.json/run"][:hosts]
    return finish(start([arguments(scans, p, SHORT | changes) for p in places], 4 // hosts))


def assert_alike(run, reference):
    """To rounding, which is small beside what the steps changed."""
    expected, losses = weights_of(reference), read_scalars(reference / "tensorboard")
    start = jax.jit(build_trainer(tiny_config("custom", {}), (1, 1), np.float32).init)(None)
    before = traverse_util.flatten_dict(start.averaged_variables, sep=".")
    for name, array in weights_of(run).items():
        moved, size = (np.linalg.norm(expected[name] - x) for x in (before[name], 0))
        assert np.linalg.norm(array - expected[name]) <= 0.01 * moved + 1e-6 * size, name
    own = read_scalars(run / "tensorboard")
    for name in losses.keys() - {"train/input_seconds"}:
        np.testing.assert_allclose(own[name], losses[name], rtol=5e-3, atol=1e-4, err_msg=name)
    results, scores = (json.loads((r / "results.json").read_text()) for r in (run, reference))
    assert losses["tkt/transport"][-1][1] > 0 and scores["source"]["ap50"] > 0
    for domain in ("source", "target"):
        assert results[domain]["images"] == 5
        assert results[domain]["ap50"] == pytest.approx(scores[domain]["ap50"], abs=0.1)


def test_two_processes_with_two_devices_match_one_with_four(scans, tmp_path):
    first, second = train(scans, tmp_path / "two", 2, {})
    assert "on 4 ×" in first and "Wrote" in first and not second.strip()
    train(scans, tmp_path / "one", 1, {})
    assert_alike(tmp_path / "two", tmp_path / "one")


@pytest.mark.exhaustive
def test_one_process_and_two_finish_each_others_runs_also_with_a_sharded_state(scans, tmp_path):
    train(scans, tmp_path / "whole", 1, {})
    for hosts in (1, 2):
        train(scans, run := tmp_path / str(hosts), hosts, {"train.stop_after": 3})
        train(scans, run, 3 - hosts, {"train.shard_state": hosts == 1, "train.validate_every": 2})
        assert_alike(run, tmp_path / "whole")


def test_sigterm_on_one_host_saves_and_stops_both_and_one_process_resumes(scans, tmp_path, capsys):
    command = arguments(scans, tmp_path / "run", QUICK)
    processes = start([command] * 2, devices=1)
    next(line for line in processes[0].stderr if "Step 2:" in line)
    processes[1].send_signal(signal.SIGTERM)
    message, _ = finish(processes, [75])
    (checkpoint,) = (tmp_path / "run/checkpoints").iterdir()
    assert f"Stopped at step {checkpoint.name}." in message
    assert run_main(*command, f"--config.train.stop_after={checkpoint.name}") == 0
    assert f"Resuming from step {checkpoint.name}." in capsys.readouterr().err


@pytest.mark.exhaustive
def test_a_dead_host_ends_the_other(scans, tmp_path):
    processes = start([arguments(scans, tmp_path / "run", QUICK)] * 2, devices=1)
    next(line for line in processes[0].stderr if "AP50" in line)
    processes[1].kill()
    finish(processes[:1], [1, 69, -signal.SIGABRT])  # JAX may be the first to notice.


def test_a_fault_on_one_host_ends_both(scans, tmp_path):
    other = Scans.write(tmp_path / "other")
    commands = [arguments(each, tmp_path / "run", QUICK) for each in (scans, other)]
    (other.source / f"src/{PATIENT}_train00.png").write_text("damaged")
    assert all("train00.png" in text for text in finish(start(commands, devices=1), [1]))
    shutil.copy(
        scans.source / f"src/{PATIENT}_test00.png", other.source / f"src/{PATIENT}_train00.png"
    )
    assert all("other data" in text for text in finish(start(commands, devices=1), [1]))
    assert not (tmp_path / "run").exists()


def test_a_missing_host_ends_in_a_time_out_that_says_so(scans, tmp_path):
    alone = start([arguments(scans, tmp_path / "run", QUICK)], count=2, TOMO_JAX_JOIN_SECONDS="1")
    assert "not every host joined" in finish(alone, [69])[0]


@pytest.mark.parametrize("kills", [2, pytest.param(20, marks=pytest.mark.exhaustive)])
def test_a_run_that_is_killed_again_and_again_ends_with_the_same_weights(scans, tmp_path, kills):
    changes = {"train.checkpoint_every": 2}
    changes |= {"method": "source_only"} if kills == 2 else {"train.steps": 150}
    run, rng, kills_in_a_save = tmp_path / "killed", random.Random(0), 0
    assert (
        run_main(*arguments(scans, tmp_path / "whole", changes | {"train.checkpoint_every": 500}))
        == 0
    )

    def wait_until(condition):
        while process.poll() is None and not condition():
            time.sleep(0.002)

    for kill in range(kills):
        old = set(run.glob("checkpoints/*")), set(run.glob("tensorboard/*"))
        (process,) = start([arguments(scans, run, changes)], devices=1)
        if kill % 4 == 3:  # While it starts.
            time.sleep(rng.uniform(0, 8))
        elif kill % 2:
            wait_until(lambda old=old: set(run.glob("tensorboard/*")) - old[1])
            time.sleep(rng.uniform(0, 1.5))
        else:  # In its second save, or later.
            wait_until(
                lambda old=old: {p for p in run.glob("checkpoints/*") if p.name.isdigit()} - old[0]
            )
            wait_until(lambda: any(run.glob("checkpoints/*tmp*/state*")))
        process.kill()
        finish([process], [-signal.SIGKILL])
        kills_in_a_save += any(run.glob("checkpoints/*tmp*"))
    finish(start([arguments(scans, run, changes)], devices=1))
    assert kills_in_a_save and len(list(run.glob("checkpoints/*"))) == 2
    np.testing.assert_equal(weights_of(run), weights_of(tmp_path / "whole"))
