import json
import logging
import shutil
import signal
import subprocess

import jax
import numpy as np
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import tomo_jax
from scans import PATIENT, edit_json, python_command, run_main, run_program, weights_of
from tomo_jax.runtime.run_folder import RunFolder
from tomo_jax.training.step import Trainer

on_cpu = pytest.mark.skipif(jax.default_backend() != "cpu", reason="GPUs sum in any order")
QUICK = {"method": "source_only", "train.steps": 6}


def train(scans, workdir, changes=None):
    return run_main(*scans.train_arguments(changes), f"--workdir={workdir}")


def results_of(run):
    return json.loads((run / "results.json").read_text())


def assert_same_weights(run, other):
    np.testing.assert_equal(weights_of(run), weights_of(other))


def files_of(folder):
    return {path: path.stat().st_mtime_ns for path in folder.rglob("*") if path.is_file()}


def test_a_run_writes_its_results_and_scalars(finished):
    run, _ = finished
    results = results_of(run)
    assert (results["method"], results["steps"], results["synthetic"]) == ("tomo", 20, False)
    assert results["step_seconds"] > 0 and results["skipped_steps"] == 0
    assert results["adapted_on_test_images"]
    for domain in ("source", "target"):
        assert (results[domain]["images"], results["val"][domain]["images"]) == (5, 3)
        assert set(results[domain]) == {"images", "ap50", "ap50_voc07", "ap", "per_class"}
        assert set(results[domain]["per_class"]) == {"organ", "cyst"}
    events = EventAccumulator(str(run / "tensorboard")).Reload()
    losses = events.Scalars("loss")
    assert [event.step for event in losses] == [5, 10, 15, 20]
    assert losses[-1].value < losses[0].value
    assert events.Scalars("mkt/transport")[-1].value > 0


def test_names_and_pixels_stay_under_private(finished):
    run, _ = finished
    public = [path for path in files_of(run) if "private" not in path.relative_to(run).parts]
    assert any(PATIENT in path.name for path in (run / "private").rglob("*.png"))
    for path in public:
        content = path.read_bytes()
        assert path.suffix != ".png" and PATIENT.encode() not in content, path
        assert str(run.parent).encode() not in content, path


