from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from tomo_jax.runtime.event_log import EventLog


def test_a_resumed_run_replaces_the_steps_after_its_checkpoint(tmp_path):
    for first_step, steps, loss in ((1, (1, 2, 3), 0.5), (3, (3, 4), 0.25)):
        events = EventLog(tmp_path, first_step)
        for step in steps:
            events.write(step, {"loss": loss})
        events.close()
    read = EventAccumulator(str(tmp_path)).Reload().Scalars("loss")
    assert [(event.step, event.value) for event in read] == [
        (1, 0.5),
        (2, 0.5),
        (3, 0.25),
        (4, 0.25),
    ]
