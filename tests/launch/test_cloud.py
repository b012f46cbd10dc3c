"""What holds for both cloud launchers."""

import contextlib
import os
import signal

import pytest

pytestmark = pytest.mark.parametrize("launcher", ["tpu", "xpk"])


def test_arguments_and_config_arrive_unchanged(stage, launcher, awkward_arguments):
    (stage.folder / "home/我的 config.py").write_text("# mine")
    assert stage.run(launcher, arguments=["--config", "我的 config.py", *awkward_arguments]) == 0
    assert len(stage.starts) == 2 and not stage.slices
    for start in stage.starts:
        assert start["arguments"][1:] == awkward_arguments and start["config"] == "# mine"
        assert start["environment"]["TOMO_JAX_CLUSTER"] == "auto"
        assert "TPU_SKIP_MDS_QUERY" not in start["environment"]
        assert stage.output.count(f"process {start['rank']} speaks") == 1
    assert not list(stage.folder.rglob("ran"))


def test_a_users_error_on_one_worker_ends_all_for_good(stage, launcher):
    stage.plan(["train", 1])
    assert stage.run(launcher, "--grace-seconds=1") == 1
    assert len(stage.calls("create")) == 1 and not stage.slices


def test_running_out_of_memory_is_no_preemption(stage, launcher):
    stage.plan(["die", "die"])
    assert stage.run(launcher) == 137 and len(stage.calls("create")) == 1


def test_restarts_are_capped(stage, launcher):
    stage.plan([75, 75])
    assert stage.run(launcher, "--max-restarts=1") == 75
    assert len(stage.calls("create")) == 2 and not stage.slices


def test_hours_are_capped(stage, launcher):
    stage.start_training(launcher, "--max-hours=0.5")
    stage.pass_time(1800)
    assert stage.finish() == 124 and stage.saves == [0, 1] and not stage.slices


def test_ctrl_c_saves_and_releases_however_often_it_is_pressed(stage, launcher):
    stage.fault("delete")
    stage.start_training(launcher)
    stage.interrupt(signal.SIGINT)
    stage.wait_until(lambda: stage.calls("delete"))
    with contextlib.suppress(ProcessLookupError):
        os.killpg(stage.process.pid, signal.SIGINT)
    assert stage.finish() == 130 and stage.saves == [0, 1] and not stage.slices


def test_a_name_that_exists_is_left_alone(stage, launcher):
    stage.replace_tool("od", "echo 0123456789")
    theirs = stage.folder / "slices/tomo-0123456789"
    theirs.mkdir()
    stage.set_file(theirs / "state", "ACTIVE")
    assert stage.run(launcher) == 69 and "left alone" in stage.output
    assert stage.slices == [theirs] and not stage.calls("create") + stage.calls("delete")


def test_what_was_created_is_deleted_despite_lost_answers(stage, launcher):
    stage.fault("answer-lost")
    stage.fault("delete", times=2)
    assert stage.run(launcher) == 69 and len(stage.calls("delete")) == 3 and not stage.slices


def test_the_job_outlasts_a_launcher_that_is_offline(stage, launcher):
    stage.start_training(launcher)
    stage.fault("offline", times=23 if launcher == "tpu" else 3)
    stage.wait_until(lambda: not stage.has_faults_left())
    assert stage.slices and not stage.saves and "Deleting" not in stage.output
    stage.interrupt(signal.SIGHUP)
    assert stage.finish() == 129 and not stage.slices