@on_cpu
@pytest.mark.slow
def test_ten_steps_and_ten_more_equal_twenty(finished, scans, tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert train(scans, "relative", {"train.stop_after": 10}) == 0
    assert not (tmp_path / "relative/results.json").exists()
    assert run_main("evaluate", "--workdir=relative", f"--input={scans.target}") == 0
    assert "averaged weights at step 10 of 20" in capsys.readouterr().err

    run = (tmp_path / "relative").rename(tmp_path / "moved")
    assert train(scans, run, {"data.workers": 2}) == 0
    assert_same_weights(run, finished[0])
    untimed = {"train/input_seconds": None}
    assert (
        results_of(run)["last_scalars"] | untimed
        == results_of(finished[0])["last_scalars"] | untimed
    )
    steps = [
        event.step for event in EventAccumulator(str(run / "tensorboard")).Reload().Scalars("loss")
    ]
    assert steps == [5, 10, 15, 20]

    before = results_of(run)
    assert train(scans, run) == 0
    assert results_of(run) == before


def scramble(target):
    def change(document):
        del document["images"][1:]
        first = document["images"][0]["id"]
        document["annotations"] = [{"image_id": first, "category_id": 0, "bbox": [1, 2, 3, 4]}] * 9

    for file in target.glob("*.json"):
        edit_json(file, change)


def delete(target):
    for file in target.glob("*.json"):
        file.unlink()


@on_cpu
@pytest.mark.slow
@pytest.mark.parametrize("damage", [scramble, delete])
def test_the_targets_labels_change_no_weight(finished, scans, tmp_path, capsys, damage):
    damage(scans.target)
    assert train(scans, tmp_path / "run") == 0
    assert_same_weights(tmp_path / "run", finished[0])
    assert str(tmp_path / "run/checkpoints/20") in capsys.readouterr().err
    assert (results_of(tmp_path / "run")["target"] is None) == (damage is delete)
    assert results_of(tmp_path / "run")["verdict"] == results_of(finished[0])["verdict"]


@pytest.mark.slow
def test_a_run_compiles_its_step_once(scans, tmp_path, caplog):
    changes = {"train.checkpoint_every": 7, "train.validate_every": 8, "adapt.burn_in": 0.3}
    changes["train.profile"] = True
    with jax.log_compiles(), caplog.at_level(logging.WARNING):
        assert train(scans, tmp_path / "run", changes) == 0
    assert sum(message.startswith("Compiling jit(step)") for message in caplog.messages) == 1
    assert sorted(path.name for path in (tmp_path / "run/checkpoints").iterdir()) == ["14", "20"]
    events = EventAccumulator(str(tmp_path / "run/tensorboard")).Reload()
    assert [event.step for event in events.Scalars("val/target_ap50")] == [8, 16]
    assert all(event.value > 0 for event in events.Scalars("train/input_seconds"))
    (trace,) = (tmp_path / "run/private/trace").rglob("*.xplane.pb")
    assert b"jit_step" in trace.read_bytes()


@pytest.mark.slow
def test_a_run_without_pseudo_labels_says_so(scans, tmp_path, capsys):
    changes = {"adapt.threshold": 0.99, "train.steps": 5, "ne.direction": "target_to_source"}
    assert train(scans, tmp_path / "run", changes) == 0
    assert "no pseudo-labels" in capsys.readouterr().err
    assert 0 < results_of(tmp_path / "run")["last_scalars"]["loss"] < 10
    shares = tomo_jax.load(tmp_path / "run").card.reference_histogram.shares
    assert np.searchsorted(np.cumsum(shares), 0.5) == pytest.approx(90, abs=1)  # The source's grey.


@pytest.mark.slow
def test_a_run_of_skipped_steps_stops_the_job(scans, tmp_path, capsys):
    changes = QUICK | {"train.learning_rate": 1e30, "train.max_skipped": 3}
    assert train(scans, tmp_path / "run", changes) == 1
    assert "not finite for 3 steps in a row" in capsys.readouterr().err
    assert not (tmp_path / "run/model").exists()


@pytest.mark.slow
def test_a_trained_detector_finds_the_boxes_in_original_pixels(scans, tmp_path):
    assert train(scans, tmp_path / "run", {"method": "oracle", "train.steps": 250}) == 0
    scores = results_of(tmp_path / "run")["target"]
    assert scores["ap50"] > 95 and scores["ap"] > 50


@pytest.mark.slow
@pytest.mark.exhaustive
def test_saved_on_eight_devices_and_resumed_on_one(scans, tmp_path):
    arguments = [a for a in scans.train_arguments(QUICK) if "batch_size" not in a]
    arguments.append(f"--workdir={tmp_path / 'run'}")
    first = run_program(*arguments, "--config.train.stop_after=2", cpu_devices=8)
    assert first.returncode == 0 and "on 8 ×" in first.stderr, first.stderr
    assert run_main(*arguments) == 0
    assert results_of(tmp_path / "run")["steps"] == 6


@pytest.mark.slow
def test_the_last_checkpoint_survives_a_full_disk(scans, tmp_path):
    run = tmp_path / "run"
    assert train(scans, run, QUICK | {"train.stop_after": 2}) == 0
    limited = (
        "import resource, sys; from tomo_jax.main import main; "
        "resource.setrlimit(resource.RLIMIT_FSIZE, (10**6, 10**6)); sys.exit(main())"
    )
    command = python_command("-c", limited, *scans.train_arguments(QUICK), f"--workdir={run}")
    failed = subprocess.run(**command, capture_output=True)
    assert failed.returncode == 1 and "Cannot write a checkpoint" in failed.stderr, failed.stderr[
        -3000:
    ]
    assert "Traceback" not in failed.stderr, failed.stderr[:3000]
    assert tomo_jax.load(run).card.step == 2
    assert train(scans, run, QUICK) == 0
    assert sorted(path.name for path in (run / "checkpoints").iterdir()) == ["2", "6"]


@pytest.mark.slow
def test_sigterm_saves_and_stops(scans, tmp_path):
    arguments = scans.train_arguments(QUICK | {"train.steps": 10**5, "train.validate_every": 2})
    command = python_command("-m", "tomo_jax.main", *arguments, f"--workdir={tmp_path / 'run'}")
    with subprocess.Popen(**command, stderr=subprocess.PIPE) as process:
        next(line for line in process.stderr if "Step 2:" in line)
        process.send_signal(signal.SIGTERM)
        message = process.stderr.read()
    (checkpoint,) = (tmp_path / "run/checkpoints").iterdir()
    assert process.returncode == 1 and f"Stopped at step {checkpoint.name}." in message


@pytest.fixture
def refused(capsys, monkeypatch):
    """Asserts that training stops before compiling, and returns its message."""

    def compiles(*_):
        pytest.fail("reached compilation")

    monkeypatch.setattr(Trainer, "sharded_init", compiles)
    monkeypatch.setattr(Trainer, "sharded_step", compiles)

    def check(scans, workdir, changes=None):
        assert train(scans, workdir, changes) == 1
        return capsys.readouterr().err.rpartition("Error: ")[2]

    return check


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"data.source": "nowhere"}, "nowhere"),
        ({"data.target": "nowhere"}, "nowhere"),
        ({"model.weights": "nowhere.safetensors"}, "nowhere.safetensors"),
        ({"model.weights": __file__}, "not a safetensors file"),
        ({"train.stepz": 1}, "train.stepz"),
        ({"data.class_map": "spleen:organ"}, "spleen"),
        ({"data.class_map": "organ:,cyst:"}, "no box"),
    ],
)
def test_a_bad_setting_is_named_and_claims_no_workdir(scans, tmp_path, refused, changes, cause):
    assert cause in refused(scans, tmp_path / "run", changes)
    assert RunFolder(tmp_path / "run").read_description() is None


