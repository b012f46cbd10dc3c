"""What the fakes and the tests share: a folder of state, and the processes that belong to it."""

import argparse
import contextlib
import json
import os
import signal
import sys
import time
from pathlib import Path


def processes(folder, machine=""):
    """The live processes of one test, on the machines whose names start so."""
    marks = (f"\0FAKE_STAGE={folder}\0".encode(), f"\0FAKE_MACHINE={machine}".encode())
    found = []
    for path in Path("/proc").glob("[0-9]*/environ"):
        with contextlib.suppress(OSError):
            environment = b"\0" + path.read_bytes()
            if all(mark in environment for mark in marks):
                found.append(int(path.parent.name))
    return found


def send(pids, number):
    for pid in pids:
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, number)


def power_off(folder, machine=""):
    while pids := processes(folder, machine):
        send(pids, signal.SIGKILL)
        time.sleep(0.005)


def wait_until(condition, seconds=60):
    end = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < end, "waited in vain"
        time.sleep(0.01)


def write(path, text):
    """Never seen half written."""
    draft = path.with_name(f".{path.name}.{os.getpid()}")
    draft.write_text(text)
    draft.replace(path)


def entries(path):
    lines = path.read_text().split("\n")[:-1] if path.exists() else []
    return [json.loads(line) for line in lines]


# The rest is for the fakes only.


def here():
    return Path(os.environ["FAKE_STAGE"])


def record(name, entry):
    with (here() / name).open("a") as file:
        file.write(json.dumps(entry) + "\n")


def has_fault(name):
    """Uses up one of the faults that the test has planted."""
    for token in (here() / "faults").glob(f"{name}.*"):
        with contextlib.suppress(FileNotFoundError):
            token.unlink()
            return True
    return False


def parse(words, *, positional=(), required="", optional="", switches="", repeated="", rest=False):
    """Records the call, and refuses any flag that is not named."""
    record("calls", sys.argv[1:])
    parser = argparse.ArgumentParser(allow_abbrev=False)
    for name in positional:
        parser.add_argument(name)
    for names, settings in (
        (required, {"required": True}),
        (optional, {}),
        (switches, {"action": "store_true"}),
        (repeated, {"action": "append"}),
    ):
        for name in names.split():
            parser.add_argument(f"--{name}", **settings)
    if rest:
        parser.add_argument("rest", nargs=argparse.REMAINDER)
    return parser.parse_args(words)


def on_machine(name, **variables):
    return {**os.environ, "FAKE_MACHINE": name, **variables}
