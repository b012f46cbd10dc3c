import shutil
import subprocess

import numpy as np
import pytest

from scans import python_command
from tomo_jax.errors import UserError
from tomo_jax.runtime.checkpoints import Checkpoints
from tomo_jax.runtime.run_folder import RunFolder

DAMAGED_READS = """
import gc, pathlib, sys, jax, numpy as np
from tomo_jax.errors import UserError
from tomo_jax.runtime.checkpoints import Checkpoints
from tomo_jax.runtime.run_folder import RunFolder

folder, rng = RunFolder(pathlib.Path(sys.argv[1])), np.random.default_rng(0)
state = {str(i): rng.random((40, 40), np.float32) for i in range(300)}
checkpoints = Checkpoints(folder)
checkpoints.save(1, state, {})
checkpoints.wait()
for file in folder.checkpoints.glob("1/state/ocdbt.process_0/d/*"):
    file.write_bytes(b"")
# Which reads are still under way at the first failure is a race, so run it often.
for _ in range(15):
    try:
        Checkpoints(folder).restore(state)
    except UserError as error:
        print(error)
gc.collect()

class Unrelated:
    def __del__(self):
        raise ValueError("still reported")

Unrelated()
"""


def test_a_failed_read_is_reported_once_and_not_by_every_array(tmp_path):
    finished = subprocess.run(**python_command("-c", DAMAGED_READS, tmp_path), capture_output=True)
    assert finished.stdout.count("Cannot read checkpoint 1") == 15
    assert finished.stderr.count("Traceback") == 1, finished.stderr[:3000]
    assert "still reported" in finished.stderr


def flip_a_bit(folder):
    file = max(folder.glob("state/ocdbt.process_0/d/*"), key=lambda path: path.stat().st_size)
    stored = bytearray(file.read_bytes())
    stored[len(stored) // 2] ^= 1
    file.write_bytes(stored)


@pytest.mark.parametrize(
    "damage",
    [
        flip_a_bit,
        lambda folder: shutil.rmtree(folder / "state"),
        lambda f: (f / "notes/metadata").write_text("{"),
    ],
)
def test_a_damaged_checkpoint_is_set_aside_for_the_one_before(tmp_path, caplog, damage):
    checkpoints = Checkpoints(run := RunFolder(tmp_path))
    states = [
        {"x": np.random.default_rng(step).integers(256, size=10**5, dtype="u1")}
        for step in range(4)
    ]
    for step in (1, 2, 3):
        checkpoints.save(step, states[step], {"step": step})
    checkpoints.wait()
    damage(run.checkpoints / "3")
    state, notes = checkpoints.restore(states[0])
    assert notes == {"step": 2} and (state["x"] == states[2]["x"]).all()
    assert "checkpoint 3" in caplog.text and len(list(run.damaged_checkpoints.glob("3-*"))) == 1

    damage(run.checkpoints / "2")
    with pytest.raises(UserError, match="No earlier one"):
        checkpoints.restore(states[0])
    assert checkpoints.steps == [2]
