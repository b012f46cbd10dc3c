"""`evaluate`, `predict` and `tomo_jax.load`."""

import csv
import json
import shutil
import socket

import numpy as np
import pytest
from PIL import Image
from pycocotools.coco import COCO

import tomo_jax
from hospital import save_dicom, save_series, save_video, save_volume
from layouts import save_nifti
from scans import HEIGHT, WIDTH, edit_json, run_main, write_domain
from tomo_jax.config import presets
from tomo_jax.data.datasets.folders import read_domain
from tomo_jax.data.reading import Reading
from tomo_jax.errors import UserError
from tomo_jax.inference import predictor as predictor_module
from tomo_jax.models.head import Boxes
from tomo_jax.reporting.scores import score


@pytest.fixture
def run(finished, tmp_path):
    """A folder with nothing but the model."""
    shutil.copytree(finished[0] / "model", tmp_path / "run/model")
    edit_json(
        tmp_path / "run/model/model.json",
        lambda d: d.update(thresholds={"organ": 0.1, "cyst": 0.1}),
    )
    return tmp_path / "run"


@pytest.fixture
def finds_the_bright_box(monkeypatch):
    """Replaces the network with one that is exact on its canvas."""

    def detect(_detector, _decoding, _variables, images):
        boxes = np.zeros((len(images), 1, 4), np.float32)
        for box, image in zip(boxes, images, strict=True):
            if (bright := np.argwhere(image[..., 0] > 170)[:, ::-1]).size:
                box[0] = *bright.min(0), *(bright.max(0) + 1)
        return Boxes(boxes, np.zeros((len(images), 1), int), np.ones((len(images), 1), np.float32))

    monkeypatch.setattr(predictor_module, "detect", detect)


def test_evaluate_repeats_the_runs_own_scores(finished, run, tmp_path):
    results = json.loads((finished[0] / "results.json").read_text())
    target = finished[1].target
    assert run_main("evaluate", f"--workdir={run}", f"--input={target}") == 0
    assert json.loads((run / "metrics.json").read_text()) == results["target"]
    for arguments in ([f"--input={target}", "--split=val"], [f"--input={target / 'val.json'}"]):
        assert run_main("evaluate", f"--workdir={run}", *arguments, f"--output={tmp_path}") == 0
        assert json.loads((tmp_path / "metrics.json").read_text()) == results["val"]["target"]


def test_overlays_with_labels_never_become_unlabelled_images(run, scans):
    output = scans.target / "src/scores"
    assert (
        run_main("evaluate", f"--workdir={run}", f"--input={scans.target}", f"--output={output}")
        == 0
    )
    assert len(list(output.rglob("*.png"))) == 5
    assert len(read_domain(scans.target, Reading.of()).find_unlabelled()) == 20


def test_evaluate_refuses_what_it_cannot_score(run, scans, tmp_path, capsys):
    edit_json(scans.source / "test.json", lambda d: d["categories"][0].update(name="spleen"))
    cases = {
        "unknown class 'spleen'": (run, scans.source),
        "no labelled test images": (run, scans.target / "src"),
        "No trained model": (tmp_path, scans.target),
    }
    for message, (workdir, labels) in cases.items():
        assert run_main("evaluate", f"--workdir={workdir}", f"--input={labels}") == 1
        assert message in capsys.readouterr().err


@pytest.mark.parametrize("workers", [0, 2])
def test_every_image_is_scored_once(run, tmp_path, finds_the_bright_box, workers):
    folder = write_domain(tmp_path / "set", 90, {"organ": 0, "cyst": 1}, sizes=(1, 1, 34))
    records = read_domain(folder, Reading.of()).labelled("test")
    scores = score(tomo_jax.load(run), records, batch_size=16, workers=workers).metrics
    assert scores["images"] == scores["per_class"]["organ"]["boxes"] == 34
    assert scores["per_class"]["organ"]["ap50"] == 100


