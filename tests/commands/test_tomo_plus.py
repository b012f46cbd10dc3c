"""Self-training, the verdict, the review and a few target labels, as a user meets them."""

import csv
import json
import logging
import shutil

import jax
import numpy as np
import pytest
from PIL import Image

import tomo_jax
from building import config_for, pipeline_for, same
from scans import HEIGHT, PATIENT, WIDTH, Scans, edit_json, run_main, weights_of
from tomo_jax.errors import UserError
from tomo_jax.experiments.studies import plan_comparison
from tomo_jax.training.assembly import build_task

PLUS = {"method": "tomo_plus", "train.steps": 150, "train.checkpoint_every": 1000}
PLUS["self_training.below"] = 2.0  # The two sets of scans are too alike for the default.
GENTLE = {"augment.remap": 0.0, "augment.refilter": 0.0, "ne.enabled": False}


def train(scans, run, changes=None):
    assert (
        run_main(*scans.train_arguments(PLUS | GENTLE | (changes or {})), f"--workdir={run}") == 0
    )
    path = run / "results.json"
    return json.loads(path.read_text()) if path.exists() else None


@pytest.fixture(scope="module")
def adapted(tmp_path_factory):
    folder = tmp_path_factory.mktemp("adapted")
    scans = Scans.write(folder / "scans")
    return folder / "run", scans, train(scans, folder / "run")


def only_images(folder, images):
    shutil.rmtree(folder)
    folder.mkdir()
    for index, image in enumerate(images):
        Image.fromarray(image).save(folder / f"{index}.png")


@pytest.mark.slow
def test_a_run_learns_its_pseudo_labels_and_gives_a_verdict(adapted):
    run, _, results = adapted
    assert results["self_trained"] and results["target"]["ap50"] > 90
    assert results["verdict"]["grade"] == "steady" and results["labelled_target_images"] == 0
    assert max(results["thresholds"].values()) == 0.6
    assert "With only 20 target images" in (run / "report.html").read_text()


@pytest.mark.slow
@pytest.mark.skipif(jax.default_backend() != "cpu", reason="GPUs sum in any order")
def test_pauses_and_the_targets_labels_change_no_weight(adapted, scans, tmp_path, caplog):
    for file in scans.target.glob("*.json"):
        file.unlink()
    train(scans, tmp_path / "run", {"train.stop_after": 90})  # Just before the labelling.
    with jax.log_compiles(), caplog.at_level(logging.WARNING):
        train(scans, tmp_path / "run", {"train.stop_after": 110})
    assert sum(message.startswith("Compiling jit(step)") for message in caplog.messages) == 1
    train(scans, tmp_path / "run")
    np.testing.assert_equal(weights_of(tmp_path / "run"), weights_of(adapted[0]))


@pytest.mark.slow
def test_a_target_like_the_source_is_not_self_trained(scans, tmp_path, capsys):
    shutil.copytree(scans.source / "src", scans.target / "src", dirs_exist_ok=True)
    results = train(scans, tmp_path / "run", {"self_training.below": None})
    assert not results["self_trained"] and not results["warnings"]
    assert "nothing to gain" in capsys.readouterr().err


def blank(rng):
    return np.zeros((HEIGHT, WIDTH), np.uint8)


def other_anatomy(rng):
    y, x = np.mgrid[:HEIGHT, :WIDTH]
    return (110 + 40 * np.sin(np.hypot(x - rng.integers(WIDTH), y - 40) / 1.5)).astype(np.uint8)


@pytest.mark.slow
@pytest.mark.parametrize("draw", [pytest.param(blank, marks=pytest.mark.exhaustive), other_anatomy])
def test_ten_images_of_something_else_are_a_collapse(scans, tmp_path, capsys, draw):
    rng = np.random.default_rng(0)
    only_images(scans.target, [draw(rng) for _ in range(10)])
    results = train(scans, tmp_path / "run")
    assert results["verdict"]["grade"] == "collapsed" and results["source"]["ap50"] > 90
    assert results["last_scalars"]["self_training/class"] == 0 == results["skipped_steps"]
    assert "no pseudo-labels" in results["warnings"][0]
    log = capsys.readouterr().err
    assert "no pseudo-labels" in log and "has collapsed on the target" in log
    assert all(np.isfinite(array).all() for array in weights_of(tmp_path / "run").values())


