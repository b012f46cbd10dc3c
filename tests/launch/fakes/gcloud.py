"""gcloud, for slices of two workers, each of which is a folder. Flags are from version 588."""

import os
import re
import shutil
import sys
from pathlib import Path

from stage import has_fault, here, on_machine, parse, power_off, write

SLICES = here() / "slices"


def parse_tpu(words, positional=("name",), required="", switches="", **others):
    flags = parse(
        words,
        positional=positional,
        required=f"project zone {required}",
        switches=f"quiet {switches}",
        **others,
    )
    if has_fault("offline"):
        sys.exit("ERROR: no connection")
    return flags


def existing(name):
    if not (SLICES / name / "state").exists():
        sys.exit("ERROR: NOT_FOUND")
    return SLICES / name


def state_of(name):
    return (existing(name) / "state").read_text()


def run_on(name, rank, command):
    home = SLICES / name / str(rank)
    machine = on_machine(f"{name}.{rank}", FAKE_RANK=str(rank), HOME=str(home), TMPDIR=str(home))
    os.chdir(home)
    return os.spawnvpe(os.P_WAIT, "bash", ["bash", "-c", command], machine)


def create(words):
    flags = parse_tpu(
        words,
        required="node-id accelerator-type runtime-version",
        optional="valid-until-duration metadata-from-file network service-account",
        switches="spot internal-ips",
    )
    if not re.fullmatch(r"(v4|v5litepod|v5p|v6e)-\d+", flags.accelerator_type):
        sys.exit("ERROR: INVALID_ARGUMENT")
    startup = Path(flags.metadata_from_file.removeprefix("startup-script=")).read_text()
    (SLICES / flags.name).mkdir()
    is_watched = has_fault("watchdog")  # Other tests spare the processor its polling.
    for rank in range(2):
        (SLICES / flags.name / str(rank)).mkdir()
    if is_watched:
        run_on(flags.name, 0, startup)
    waits = has_fault("queue")
    write(SLICES / flags.name / "state", "WAITING_FOR_RESOURCES" if waits else "ACTIVE")
    if has_fault("answer-lost"):
        sys.exit("ERROR: connection reset")


def list_slices(words):
    flags = parse_tpu(words, positional=(), required="format")
    assert flags.format == "value(name.basename(),state.state,state.stateInitiator)"
    for state in SLICES.glob("*/state"):
        print(state.parent.name, *state.read_text().split(), sep="\t")


def describe(words):
    print(f"state: {state_of(parse_tpu(words, optional='format').name)}")


def delete(words):
    flags = parse_tpu(words, switches="force async")
    if has_fault("delete") or (state_of(flags.name) == "ACTIVE" and not flags.force):
        sys.exit("ERROR: FAILED_PRECONDITION")
    (SLICES / flags.name).rename(here() / "deleted" / flags.name)
    power_off(here(), flags.name)


def describe_node(words):
    node = existing(parse_tpu(words, optional="format").name) / "node"
    print(node.read_text() if node.exists() else "READY")


def reachable_workers(name, flags):
    if state_of(name) != "ACTIVE" or (SLICES / name / "node").exists() or has_fault("firewall"):
        sys.exit("ERROR: Connection timed out")
    return range(2) if flags.worker == "all" else [int(flags.worker or 0)]


def scp(words):
    flags = parse_tpu(
        words, ("source", "target"), optional="worker", repeated="scp-flag", switches="internal-ip"
    )
    name, path = flags.target.split(":")
    for rank in reachable_workers(name, flags):
        shutil.copy(flags.source, SLICES / name / str(rank) / path)


def ssh(words):
    flags = parse_tpu(
        words, required="command", optional="worker", repeated="ssh-flag", switches="internal-ip"
    )
    workers = reachable_workers(flags.name, flags)
    if has_fault("dropped-ssh"):  # The command runs, but its answer is lost.
        for rank in workers:
            run_on(flags.name, rank, f"({flags.command}) >/dev/null")
        sys.exit(255)
    sys.exit(max(run_on(flags.name, rank, flags.command) for rank in workers))


def rsync(words):
    flags = parse(
        words, positional=("source", "target"), switches="recursive no-user-output-enabled"
    )
    shutil.copytree(here() / flags.source.removeprefix("gs://"), flags.target, dirs_exist_ok=True)


for command, function in {
    "compute tpus queued-resources create": create,
    "compute tpus queued-resources list": list_slices,
    "compute tpus queued-resources describe": describe,
    "compute tpus queued-resources delete": delete,
    "compute tpus tpu-vm describe": describe_node,
    "compute tpus tpu-vm scp": scp,
    "compute tpus tpu-vm ssh": ssh,
    "storage rsync": rsync,
}.items():
    end = 2 + len(command.split())
    if sys.argv[2:end] == command.split():
        sys.exit(function(sys.argv[end:]))
sys.exit("ERROR: Invalid choice")
