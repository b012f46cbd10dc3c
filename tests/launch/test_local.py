import pytest


def test_processes_share_a_coordinator_and_get_the_arguments(stage, awkward_arguments):
    arguments = [*awkward_arguments, ""]
    assert stage.run("local", "--cpu-devices=3", arguments=arguments) == 0
    assert [start["arguments"] for start in stage.starts] == [arguments] * 2
    first, second = (start["environment"] for start in stage.starts)
    assert first["TOMO_JAX_CLUSTER"] == second["TOMO_JAX_CLUSTER"]
    assert first["TOMO_JAX_CLUSTER"].removeprefix("127.0.0.1:").isdecimal()
    assert (first["TOMO_JAX_PROCESSES"], first["JAX_NUM_CPU_DEVICES"]) == ("2", "3")


def test_each_process_gets_one_gpu(stage):
    assert stage.run("local", "--gpus=3,5") == 0
    gpus = {start["rank"]: start["environment"]["CUDA_VISIBLE_DEVICES"] for start in stage.starts}
    assert gpus == {0: "3", 1: "5"} and "JAX_PLATFORMS" not in stage.starts[0]["environment"]


@pytest.mark.parametrize("preemption", [["train", "die"], [75, 75], [1, "die"]])
def test_all_restart_after_a_preemption(stage, preemption):
    stage.plan(preemption, [0, 0])
    assert stage.run("local") == 0 and len(stage.starts) == 4


def test_a_users_error_ends_all_for_good(stage):
    stage.plan(["train", 1])
    assert stage.run("local", "--grace-seconds=1") == 1 and len(stage.starts) == 2


def test_an_abort_is_no_preemption(stage):
    stage.plan([134, 69])
    assert stage.run("local") == 69 and len(stage.starts) == 2


def test_restarts_are_capped(stage):
    stage.plan(["train", "die"])
    assert stage.run("local", "--max-restarts=2") == 75 and len(stage.starts) == 6


def test_sigterm_lets_all_save_and_restarts_none(stage):
    stage.start_training("local")
    stage.interrupt()
    assert stage.finish() == 143 and stage.saves == [0, 1] and len(stage.starts) == 2
