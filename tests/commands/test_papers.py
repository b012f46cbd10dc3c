"""The five configs, and NIfTI volumes, from the files to scores and figures."""

import json

import numpy as np
import pytest
from PIL import Image

from layouts import LAYOUTS, write_volumes
from scans import PATIENT, TINY, run_main, weights_of
from tomo_jax.config.settings import read_settings
from tomo_jax.reporting.figures.embedding import Embedding
from tomo_jax.runtime.files import read_arrays

pytestmark = [pytest.mark.slow, pytest.mark.exhaustive]


def train(config, run, keys):
    flags = (f"--config.{key}={value}" for key, value in (TINY | {"train.steps": 3} | keys).items())
    assert run_main(f"--config={config}", f"--workdir={run}", *flags) == 0
    return json.loads((run / "results.json").read_text())


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_papers_config_trains_scores_and_draws(layout, tmp_path):
    config, write, _, classes = LAYOUTS[layout]
    run = tmp_path / "run"
    results = train(config, run, {"data.root": write(tmp_path / "data"), "train.figures": True})
    assert results["method"] == ("m3" if config == "fcs" else "tomo") and not results["synthetic"]
    assert all(results["target"]["per_class"][name]["boxes"] for name in classes)
    assert results["skipped_steps"] == 0
    domain = read_settings(config, {})["data.target"]
    assert (
        run_main(
            "evaluate", f"--workdir={run}", f"--input={tmp_path / 'data'}", f"--domain={domain}"
        )
        == 0
    )
    assert json.loads((run / "metrics.json").read_text()) == results["target"]
    splits = json.loads((run / "private/splits.json").read_text())
    assert list(splits["target"]) == ["train", "val", "test"]

    for name in ("detections", "topology"):
        assert np.asarray(Image.open(run / f"private/figures/{name}.png")).std() > 20
    assert "source after NE" in (run / "figures/histograms.svg").read_text()
    assert classes[1] in (run / "figures/embedding.svg").read_text()
    assert set(read_arrays(run / "figures/embedding.npz", Embedding).domains) == {0, 1}
    for path in run.rglob("*"):
        if path.is_file() and "private" not in path.relative_to(run).parts:
            assert path.suffix != ".png" and b"patient-" not in path.read_bytes()
            assert path.suffix != ".svg" or "<image" not in path.read_text()


def test_volumes_and_their_prepared_copy_give_one_model(tmp_path):
    keys = {
        "data.source": write_volumes(tmp_path / "a", 90),
        "data.target": write_volumes(tmp_path / "b", 140),
        "data.mask_labels": "200:wall,500:lv",
    }
    flags = [f"--config.{key}={value}" for key, value in keys.items()]
    assert run_main("prepare", "--config=custom", *flags, f"--output={tmp_path / 'copy'}") == 0
    method = {"method": "source_only", "ne.enabled": True}
    raw = train("custom", tmp_path / "raw", keys | method)
    copied = train("custom", tmp_path / "copied", {"data.root": tmp_path / "copy"} | method)
    np.testing.assert_equal(weights_of(tmp_path / "raw"), weights_of(tmp_path / "copied"))
    assert raw["target"] == copied["target"] and raw["target"]["images"] == 6
    assert PATIENT not in json.dumps(raw)

    assert (
        run_main("evaluate", f"--workdir={tmp_path / 'copied'}", f"--input={tmp_path / 'b'}") == 0
    )
    assert json.loads((tmp_path / "copied/metrics.json").read_text()) == raw["target"]
