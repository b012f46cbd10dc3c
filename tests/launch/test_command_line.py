import subprocess
import sysconfig
from pathlib import Path

import pytest

REPOSITORY = Path(__file__).parents[2]
LAUNCHERS = ["local", "slurm", "tpu", "xpk"]
WORKDIR = "--workdir=gs://bucket/run"


def test_every_script_passes_shellcheck():
    shellcheck = Path(sysconfig.get_path("scripts")) / "shellcheck"
    subprocess.run([shellcheck, *REPOSITORY.glob("launch/*.sh")], cwd=REPOSITORY, check=True)


@pytest.mark.parametrize("launcher", LAUNCHERS)
def test_help_gives_an_example_and_the_manual_has_each_of_its_options(stage, launcher):
    assert stage.run(launcher, "--help") == 0
    assert f"launch/{launcher}.sh " in stage.output
    names = {
        line.split()[0].split("=")[0] for line in stage.output.split("\n") if line[:4] == "  --"
    }
    manual = (REPOSITORY / "docs/launch.md").read_text()
    assert "--dry-run" in names and not {name for name in names if name not in manual}


@pytest.mark.parametrize(
    ("launcher", "shown"),
    [
        ("local", ["TOMO_JAX_PROCESS=0", "TOMO_JAX_PROCESS=1"]),
        ("slurm", ["sbatch "]),
        ("tpu", ["queued-resources create", "tpu-vm ssh", "queued-resources delete"]),
        ("xpk", ["xpk workload create", "xpk workload delete"]),
    ],
)
def test_a_dry_run_prints_the_commands_and_runs_none(stage, launcher, shown):
    assert stage.run(launcher, "--dry-run") == 0
    assert all(text in stage.output for text in [*shown, WORKDIR])
    assert not stage.calls() and not stage.starts


@pytest.mark.parametrize(
    ("launcher", "options", "arguments", "message"),
    [
        ("local", [], [], "after --"),
        ("local", ["--config=heart"], None, "--config is no option"),
        ("local", ["--processes=0"], None, "from 1 up"),
        ("local", ["--max-restarts=$(id)"], None, "whole number"),
        ("local", ["--dry-run=no"], None, "takes no value"),
        ("local", ["--gpus=0,1", "--processes=3"], None, "one process on each GPU"),
        ("local", ["--python=missing"], None, "missing is not installed"),
        ("slurm", ["--hours=0.04"], None, "no time to train"),
        ("slurm", ["--parts=2"], ["--config=heart"], "compare only"),
        ("slurm", ["--parts=2"], ["compare", "--part=1/2"], "adds --part itself"),
        ("tpu", ["--max-hours=0"], None, "above 0"),
        ("tpu", ["--name=Mine"], None, "lower-case"),
        ("tpu", ["--accelerator=v9-8"], None, "--runtime"),
        ("tpu", [], ["--config=heart"], "dies with the machine"),
        ("xpk", [], ["--config=heart", "--workdir", "runs/a"], "lost with the machine"),
        ("tpu", [], [WORKDIR, "--workdir=gs://"], "lost with the machine"),
        ("tpu", [], ["evaluate", WORKDIR, "--output=scores"], "lost with the machine"),
        ("xpk", [], ["predict", WORKDIR], "not predict"),
        ("xpk", [], [WORKDIR, "--config=nowhere.py"], "No config file"),
        ("tpu", [], [WORKDIR, "--config.model.weights=mine"], "not be on the workers"),
        ("tpu", [], [WORKDIR, "--config.data.root=data/scans"], "not be on the workers"),
        ("tpu", ["--data=gs://b1"], [WORKDIR, "--config.data.source=/ct"], "not be on the workers"),
    ],
)
def test_bad_input_is_refused_before_anything_runs(stage, launcher, options, arguments, message):
    assert stage.run(launcher, *options, arguments=arguments) == 2
    assert message in stage.output and not stage.calls()


def test_a_missing_option_is_named(stage):
    stage.spawn(REPOSITORY / "launch/tpu.sh", "--project=p", "--accelerator=v4-8", "--", WORKDIR)
    assert stage.finish() == 2 and "--zone is required" in stage.output


def test_the_image_admits_only_what_the_package_is_built_from():
    lines = (REPOSITORY / ".dockerignore").read_text().splitlines()
    rules = [line for line in lines if not line.startswith("#")]
    admitted = {rule[1:] for rule in rules if rule.startswith("!")}
    assert rules[0] == "*"
    assert admitted == {"pyproject.toml", "README.md", "configs/*.py", "tomo_jax"}