@pytest.mark.parametrize("shape", [(300, 700), (700, 300), (50, 60)])
def test_boxes_come_back_in_the_files_pixels(run, tmp_path, finds_the_bright_box, shape):
    image = np.zeros(shape, np.uint8)
    left, top, width, height = shape[1] // 2, shape[0] // 10, shape[1] // 3, shape[0] // 4
    image[top : top + height, left : left + width] = 255
    Image.fromarray(image).save(tmp_path / "a.png")
    arguments = f"--workdir={run}", f"--input={tmp_path / 'a.png'}", f"--output={tmp_path}"
    assert run_main("predict", *arguments) == 0
    (found,) = json.loads((tmp_path / "detections.json").read_text())["annotations"]
    canvas_pixel = max(shape[0] / 64, shape[1] / 96)
    np.testing.assert_allclose(found["bbox"], [left, top, width, height], atol=1.4 * canvas_pixel)


def test_a_volumes_boxes_come_back_as_it_is_stored(run, tmp_path, finds_the_bright_box, capsys):
    volume = np.zeros((100, 60, 3), np.uint8)
    volume[60:90, 10:25, 1] = 255
    turned = np.array([[0, 2.0, 0, 0], [1, 0, 0, 0], [0, 0, 4, 0], [0, 0, 0, 1]])
    save_nifti(tmp_path / "in/a.nii.gz", volume, turned)
    (tmp_path / "in/bad.nii").write_text("not a volume")
    arguments = f"--workdir={run}", f"--input={tmp_path / 'in'}", f"--output={tmp_path}"
    assert run_main("predict", *arguments) == 1 and "bad.nii" in capsys.readouterr().err
    coco = COCO(tmp_path / "detections.json")
    (found,) = coco.anns.values()
    expected = {"id": 2, "file_name": "a.nii.gz", "width": 100, "height": 60, "frame": 1}
    expected["missing"] = ["cyst"]
    assert coco.imgs[found["image_id"]] == expected and len(list(tmp_path.glob("overlays/a*"))) == 3
    np.testing.assert_allclose(found["bbox"], [60, 10, 30, 15], atol=2)


def test_predict_needs_only_the_model_and_writes_what_the_api_returns(
    run, scans, tmp_path, monkeypatch
):
    images = scans.target / "src"
    first = next(iter(sorted(images.iterdir()))).rename(images / "=1+1.png")
    expected = tomo_jax.load(run).predict([first, np.asarray(Image.open(first))])
    np.testing.assert_array_equal(expected[0].boxes, expected[1].boxes)

    monkeypatch.setattr(socket.socket, "connect", lambda *_: pytest.fail("used the network"))
    monkeypatch.setitem(presets.SIZES["small"], "data.short_side", 32)
    output = images / "out"
    for _ in range(2):  # The second time must not take the overlays for input.
        assert (
            run_main("predict", f"--workdir={run}", f"--input={images}", f"--output={output}") == 0
        )

    coco = COCO(output / "detections.json")
    assert len(coco.imgs) == len(list(output.glob("overlays/*.png"))) == 20
    assert [coco.imgs[1][key] for key in ("file_name", "width", "height")] == [
        "=1+1.png",
        WIDTH,
        HEIGHT,
    ]
    rows = list(csv.reader((output / "detections.csv").open()))[1:]
    assert len(rows) == len(coco.anns)
    assert rows[0][:2] == ["'=1+1.png", expected[0].names[0]]
    np.testing.assert_allclose(np.float32(rows[0][3:7]), expected[0].boxes[0], atol=0.01)
    assert coco.anns[1]["score"] == pytest.approx(expected[0].scores[0], abs=1e-4)


def test_the_threshold_is_the_models_unless_another_is_given(run, scans, tmp_path):
    image = sorted(scans.target.glob("src/*"))[0]
    (every,) = tomo_jax.load(run).predict([image], threshold=0)
    least = dict.fromkeys(("organ", "cyst"), float(every.scores[2]))
    edit_json(run / "model/model.json", lambda d: d.update(thresholds=least))
    assert len(tomo_jax.load(run).predict([image])[0].boxes) == 3
    arguments = f"--workdir={run}", f"--input={image}", f"--output={tmp_path}", "--no-overlays"
    for flags, count in (([], 3), (["--threshold=0"], len(every.boxes)), (["--threshold=1"], 0)):
        assert run_main("predict", *arguments, *flags) == 0
        assert len(COCO(tmp_path / "detections.json").anns) == count
    assert (tmp_path / "detections_by_image.csv").read_text().splitlines()[
        1
    ] == f"{image.name},,0,organ; cyst"
    assert not (tmp_path / "overlays").exists()


