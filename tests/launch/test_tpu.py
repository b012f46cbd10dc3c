import pytest


@pytest.mark.parametrize(("file", "state"), [("state", "SUSPENDED SERVICE"), ("node", "PREEMPTED")])
def test_a_preempted_slice_is_replaced_and_gets_the_scans_again(stage, file, state):
    (stage.folder / "bucket/my scans/ct").mkdir(parents=True)
    stage.start_training("tpu", "--spot", "--data=gs://bucket/my scans", "--pass=--network=ours")
    (lost,) = stage.slices
    stage.set_file(lost / file, state)
    stage.power_off(lost.name)
    assert stage.finish() == 0 and not stage.slices
    assert [start["data"] for start in stage.starts] == [["data/ct"]] * 4
    wanted = {"--spot", "--network=ours", "--runtime-version=v2-alpha-tpuv5-lite"}
    assert [wanted <= set(call) for call in stage.calls("create")] == [True, True]


def test_workers_that_the_platform_rebooted_count_as_preempted(stage):
    stage.start_training("tpu")
    for worker in list(stage.slices[0].glob("[01]")):
        stage.set_file(worker / "job/boot", "an earlier boot")
    assert stage.finish() == 0 and len(stage.starts) == 4


@pytest.mark.parametrize(
    ("state", "message"), [("SUSPENDING USER", "was deleted"), ("FAILED", "could not provide")]
)
def test_a_slice_that_failed_or_that_a_person_deletes_is_not_replaced(stage, state, message):
    stage.fault("queue")
    stage.start("tpu")
    stage.wait_until(lambda: len(stage.calls("list")) > 1)
    stage.set_file(stage.slices[0] / "state", state)
    assert stage.finish() == 69 and message in stage.output and len(stage.calls("create")) == 1


def test_a_signal_cuts_a_long_pause_short(stage):
    stage.fault("queue")
    stage.start("tpu", "--poll-seconds=600")
    stage.wait_until(lambda: len(stage.calls("list")) > 1)
    stage.interrupt()
    assert stage.finish() == 143 and not stage.slices


def test_time_in_the_queue_counts(stage):
    stage.fault("queue")
    stage.start("tpu", "--max-hours=2.0")
    stage.wait_until(lambda: stage.slices)
    stage.pass_time(7200)
    assert stage.finish() == 124 and not stage.slices and not stage.calls("scp")
    assert "--valid-until-duration=7200s" in stage.calls("create")[0]


def test_dropped_connections_neither_start_the_job_twice_nor_lose_its_log(stage):
    stage.fault("dropped-ssh", times=2)
    stage.start_training("tpu")
    stage.fault("dropped-ssh", times=2)
    with (stage.slices[0] / "0/job/log").open("a") as log:
        log.write("a late line\n")
    stage.wait_until(lambda: "a late line" in stage.output and not stage.has_faults_left())
    stage.interrupt()
    assert stage.finish() == 143 and len(stage.starts) == 2


def test_workers_that_never_answer_are_given_up(stage):
    stage.fault("firewall", times=9)
    assert stage.run("tpu") == 69 and "Connection timed out" in stage.output and not stage.slices


def test_workers_that_fall_silent_are_given_up(stage):
    stage.start_training("tpu")
    stage.fault("firewall", times=20)
    assert stage.finish() == 69 and "do not answer" in stage.output and not stage.slices


def test_a_failed_installation_is_shown_and_not_repeated(stage):
    stage.replace_tool("uv", "echo no such package; exit 1")
    assert stage.run("tpu") == 1 and "no such package" in stage.output
    assert len(stage.calls("create")) == 1 and not stage.slices


def test_a_missing_ssh_key_is_found_before_a_slice_is_paid_for(stage):
    stage.replace_tool("ssh-add", "exit 1")
    assert stage.run("tpu") == 2 and "ssh-add" in stage.output and not stage.calls()


def test_a_slice_that_cannot_be_deleted_is_reported_with_the_command(stage):
    stage.fault("answer-lost")
    stage.replace_tool("sleep", "")
    fake = (stage.folder / "bin/gcloud").read_text()
    stage.replace_tool(
        "gcloud", f"[[ $4 == delete ]] && touch down; [[ -e down ]] && exit 1\n{fake}"
    )
    assert stage.run("tpu") == 70
    assert (
        f"Run: gcloud compute tpus queued-resources delete {stage.slices[0].name}" in stage.output
    )


def test_nothing_is_gathered_if_a_part_fails(stage):
    stage.plan([0, 0], parts={"2/2": [[2, 2]]})
    assert stage.run("tpu", "--parts=2") == 2 and len(stage.starts) == 4 and not stage.slices


def test_a_slice_whose_launcher_died_trains_on_and_deletes_itself_at_the_deadline(stage):
    stage.fault("watchdog")
    stage.start_training("tpu", "--max-hours=2")
    stage.power_off("launcher")
    in_use = stage.slices[0] / f"0/{stage.slices[0].name}.in-use"
    for _ in range(3):
        stage.pass_time(1000)
        for _ in range(3):  # By then the watchdog has read the clock, and seen the job at work.
            stage.wait_until(in_use.exists)
            stage.wait_until(lambda: not in_use.exists())
    assert not stage.calls("delete")
    stage.pass_time(7200)
    stage.wait_until(lambda: not stage.slices)


def test_a_slice_that_nobody_uses_deletes_itself_long_before_the_deadline(stage):
    stage.fault("watchdog")
    stage.fault("queue")
    stage.start("tpu", "--max-hours=9999")
    stage.wait_until(lambda: len(stage.calls("list")) > 1)
    stage.power_off("launcher")
    stage.wait_until(lambda: stage.pass_time(600) or not stage.slices)


def test_sigterm_releases_every_part(stage):
    stage.start_training("tpu", "--parts=2", processes=4)
    assert len(stage.slices) == 2
    stage.interrupt()
    assert stage.finish() == 143 and len(stage.saves) == len(stage.starts) == 4
    assert not stage.slices
