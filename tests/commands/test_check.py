import json

import numpy as np
from PIL import Image

from hospital import save_video
from scans import PATIENT, edit_json, run_main


def check(output, *arguments):
    status = run_main("check", *arguments, f"--output={output}")
    return status, json.loads((output / "check.json").read_text())


def without_patients(*folders):
    for file in (file for folder in folders for file in folder.glob("*.json")):
        edit_json(file, lambda d: [image.pop("patient") for image in d["images"]])


def test_clean_data_is_counted_and_drawn(scans, tmp_path, capsys):
    without_patients(scans.source, scans.target)
    (scans.target / "train.json").unlink()
    status, found = check(tmp_path, *scans.train_arguments())
    assert (status, found["faults"], found["images"], found["boxes"]) == (0, [], 40, 56)
    assert found["classes"] == {"organ": 28, "cyst": 28}
    splits = found["domains"]["target"]["splits"]
    assert {name: split["images"] for name, split in splits.items()} == {
        "val": 3,
        "test": 5,
        "unlabelled": 12,
    }
    assert 16 * 0.8 <= found["domains"]["source"]["short_sides"]["cyst"]["median"] <= 26 * 0.8
    assert len([Image.open(file).size for file in tmp_path.glob("pictures/*.png")]) == 5
    assert "0 faults" in capsys.readouterr().out


def test_every_fault_is_found_in_one_pass(scans, tmp_path):
    def spoil(document):
        document["images"][2]["width"] = 7
        for index, box in (
            (6, [5, 5, 0, 9]),
            (8, [500, 5, 9, 9]),
            (10, [110, 5, 30, 9]),
            (12, [1]),
        ):
            document["annotations"][index]["bbox"] = box

    def file(name):
        return scans.source / f"src/{PATIENT}_{name}.png"

    without_patients(scans.source)
    file("train00").unlink()
    file("train01").write_text("no image")
    file("test00").write_bytes(file("train07").read_bytes())
    edit_json(scans.source / "train.json", spoil)
    edit_json(scans.source / "test.json", lambda d: d["categories"][0].update(name="Organ"))
    edit_json(
        scans.source / "val.json", lambda d: d["images"][0].update(file_name=file("train08").name)
    )
    status, found = check(tmp_path, f"--input={scans.source}")
    blocking = [
        "annotations[12]",
        "train00.png, but there is no",
        "'Organ'",
        "train01",
        "says 7×80",
    ]
    others = ["in both train and val", "is empty", "lies outside", "lies partly", "is a copy of"]
    assert status == 1 and found["blocking"] == found["faults"][:5]
    for fault, words in zip(found["faults"], blocking + others, strict=True):
        assert words in fault


def test_a_patient_in_two_splits_is_named_but_does_not_stop_training(scans, tmp_path):
    status, found = check(tmp_path, f"--input={scans.source}")
    assert status == 0 and len(found["faults"]) == 3 and PATIENT in found["faults"][0]


def test_a_folder_with_no_labels_is_a_target_and_no_source(tmp_path):
    video = save_video(tmp_path / "in/a.mp4", np.zeros((40, 32, 32), np.uint8))
    for path in (video, video.parent, video.parent):  # Its own pictures are never counted.
        status, found = check(video.parent, f"--input={path}")
        assert (status, found["images"], found["faults"]) == (0, 40, [])
    assert check(tmp_path, "--config=custom", f"--config.data.source={video.parent}")[0] == 1
    assert check(tmp_path, f"--input={tmp_path / 'nowhere'}")[0] == 1
