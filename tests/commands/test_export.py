import json
import shutil
import subprocess
import sys

import cv2
import numpy as np
import pytest

import tomo_jax
from scans import PATIENT, REPOSITORY, edit_json, run_main
from tomo_jax.data.histogram import match_histogram
from tomo_jax.data.sizing import Sizing
from tomo_jax.inference import standalone

WITHOUT_THE_PACKAGE = (
    "import runpy, sys; sys.modules.update(tomo_jax=None, flax=None); sys.argv.pop(0); "
    "runpy.run_path(sys.argv[0], run_name='__main__')"
)


@pytest.mark.slow
@pytest.mark.parametrize("program", ["model.jax", "model.onnx"])
def test_an_export_gives_the_boxes_of_predict(finished, tmp_path, program):
    if program == "model.onnx":
        pytest.importorskip("jax2onnx")
    run = shutil.copytree(finished[0], tmp_path / "run", ignore=shutil.ignore_patterns("check*"))
    edit_json(run / "model/model.json", lambda d: d.update(thresholds={"organ": 0.1, "cyst": 0.1}))
    output, images = tmp_path / "export", sorted(finished[1].target.glob("src/*"))[:2]
    cv2.imwrite(
        str(tall := tmp_path / "tall.jpg"), cv2.resize(cv2.imread(str(images[0])), (300, 500))
    )
    assert run_main("export", f"--workdir={run}", f"--output={output}") == 0

    command = [sys.executable, "-c", WITHOUT_THE_PACKAGE, "detect.py", program, *images, tall]
    lines = subprocess.run(command, cwd=output, capture_output=True, check=True).stdout.splitlines()
    for line, expected in zip(lines, tomo_jax.load(run).predict([*images, tall]), strict=True):
        found = json.loads(line)["detections"][:5]
        assert found and tuple(entry["name"] for entry in found) == expected.names[:5]
        np.testing.assert_allclose([entry["box"] for entry in found], expected.boxes[:5], atol=0.1)
    assert tomo_jax.load(output).card == tomo_jax.load(run).card
    assert "not a medical device" in (output / "MODEL_CARD.md").read_text()
    for file in output.iterdir():
        for secret in (PATIENT, str(tmp_path), str(REPOSITORY), sys.prefix):
            assert secret.encode() not in file.read_bytes(), (file, secret)


@pytest.mark.parametrize("channels", [1, 3])
def test_the_exported_preprocessing_is_the_packages(channels):
    rng, sizing = np.random.default_rng(0), Sizing(64, 96, 64, 96)
    for _ in range(50):
        image = rng.integers(200, size=(*rng.integers(8, 400, 2), channels), dtype=np.uint8)
        reference = {"shares": rng.dirichlet(np.ones(256)).tolist(), "black_level": 8}
        scaled, factors = sizing.scale(image)
        matched = match_histogram(scaled, np.array(reference["shares"]), 8)
        for histogram, expected, tolerance in (
            (None, scaled, 0),
            (reference, matched, channels // 3),
        ):
            card = {"sizing": vars(sizing), "reference_histogram": histogram}
            canvas, own_factors = standalone.to_canvas(image, card)
            np.testing.assert_allclose(canvas, sizing.on_canvas(expected), atol=tolerance)
            np.testing.assert_allclose(own_factors, factors, rtol=1e-6)


def test_an_export_replaces_no_other_files(finished, tmp_path, capsys):
    (tmp_path / "detect.py").write_text("mine")
    assert run_main("export", f"--workdir={finished[0]}", f"--output={tmp_path}") == 1
    assert (
        "other files" in capsys.readouterr().err and (tmp_path / "detect.py").read_text() == "mine"
    )