def test_predictions_on_every_kind_of_scan_load_as_labels(run, tmp_path, finds_the_bright_box):
    frames = np.zeros((3, 64, 96), np.uint8)
    frames[:, 16:32, 48:80] = 255
    turned, folder = [(0, -1, 0), (1.5, 0, 0), (0, 0, 4)], tmp_path / "in"
    save_series(folder / "ct", frames, turned), save_volume(folder / "a.nrrd", frames, turned)
    save_video(folder / "a.avi", frames), save_dicom(folder / "loop", frames)
    assert (
        run_main("predict", f"--workdir={run}", f"--input={folder}", f"--output={tmp_path / 'out'}")
        == 0
    )
    results = tomo_jax.load(run).predict([folder, frames[0].astype(np.uint16) * 9])
    assert [result.frame for result in results] == [0, 1, 2] * 2 + [None] * 3 + [0, 1, 2, None]
    np.testing.assert_allclose([r.boxes for r in results], [[[48, 16, 80, 32]]] * 13, atol=1.6)
    assert len(list(tmp_path.glob("out/overlays/**/*.png"))) == 12

    table = shutil.copy(tmp_path / "out/detections.csv", folder / "boxes.csv")
    for labels in (tmp_path / "out/detections.json", tmp_path / "out", table):
        assert run_main("evaluate", f"--workdir={run}", f"--input={labels}") == 0
        metrics = json.loads((run / "metrics.json").read_text())
        assert (metrics["images"], metrics["ap"]) == (12, 100)


def test_a_folder_of_scans_is_never_made_one_of_overlays(run, scans, tmp_path, capsys):
    images = (scans.target / "src").rename(tmp_path / "overlays")
    assert run_main("predict", f"--workdir={run}", f"--input={images}", f"--output={tmp_path}") == 1
    assert "holds other files" in capsys.readouterr().err and len(list(images.iterdir())) == 20


def test_prediction_uses_the_stored_preprocessing(run, scans):
    images = sorted(scans.target.glob("src/*"))[:2]
    before = tomo_jax.load(run).predict(images)[0]
    reference = {"shares": [1 / 256] * 256, "black_level": 8}
    edit_json(run / "model/model.json", lambda d: d.update(reference_histogram=reference))
    assert tomo_jax.load(run).predict(images)[0].scores[0] != before.scores[0]


def test_one_bad_file_is_reported_and_the_rest_are_done(run, scans, tmp_path, capsys):
    (scans.target / "src/bad.png").write_text("not an image")
    arguments = f"--workdir={run}", f"--input={scans.target}", f"--output={tmp_path / 'out'}"
    assert run_main("predict", *arguments) == 1
    assert "bad.png" in capsys.readouterr().err
    assert len(COCO(tmp_path / "out/detections.json").imgs) == 20


@pytest.mark.parametrize(
    "images", ["a.png", [np.zeros((9, 9))], np.zeros((9, 9, 3), np.uint8), ["nowhere.png"]]
)
def test_the_api_refuses_what_is_not_a_list_of_images(run, images):
    with pytest.raises(UserError):
        tomo_jax.load(run).predict(images)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda model: edit_json(model / "model.json", lambda d: d.update(format=99)), "format 99"),
        (lambda model: edit_json(model / "model.json", lambda d: d.pop("sizing")), "damaged"),
        (lambda model: (model / "model.safetensors").write_bytes(b"x"), "model.safetensors"),
    ],
)
def test_a_damaged_or_newer_model_is_named(run, damage, message):
    damage(run / "model")
    with pytest.raises(UserError, match=message):
        tomo_jax.load(run)
