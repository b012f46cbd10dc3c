"""Stands in for `python -m tomo_jax.main`, as one of two processes.

The test's plan gives, for each start, what each process does: exit with a status, `die` by
SIGKILL, or `train` until SIGTERM. The plan's last start repeats.
"""

import json
import os
import signal
import sys
from pathlib import Path

from stage import entries, here, record, wait_until

arguments = sys.argv[4:]
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
rank = int(os.environ.get("TOMO_JAX_PROCESS") or os.environ["FAKE_RANK"])
flags = dict(word.partition("=")[::2] for word in arguments)
part = flags.get("--part")


def starts_of(process):
    return sum((s["rank"], s["part"]) == (process, part) for s in entries(here() / "starts"))


start = starts_of(rank)
config = Path(flags.get("--config", ""))
seen = {
    "rank": rank,
    "part": part,
    "arguments": arguments,
    "environment": dict(os.environ),
    "config": config.read_text() if config.is_file() else None,
    "data": [str(path) for path in Path().glob("data/*")],
}
record("starts", seen)
wait_until(lambda: starts_of(1 - rank) > start)
os.write(1, f"process {rank} speaks at start {start}\n".encode())

plans = json.loads((here() / "plan").read_text())
plan = plans.get(part, plans["*"])
action = plan[min(start, len(plan) - 1)][rank]
if action == "die":
    os.kill(os.getpid(), signal.SIGKILL)
if action == "train":
    signal.sigwait([signal.SIGTERM])
    record("saves", rank)
    action = 75
sys.exit(action)