@pytest.mark.parametrize("domain", ["source", "target"])
@pytest.mark.parametrize(
    "name", [f"src/{PATIENT}_train11.png", f"src/{PATIENT}_test04.png", "val.json"]
)
def test_a_bad_file_is_named(scans, tmp_path, refused, domain, name):
    path = getattr(scans, domain) / name
    path.write_bytes(path.read_bytes()[:200])
    assert str(path) in refused(scans, tmp_path / "run")


def test_the_oracle_needs_target_labels(scans, tmp_path, refused):
    delete(scans.target)
    assert "no labelled train images" in refused(scans, tmp_path / "run", {"method": "oracle"})


def test_a_batch_that_the_devices_do_not_divide(scans, tmp_path):
    failed = run_program(*scans.train_arguments(), f"--workdir={tmp_path / 'run'}", cpu_devices=3)
    assert failed.returncode == 1 and "Traceback" not in failed.stderr
    assert "train.batch_size is 2, which 3 devices do not divide" in failed.stderr


def test_a_different_run_is_not_overwritten(finished, scans, refused):
    run, before = finished[0], files_of(finished[0])
    assert "seed is 0 there and 1 here" in refused(scans, run, {"seed": 1})
    shutil.copy(next(scans.source.glob("src/*")), scans.target / "src/new.png")
    assert "unlabelled images" in refused(scans, run)
    edit_json(scans.source / "train.json", lambda d: d["annotations"][0].update(bbox=[1, 1, 9, 9]))
    assert "its labelled images" in refused(scans, run)
    assert files_of(run) == before


def test_scores_are_not_replaced_by_another_sets(finished, scans, refused):
    edit_json(scans.target / "test.json", lambda d: d["annotations"].pop())
    assert "other images or labels (target_test)" in refused(scans, finished[0])


def test_labels_that_all_miss_their_images(scans, tmp_path, refused):
    edit_json(
        scans.source / "train.json",
        lambda d: [a.update(bbox=[500, 0, 9, 9]) for a in d["annotations"]],
    )
    assert "Every box is empty or outside" in refused(scans, tmp_path / "run")


@pytest.mark.slow
def test_an_only_checkpoint_that_is_damaged_is_named(finished, tmp_path):
    run = shutil.copytree(finished[0], tmp_path / "run")
    for file in run.glob("checkpoints/20/state/ocdbt.process_0/d/*"):
        file.write_bytes(b"")
    failed = run_program(*finished[1].train_arguments(), f"--workdir={run}")
    assert failed.returncode == 1 and "Traceback" not in failed.stderr, failed.stderr[:3000]
    assert "checkpoint 20" in failed.stderr and "No earlier one" in failed.stderr


def test_a_model_whose_checkpoints_were_deleted_is_not_overwritten(finished, tmp_path, refused):
    run = shutil.copytree(
        finished[0], tmp_path / "run", ignore=shutil.ignore_patterns("checkpoints")
    )
    assert "no checkpoint to resume from" in refused(finished[1], run)


def test_a_workdir_that_cannot_be_used(scans, tmp_path, refused):
    (tmp_path / "results.json").write_text("mine")
    assert "no run.json" in refused(scans, tmp_path)
    assert "is a file" in refused(scans, tmp_path / "results.json")
    assert "Cannot write" in refused(scans, tmp_path / "results.json/run")
    with RunFolder(tmp_path / "run").locked():
        assert "Another job" in refused(scans, tmp_path / "run")
    assert (tmp_path / "results.json").read_text() == "mine"
