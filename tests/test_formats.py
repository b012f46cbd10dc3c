"""What released versions stored must keep opening. A failure here calls for a migration."""

import hashlib
import json
import shutil
import zlib

import jax
import numpy as np
import pytest
import safetensors.numpy
from flax import traverse_util

import tomo_jax
from scans import REPOSITORY, draw_scan, edit_json, run_main
from tomo_jax.data.datasets.catalogue import load_task
from tomo_jax.evaluation.matches import Matches
from tomo_jax.reporting.figures.detections import Examples
from tomo_jax.reporting.figures.embedding import Embedding
from tomo_jax.runtime.checkpoints import _by_name
from tomo_jax.runtime.run_folder import RunFolder
from tomo_jax.training.assembly import build_trainer
from tomo_jax.training.run import Run

FORMATS = REPOSITORY / "tests/formats"
FORMAT_1 = FORMATS / "1"


def resumed_state(scans, number):
    """The state that today's code would restore for the stored run."""
    settings = scans.settings({"train.steps": 2 * number, "method": None})
    run = Run.prepare(settings, RunFolder(FORMATS / str(number)))
    assert run.config.method == "tomo"
    return jax.eval_shape(build_trainer(run.config, (1, 1), np.float32).init, None)


@pytest.mark.parametrize("number", [1, 2])
def test_an_earlier_run_is_recognised_and_its_checkpoint_layout_holds(scans, number):
    arrays = _by_name(resumed_state(scans, number))
    layout = json.dumps({k: [x.shape, x.dtype.name] for k, x in arrays.items()}, sort_keys=True)
    assert hashlib.sha256(layout.encode()).hexdigest()[:16] == "53dfa8b8910b054b"


@pytest.mark.parametrize("number", [1, 2])
def test_an_earlier_model_predicts_what_it_did(scans, tmp_path, number):
    def from_name(name, shape):
        """Weights that stand in for stored ones: another name or shape gives other values."""
        draws = np.random.default_rng(zlib.crc32(name.encode())).random(shape, np.float32)
        return (2 * draws - 1) * np.float32(np.sqrt(3 / np.prod(shape[:-1])))

    shapes = traverse_util.flatten_dict(resumed_state(scans, number).averaged_variables, sep=".")
    model = shutil.copytree(FORMATS / f"{number}/model", tmp_path / "model")
    tensors = {name: from_name(name, array.shape) for name, array in shapes.items()}
    safetensors.numpy.save_file(tensors, model / "model.safetensors")
    (found,) = tomo_jax.load(tmp_path).predict([draw_scan(np.random.default_rng(0), 90)[0]])
    assert found.names[0] == "cyst"
    np.testing.assert_allclose(found.boxes[0], [3.92, 42.14, 120, 44.89], atol=0.02)
    np.testing.assert_allclose(found.scores[0], 0.84495, atol=1e-4)


def test_prepared_data_keeps_its_format(scans, tmp_path):
    paths = f"--config.data.source={scans.source}", f"--config.data.target={scans.target}"
    assert run_main("prepare", "--config=custom", *paths, f"--output={tmp_path}") == 0
    folder = tmp_path / "own_scans/1.0.0"
    features = json.loads((folder / "features.json").read_text())["featuresDict"]["features"]
    assert set(features) == {
        "image",
        "structures",
        "name",
        "frame",
        "patient",
        "place",
        "fingerprint",
    }
    metadata = json.loads((folder / "metadata.json").read_text())
    assert set(metadata) == {
        "task",
        "view",
        "synthetic",
        "aliases",
        "reading",
        "domains",
        "contents",
    }
    assert set(metadata["domains"]["target"]) == {"splits", "classes", "notes", "place"}
    reading = json.loads((FORMAT_1 / "model/model.json").read_text())["reading"]
    assert metadata["reading"] == reading | {"window": "header"}

    edit_json(folder / "metadata.json", lambda d: d.update(reading=reading))  # As 0.1.0 wrote it.
    assert run_main("prepare", "--config=custom", *paths, f"--output={tmp_path}") == 0
    assert len(load_task("custom", str(tmp_path), None, None, "").unlabelled) == 20


def test_a_format_1_run_is_never_split_by_image():
    assert RunFolder(FORMAT_1).read_description()["config"]["data.split"] == "patient"


def test_the_arrays_that_a_run_saves_keep_their_names():
    assert Matches._fields == ("true_counts", "groups", "images", "labels", "hits")
    assert Embedding._fields + Examples._fields == (
        "points",
        "labels",
        "domains",
        "images",
        "found",
        "truth",
    )
