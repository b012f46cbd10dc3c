import signal

import pytest


def states(stage):
    return [(job / "state").read_text() for job in sorted((stage.folder / "jobs").iterdir())]


def submit(stage, *options, arguments=None):
    assert stage.run("slurm", *options, arguments=arguments) == 0
    stage.spawn("slurmctld")


def final_states(stage):
    assert stage.finish() == 0 and not any((stage.folder / "home").iterdir())
    return states(stage)


def test_arguments_arrive_unchanged(stage, awkward_arguments):
    submit(stage, "--hours=1.5", "--pass=--partition=gpu", arguments=[*awkward_arguments, ""])
    assert final_states(stage) == ["COMPLETED"] and stage.output.startswith("1\n")
    assert [start["arguments"] for start in stage.starts] == [[*awkward_arguments, ""]] * 2
    assert stage.starts[0]["environment"]["TOMO_JAX_CLUSTER"] == "auto"
    assert {"--time=90", "--partition=gpu", "--signal=TERM@120"} <= set(stage.calls("sbatch")[0])


@pytest.mark.parametrize(
    ("state", "options", "final", "requeues", "starts"),
    [
        pytest.param("RUNNING", [], "COMPLETED", 1, 4, id="warned"),
        pytest.param("PENDING", [], "COMPLETED", 0, 4, id="requeued by Slurm"),
        pytest.param("PENDING", ["--max-restarts=0"], "FAILED 75", 0, 2, id="requeued too often"),
        pytest.param("CANCELLED", [], "CANCELLED", 0, 2, id="cancelled"),
    ],
)
def test_after_sigterm(stage, state, options, final, requeues, starts):
    stage.plan(["train", "train"], [0, 0])
    submit(stage, *options)
    stage.wait_until(lambda: len(stage.starts) == 2)
    stage.set_file(stage.folder / "jobs/1/state", state)
    stage.send_signal("task", signal.SIGTERM)
    assert final_states(stage) == [final] and stage.saves == [0, 1]
    assert (len(stage.calls("requeue")), len(stage.starts)) == (requeues, starts)


@pytest.mark.parametrize(("failure", "status"), [(1, 1), ("die", 137)])
def test_a_failure_is_final_though_srun_then_sends_the_others_sigterm(stage, failure, status):
    stage.plan(["train", failure])
    submit(stage)
    assert final_states(stage) == [f"FAILED {status}"] and len(stage.starts) == 2


def test_restarts_are_capped(stage):
    stage.plan([75, 75])
    submit(stage, "--max-restarts=1")
    assert final_states(stage) == ["FAILED 75"] and len(stage.starts) == 4


def test_parts_are_gathered_by_a_last_job(stage):
    submit(stage, "--parts=2")
    assert final_states(stage) == ["COMPLETED"] * 3
    assert [start["part"] for start in stage.starts[::2]] == ["1/2", "2/2", None]


def test_nothing_is_gathered_if_a_part_fails(stage):
    stage.plan([0, 0], parts={"1/2": [[1, 1]]})
    submit(stage, "--parts=2")
    assert final_states(stage) == ["FAILED 1", "COMPLETED", "CANCELLED"]


def test_a_refused_part_takes_back_those_before_it(stage):
    stage.fault("quota")
    assert stage.run("slurm", "--parts=2") == 69 and states(stage) == ["CANCELLED"]
