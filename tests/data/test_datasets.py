import json

import numpy as np
import pytest

from scans import edit_json, write_domain
from tomo_jax.data.datasets.catalogue import load_task
from tomo_jax.data.datasets.folders import read_domain
from tomo_jax.data.loading import decode
from tomo_jax.data.reading import Reading
from tomo_jax.errors import UserError


def custom_task(scans, class_map=""):
    return load_task("custom", None, str(scans.source), str(scans.target), class_map)


def labels_of(path):
    records = read_domain(path, Reading.of()).labelled("train")
    return [(r.pixels, r.labels.boxes.tolist(), r.labels.names) for r in records]


def test_classes_are_matched_by_name_whatever_their_ids(scans):
    task = custom_task(scans)
    assert task.classes == ("organ", "cyst")
    for record in task.source.splits["test"] + task.target.splits["test"]:
        image, labels = decode(record)
        for (left, top, right, bottom), name in zip(
            labels.boxes.astype(int), labels.names, strict=True
        ):
            assert (image[top:bottom, left:right] == {"organ": 235, "cyst": 15}[name]).all()


def test_an_unmatched_name_is_an_error_that_the_class_map_mends(scans):
    edit_json(scans.target / "val.json", lambda d: d["categories"][0].update(name="Zyste"))
    with pytest.raises(UserError, match=r"target \(val\).*'Zyste'.*class_map"):
        custom_task(scans)
    assert custom_task(scans, "Zyste:cyst").target.splits["val"][0].class_names == ("organ", "cyst")
    dropped = custom_task(scans, "Zyste:, cyst:, organ:liver")
    assert dropped.classes == dropped.source.splits["train"][0].class_names == ("liver",)


@pytest.mark.parametrize("class_map", ["spleen:organ", "organ", "organ:a,organ:b"])
def test_a_bad_class_map_is_refused(scans, class_map):
    with pytest.raises(UserError, match=r"data\.class_map"):
        custom_task(scans, class_map)


def test_the_unlabelled_images_do_not_depend_on_label_files(scans):
    before = custom_task(scans)
    assert len(before.unlabelled) == 20
    assert len(before.without_held_out_target().unlabelled) == 12
    for file in scans.target.glob("*.json"):
        file.unlink()
    after = custom_task(scans)
    assert after.unlabelled == before.unlabelled and after.target.splits == {}


def test_held_out_images_are_found_however_their_paths_are_spelt(scans, monkeypatch):
    def respell(prefix):
        return lambda d: [i.update(file_name=prefix + i["file_name"]) for i in d["images"]]

    edit_json(scans.target / "val.json", respell(f"{scans.target}/src/"))
    edit_json(scans.target / "test.json", respell("src/"))
    monkeypatch.chdir(scans.target)
    task = load_task("custom", None, str(scans.source), ".", "")
    assert len(task.without_held_out_target().unlabelled) == 12


def test_the_sources_images_are_not_the_targets_in_a_shared_folder(scans):
    task = load_task(
        "custom", None, *(str(scans.source / f) for f in ("train.json", "val.json")), ""
    )
    assert len(task.unlabelled) == 8 and not any("train" in r.name for r in task.unlabelled)


def test_an_image_with_no_box_is_labelled_as_empty_and_boxes_are_cut_to_the_image(scans):
    def change(document):
        document["annotations"] = document["annotations"][:2]
        document["annotations"][0]["bbox"] = [100, -5.5, 50, 20]
        document["annotations"][1]["bbox"] = [10, 10, 0, 5]

    edit_json(scans.source / "train.json", change)
    first, second, *_ = read_domain(scans.source, Reading.of()).labelled("train")
    np.testing.assert_array_equal(decode(first).labels.boxes, [[100, 0, 120, 14.5]])
    assert second.labels.boxes.shape == (0, 4)


def as_text(document):
    for entry in document["annotations"]:
        entry.update(image_id=str(entry["image_id"]), category_id=float(entry["category_id"]))
        entry["bbox"] = [str(value) for value in entry["bbox"]]


@pytest.mark.parametrize(
    "change", [as_text, lambda d: d["images"].reverse(), lambda d: d.update(x=1)]
)
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_another_way_gives_the_same_labels(scans, change, encoding):
    path, clean = scans.source / "train.json", labels_of(scans.source)
    edit_json(path, change)
    path.write_text(json.dumps(json.loads(path.read_text()), indent=1), encoding, newline="\r\n")
    assert labels_of(scans.source) == clean == labels_of(path)


FAULTS = {
    "has no 'images'": lambda d: d.pop("images"),
    r"annotations\[1\] has no 'bbox'": lambda d: d["annotations"][1].pop("bbox"),
    r"annotations\[0\] has the bbox \[1, 2, 3\]": lambda d: d["annotations"][0].update(
        bbox=[1, 2, 3]
    ),
    "no negative size": lambda d: d["annotations"][0].update(bbox=[1, 2, -3, 4]),
    "bbox .nan": lambda d: d["annotations"][0].update(bbox=[np.nan, 2, 3, 4]),
    "must be pixels": lambda d: [a.update(bbox=[0.5, 0.5, 0.6, 0.2]) for a in d["annotations"]],
    "category_id 9": lambda d: d["annotations"][0].update(category_id=9),
    "image_id 5": lambda d: d["annotations"][0].update(image_id=5),
    "two images have the id": lambda d: d["images"].append(d["images"][0]),
    "two images have the file_name": lambda d: d["images"].append(d["images"][0] | {"id": 1}),
    "unusable 'file_name'": lambda d: d["images"][0].update(file_name=None),
}


@pytest.mark.parametrize("message", FAULTS)
def test_a_malformed_file_is_named_with_its_fault(scans, message):
    edit_json(scans.source / "val.json", FAULTS[message])
    with pytest.raises(UserError, match=rf"val\.json.*{message}"):
        custom_task(scans)


def test_a_size_that_disagrees_with_the_image_is_refused(scans):
    edit_json(scans.source / "train.json", lambda d: d["images"][0].update(width=240))
    with pytest.raises(UserError, match="120×80 pixels, but its label file says 240×80"):
        decode(read_domain(scans.source, Reading.of()).labelled("train")[0])


def test_fush2s_other_spellings_are_one_class(tmp_path):
    for centre, spellings in (("c1", ("R", "CR")), ("c2", ("RIB", "CRO"))):
        folder = write_domain(tmp_path / "Heart" / centre, 90, {"organ": 9, "cyst": 6})
        for file in folder.glob("*.json"):
            file.write_text(
                file.read_text().replace("organ", spellings[0]).replace("cyst", spellings[1])
            )
    task = load_task("heart", str(tmp_path), "c2", "c1", "")
    assert task.classes == ("LA", "RA", "LV", "RV", "VS", "CR", "SP", "DAO", "R")
    assert task.source.splits["val"][0].class_names == ("R", "CR") and not task.synthetic


def test_a_wrong_root_is_an_error_and_not_the_phantom(tmp_path):
    with pytest.raises(UserError, match=r"(?s)data\.root.*Expected.*Head"):
        load_task("head", str(tmp_path), "c1", "c2", "")


def test_the_phantoms_splits_share_no_image():
    task = load_task("head", None, "c1", "c2", "")
    sets = [*task.source.splits.values(), *task.target.splits.values()]
    assert len({record.pixels for records in sets for record in records}) == 2000
    assert [r.pixels for r in task.unlabelled] == [r.pixels for r in task.target.splits["train"]]
    assert task.synthetic and all(record.labels is None for record in task.unlabelled)
