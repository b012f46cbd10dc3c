"""A stage on which launchers meet fakes. Its PATH is one folder, so no real cloud tool is on it."""

import json
import os
import py_compile
import shlex
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from launch.fakes import stage as shared

LAUNCHERS = Path(__file__).parents[2] / "launch"
FAKES = Path(__file__).parent / "fakes"
SYSTEM_TOOLS = (
    "awk base64 bash cat cp dirname env grep gzip head id mkdir mktemp mv od rm sed setsid sleep "
    "tail tar tee timeout touch tr wc"
)
CLOUD = ["--project=p", "--zone=z", "--accelerator=v5e-16", "--poll-seconds=0.015"]
OPTIONS = {
    "local": ["--python=python"],
    "slurm": ["--python=python", "--nodes=2"],
    "tpu": CLOUD,
    "xpk": [*CLOUD, "--cluster=c", "--image=i"],
}
TRAIN = ["--config=heart", "--workdir=gs://bucket/run"]
COMPARE = ["compare", *TRAIN]


def write_script(path, body):
    path.unlink(missing_ok=True)  # Never write through a link to a system tool.
    path.write_text(f"#!{shutil.which('bash')}\n{body}\n")
    path.chmod(0o755)


@pytest.fixture(scope="session")
def tools(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tools")
    for name in SYSTEM_TOOLS.split():
        (folder / name).symlink_to(shutil.which(name))
    python = shlex.join([sys.executable, "-S"])

    compiled = tmp_path_factory.mktemp("fakes")  # Each is started hundreds of times.
    for source in FAKES.glob("*.py"):
        py_compile.compile(source, compiled / f"{source.stem}.pyc", doraise=True)

    def fake(module, name):
        return f'exec {python} {shlex.quote(str(compiled / module))}.pyc {name} "$@"'

    scripts = {
        "gcloud": fake("gcloud", "gcloud"),
        **{name: fake("gke", name) for name in ("xpk", "kubectl")},
        **{n: fake("slurm", n) for n in ("sbatch", "srun", "scontrol", "scancel", "slurmctld")},
        "python": f'[[ $1 == -c ]] && exec {python} "$@"\n'
        f'[[ "$1 $2" == "-m tomo_jax.main" ]] && {fake("program", "python")}',
        "python3": '[[ $* == "-m pip install --quiet --target tools uv" ]] && mkdir -p tools/bin &&'
        ' cp "$(command -v uv)" tools/bin',
        "uv": 'case $1 in venv) mkdir -p .venv/bin && cp "$(command -v python)" .venv/bin ;;\n'
        "pip) [[ -f pyproject.toml && -f README.md && -f tomo_jax/main.py && -d configs ]] ;; esac",
        "ssh-add": "",
        "date": 'read -r seconds <"$FAKE_STAGE/clock"; echo "$seconds"',
    }
    for name, body in scripts.items():
        write_script(folder / name, body)
    return folder


class Stage:
    """One test's world. Its clock stands still unless the test moves it."""

    wait_until = staticmethod(shared.wait_until)
    set_file = staticmethod(shared.write)

    def __init__(self, folder, tools):
        self.folder = folder
        self.signals_sent = 0
        for name in ("slices", "deleted", "jobs", "faults", "home", "tmp"):
            (folder / name).mkdir()
        shutil.copytree(tools, folder / "bin", symlinks=True)
        shared.write(folder / "clock", str(int(time.time())))
        self.plan([0, 0])
        self.environment = {
            "PATH": str(folder / "bin"),
            "HOME": str(folder / "home"),
            "TMPDIR": str(folder / "tmp"),
            "LC_ALL": "C.UTF-8",
            "FAKE_STAGE": str(folder),
            "FAKE_MACHINE": "launcher",
        }

    def plan(self, *starts, parts=None):
        """What the two processes do at each start; see fakes/program.py."""
        shared.write(self.folder / "plan", json.dumps({"*": starts, **(parts or {})}))

    def fault(self, name, times=1):
        for number in range(times):
            (self.folder / "faults" / f"{name}.{number}").touch()

    def has_faults_left(self):
        return any((self.folder / "faults").iterdir())

    def replace_tool(self, name, body):
        write_script(self.folder / "bin" / name, body)

    def pass_time(self, seconds):
        clock = self.folder / "clock"
        shared.write(clock, str(int(clock.read_text()) + seconds))

    def spawn(self, *command):
        with (self.folder / "output").open("a") as output:
            self.process = subprocess.Popen(
                # A shell cannot trap what it inherits as ignored, as under nohup.
                ["env", "--default-signal", *command],
                cwd=self.folder / "home",
                env=self.environment,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )

    def start(self, launcher, *options, arguments=None):
        if arguments is None:
            arguments = COMPARE if any(o.startswith("--parts") for o in options) else TRAIN
        self.spawn(LAUNCHERS / f"{launcher}.sh", *OPTIONS[launcher], *options, "--", *arguments)

    def start_training(self, launcher, *options, processes=2):
        """Returns once the launcher follows a job that runs until SIGTERM; a restart finishes."""
        self.plan(["train", "train"], [0, 0])
        self.start(launcher, *options)
        self.wait_until(lambda: self.output.count("speaks") == processes)

    def finish(self):
        """The exit status, once it is seen that nothing was left running."""
        status = self.process.wait(timeout=60)
        self.wait_until(lambda: not shared.processes(self.folder), seconds=10)
        assert not any((self.folder / "tmp").iterdir())
        return status

    def run(self, launcher, *options, arguments=None):
        self.start(launcher, *options, arguments=arguments)
        return self.finish()

    def interrupt(self, number=signal.SIGTERM):
        """Signals the launcher, or as Ctrl-C does its whole group, until it has heard."""
        send = os.killpg if number == signal.SIGINT else os.kill

        def has_heard():
            # bash 5.2 drops a signal that comes while it parses $(…), and says so.
            if self.output.count("trap: line") >= self.signals_sent:
                self.signals_sent += 1
                send(self.process.pid, number)
            return self.process.poll() is not None or "Deleting" in self.output

        self.wait_until(has_heard)

    def send_signal(self, machine, number):
        shared.send(shared.processes(self.folder, machine), number)

    def power_off(self, machine):
        shared.power_off(self.folder, machine)

    def calls(self, word=None):
        return [c for c in shared.entries(self.folder / "calls") if word is None or word in c]

    @property
    def slices(self):
        """The TPU slices or XPK workloads that exist."""
        return sorted((self.folder / "slices").iterdir())

    @property
    def starts(self):
        return shared.entries(self.folder / "starts")

    @property
    def saves(self):
        return sorted(shared.entries(self.folder / "saves"))

    @property
    def output(self):
        return (self.folder / "output").read_text()


@pytest.fixture
def stage(tmp_path, tools):
    stage = Stage(tmp_path, tools)
    yield stage
    stage.power_off("")
    if (tmp_path / "output").exists():
        print(stage.output)


@pytest.fixture
def awkward_arguments():
    return [
        "--workdir=gs://bucket/a  b/胎儿 心脏",
        '--config.a=it\'s "quoted" \\ & ; * ~ # %j {x}',
        "--config.b=$(touch ran) `touch ran` $HOME $(HOME) $$",
        "--config.c=two\nlines\n",
        "--config.d=",
    ]
