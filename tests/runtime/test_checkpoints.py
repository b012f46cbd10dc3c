import subprocess

from scans import python_command

DAMAGED_READS = """
import gc, pathlib, sys, jax, numpy as np
from tomo_jax.errors import UserError
from tomo_jax.runtime.checkpoints import Checkpoints

folder, rng = pathlib.Path(sys.argv[1]), np.random.default_rng(0)
state = {str(i): jax.device_put(rng.random((40, 40), np.float32)) for i in range(300)}
checkpoints = Checkpoints(folder)
checkpoints.save(1, state, {})
checkpoints.close()
for file in folder.glob("1/state/ocdbt.process_0/d/*"):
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
