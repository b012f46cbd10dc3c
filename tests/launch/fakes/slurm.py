"""Slurm 22.05's commands, and `slurmctld`, which runs the queue until it is empty."""

import itertools
import json
import os
import shutil
import signal
import subprocess
import sys

from stage import has_fault, here, on_machine, parse, processes, send, write

JOBS = here() / "jobs"


def sbatch(words):
    flags = parse(
        words,
        optional="job-name nodes ntasks-per-node gpus-per-node cpus-per-task time signal open-mode "
        "dependency kill-on-invalid-dep partition",
        switches="parsable requeue",
        rest=True,
    )
    job = JOBS / str(len(list(JOBS.iterdir())) + 1)
    if job.name != "1" and has_fault("quota"):
        sys.exit("sbatch: error: QOSMaxSubmitJobPerUserLimit")
    job.mkdir()
    shutil.copy(flags.rest[0], job / "script")
    write(job / "flags", json.dumps(vars(flags)))
    write(job / "state", "PENDING")
    print(f"{job.name};cluster" if flags.parsable else f"Submitted batch job {job.name}")


def state_of(job_id):
    return (JOBS / job_id / "state").read_text()


def slurmctld(_):
    for job in sorted(JOBS.iterdir()):
        flags = json.loads((job / "flags").read_text())
        if any(
            state_of(other) != "COMPLETED" for other in (flags["dependency"] or "").split(":")[1:]
        ):
            write(job / "state", "CANCELLED" if flags["kill_on_invalid_dep"] == "yes" else "HELD")
        for restarts in itertools.count():
            if state_of(job.name) != "PENDING":
                break
            write(job / "state", "RUNNING")
            machine = on_machine(
                "batch",
                SLURM_JOB_ID=job.name,
                SLURM_NTASKS=str(int(flags["nodes"]) * int(flags["ntasks_per_node"])),
                SLURM_CPUS_PER_TASK=flags["cpus_per_task"],
                **({"SLURM_RESTART_COUNT": str(restarts)} if restarts else {}),
            )
            status = subprocess.run([job / "script", *flags["rest"][1:]], env=machine).returncode
            if state_of(job.name) == "RUNNING":
                write(job / "state", f"FAILED {status}" if status else "COMPLETED")


def srun(words):
    flags = parse(words, optional="kill-on-bad-exit cpus-per-task", rest=True)
    tasks = [
        subprocess.Popen(flags.rest, env=on_machine(f"task.{rank}", FAKE_RANK=str(rank)))
        for rank in range(int(os.environ["SLURM_NTASKS"]))
    ]
    statuses = []
    for _ in tasks:
        status = os.waitstatus_to_exitcode(os.wait()[1])
        statuses.append(status if status >= 0 else 128 - status)
        if status and flags.kill_on_bad_exit == "1":
            send(processes(here(), "task"), signal.SIGTERM)
    sys.exit(max(statuses))


def scontrol(words):
    match parse(words, rest=True).rest:
        case ["show", "job", job_id]:
            print(f"JobId={job_id}\n   JobState={state_of(job_id)} Reason=None")
        case ["requeue", job_id]:
            assert json.loads((JOBS / job_id / "flags").read_text())["requeue"]
            write(JOBS / job_id / "state", "PENDING")
        case _:
            sys.exit("invalid keyword")


def scancel(words):
    for job_id in parse(words, rest=True).rest:
        write(JOBS / job_id / "state", "CANCELLED")


{f.__name__: f for f in (sbatch, slurmctld, srun, scontrol, scancel)}[sys.argv[1]](sys.argv[2:])