@pytest.mark.slow
def test_predict_ranks_a_scan_without_its_cyst_first_and_adds_no_box(adapted, scans, tmp_path):
    name = f"{PATIENT}_test02.png"
    image = np.array(Image.open(scans.target / "src" / name))
    image[:, 64:] = np.random.default_rng(0).normal(140, 6, image[:, 64:].shape)
    Image.fromarray(image).save(scans.target / "src" / name)
    places = f"--workdir={adapted[0]}", f"--input={scans.target / 'src'}", f"--output={tmp_path}"
    assert run_main("predict", *places, "--no-overlays") == 0
    rows = list(csv.DictReader((tmp_path / "review.csv").open(encoding="utf-8-sig")))
    doubts = [float(row["doubt"]) for row in rows]
    assert len(rows) == 20 and doubts == sorted(doubts, reverse=True)
    assert rows[0]["file_name"] == name and rows[0]["reasons"].startswith("cyst missing")
    assert set(tomo_jax.load(adapted[0]).predict([image])[0].names) == {"organ"}


def test_a_few_labels_take_every_fourth_place_and_leave_the_rest(scans):
    still = GENTLE | {"augment.gamma": 0.0, "augment.shade": 0.0, "train.batch_size": 4}
    plain, mixed = (
        np.concatenate([batch.images for batch in pipeline_for(scans, keys).batches(0, 3, 0)])
        for keys in (still, still | {"few.count": 2})
    )
    from_target = np.arange(12) % 4 == 3
    assert same(mixed[~from_target], plain[~from_target])
    assert [np.median(image[image > 0]) > 115 for image in mixed] == from_target.tolist()


def test_a_patient_whose_labels_are_learnt_is_not_scored(scans, tmp_path):
    for split in ("val", "test"):
        edit_json(
            scans.target / f"{split}.json",
            lambda d, s=split: [
                i.update(patient=f"{s}{n // 2}") for n, i in enumerate(d["images"])
            ],
        )
    own = shutil.copytree(scans.target, tmp_path / "copy")
    (own / "train.json").unlink()
    (own / "val.json").unlink()

    def keep_one_nameless(document):
        del document["images"][1:], document["annotations"][2:], document["images"][0]["patient"]

    edit_json(own / "test.json", keep_one_nameless)
    labels = (own / "test.json").rename(own / "few.json")
    task = build_task(config_for(scans, {"few.labels": str(labels)}))
    assert [len(task.target.splits[split]) for split in ("val", "test")] == [3, 3]
    assert len(task.few) == 1 and "not unsupervised" in task.notes[-1]


def test_a_baseline_learns_no_target_label():
    keys = {"few.count": "5", "data.source": "a", "data.target": "b"}
    methods = ["source_only", "tomo_plus", "oracle"]
    plan = plan_comparison("custom", keys, study=None, methods=methods, seeds=1, split="val")
    assert [v.get("few.count") for v in plan.directions[0].variants.values()] == [None, 5, None]


def test_bad_few_labels_are_named(scans, tmp_path):
    for count, status in ((12, 0), (13, 1)):
        arguments = scans.train_arguments({"few.count": count})
        assert run_main("check", *arguments, f"--output={tmp_path / 'check'}") == status
    with pytest.raises(UserError, match=r"few\.count is 13, but .* has 12"):
        build_task(config_for(scans, {"few.count": 13}))
    own = shutil.copytree(scans.target, tmp_path / "copy")
    edit_json(own / "train.json", lambda d: d["categories"][0].update(name="stone"))
    with pytest.raises(UserError, match="stone"):
        build_task(config_for(scans, {"few.labels": str(own / "train.json")}))
    with pytest.raises(UserError, match="nowhere"):
        build_task(config_for(scans, {"few.labels": "nowhere"}))
