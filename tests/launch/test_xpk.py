import os
import signal

import pytest


@pytest.mark.parametrize("evidence", ["disrupted", "gone", "status"])
def test_a_preempted_workload_is_submitted_again(stage, evidence):
    stage.start_training("xpk", "--storage=scans", "--pass=--priority=low")
    pod = stage.slices[0] / "1"
    if evidence == "status":
        os.kill(int((pod / "pid").read_text()), signal.SIGTERM)
    else:
        stage.set_file(pod / evidence, "True")
    if evidence == "disrupted":  # Killed with no time to save, which alone would be a failure.
        stage.power_off(f"{pod.parent.name}.1")
        stage.set_file(pod / "exit", "137")
    assert stage.finish() == 0 and len(stage.starts) == 4 and not stage.slices
    wanted = {"--storage=scans", "--priority=low", "--max-restarts=0", "--tpu-type=v5litepod-16"}
    assert wanted <= set(stage.calls("create")[1])
    assert not (stage.folder / "home/kubeconfig").exists()


def test_pods_keep_to_the_deadline_when_the_launcher_has_died(stage):
    stage.replace_tool("timeout", 'echo "$3" >"$FAKE_STAGE/limit.$FAKE_RANK"; exec "${@:4}"')
    stage.start_training("xpk", "--max-hours=1.5")
    assert [path.read_text() for path in stage.folder.glob("limit.*")] == ["5400\n"] * 2


def test_an_image_that_cannot_be_pulled_does_not_hold_the_slice(stage):
    stage.fault("image")
    assert stage.run("xpk") == 69 and "cannot pull" in stage.output and not stage.slices


def test_a_config_too_large_for_a_command_is_refused(stage):
    (stage.folder / "home/large.py").write_bytes(os.urandom(100_000))
    assert stage.run("xpk", arguments=["--config=large.py", "--workdir=gs://bucket/run"]) == 2
    assert "too large" in stage.output and not stage.calls("create")


def test_parts_run_side_by_side_and_are_then_gathered(stage):
    assert stage.run("xpk", "--parts=2") == 0 and not stage.slices
    parts = [start["part"] for start in stage.starts]
    assert sorted(parts[:4]) == ["1/2", "1/2", "2/2", "2/2"] and parts[4:] == [None, None]
