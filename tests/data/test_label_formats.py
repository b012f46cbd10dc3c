"""Every label format, as its tools export it."""

import base64
import json
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import hospital
from hospital import WRITERS, save_image, save_series, save_video, save_volume, write, write_coco
from layouts import assert_boxes_fit, draw_stack
from scans import draw_scan, edit_json
from tomo_jax.data import limits
from tomo_jax.data.datasets.folders import read_domain
from tomo_jax.data.labels.locating import Locator
from tomo_jax.data.loading import decode
from tomo_jax.data.reading import Reading
from tomo_jax.errors import SeveralFaults, UserError

AWKWARD = ["images/病人 1/scan.PNG", "images/b/scan.PNG", "images/b/other.v2.PNG"]


def read(path, **keys):
    return read_domain(path, Reading.of().changed({"mask_labels": "1:organ,2:cyst"} | keys))


def save_set(root, names):
    """The last image shows nothing."""
    rng, images = np.random.default_rng(0), {}
    for name in names:
        image, boxes = draw_scan(rng, 90)
        save_image(root / name, image)
        images[name] = image.shape, boxes if name != names[-1] else {}
    return images


def assert_labels(records, images):
    assert sorted(record.name for record in records) == sorted(images)
    for record in records:
        (boxes, names), wanted = decode(record).labels, images[record.name][1]
        assert names == tuple(wanted)
        corners = [[x, y, x + w, y + h] for x, y, w, h in wanted.values()]
        np.testing.assert_allclose(boxes, np.reshape(corners, (-1, 4)), atol=0.01)


@pytest.mark.parametrize("suffix", [".PNG", ".tif", ".dcm"])
@pytest.mark.parametrize("form", WRITERS)
def test_every_label_format_gives_the_same_boxes_on_any_pixels(form, suffix, tmp_path):
    images = save_set(tmp_path, [name.replace(".PNG", suffix) for name in AWKWARD])
    WRITERS[form](tmp_path, images)
    for junk in (".DS_Store", "__MACOSX/images/._scan.png", "README.txt", "info.json", "ages.csv"):
        write(tmp_path / junk, '{"id": 7}')
    domain = read(tmp_path)
    assert_labels(domain.labelled("train"), images)
    assert len(domain.find_unlabelled()) == len(images)


@pytest.mark.parametrize("form", WRITERS)
def test_boxes_on_a_turned_series_follow_its_pixels(form, tmp_path):
    drawn = [draw_scan(np.random.default_rng(seed), 90) for seed in range(3)]
    turned = [(0, -1, 0), (1, 0, 0), (0, 0, 4)]
    files = save_series(tmp_path / "images/p", [image for image, _ in drawn], turned)
    pairs = zip(files[:2], drawn, strict=False)
    WRITERS[form](
        tmp_path, {f"images/p/{f.name}": (image.shape, boxes) for f, (image, boxes) in pairs}
    )
    records = read(tmp_path).labelled("train")
    assert_boxes_fit(records, "organ", "cyst")
    assert len(records) == 2 and records[0].pixels.read().shape == (120, 80, 1)


@pytest.mark.parametrize("form", WRITERS)
@pytest.mark.parametrize("layout", ["{}/images/a{}.png", "images/{}/a{}.png"])
def test_folders_give_the_splits(form, layout, tmp_path):
    names = [layout.format(split, i) for split in ("Train", "valid", "test") for i in range(2)]
    images = save_set(tmp_path, names)
    WRITERS[form](tmp_path, images)
    splits = read(tmp_path).splits
    for index, split in enumerate(("train", "val", "test")):
        assert_labels(splits[split], {name: images[name] for name in names[2 * index :][:2]})


@pytest.mark.parametrize(
    ("form", "file", "line"),
    [("voc", "ImageSets/Main/{}.txt", "{}"), ("yolo", "{}.txt", "D:\\set\\images\\{}.png")],
)
def test_lists_give_the_splits(form, file, line, tmp_path):
    WRITERS[form](tmp_path, save_set(tmp_path, [f"images/{stem}.png" for stem in "abcd"]))
    for split, stems in (("train", "ab"), ("trainval", "abc"), ("val", "c"), ("test", "d")):
        write(tmp_path / file.format(split), "\r\n".join(map(line.format, stems)))
    found = {split: [r.name[-5] for r in set_] for split, set_ in read(tmp_path).splits.items()}
    assert found == {"train": ["a", "b"], "val": ["c"], "test": ["d"]}


@pytest.mark.parametrize(
    ("file", "spell"),
    [
        ("annotations/instances_default.json", lambda name: name.removeprefix("images/")),
        ("result.json", lambda name: f"/data/local-files/?d=x/{name}".replace(" ", "%20")),
        ("result.json", lambda name: "../upload/" + "/0a1b2c3d-".join(name.rsplit("/", 1))),
        ("labels.json", lambda name: "C:\\Users\\x\\" + name.replace("/", "\\").lower()),
    ],
)
def test_coco_as_cvat_label_studio_and_windows_write_it(file, spell, tmp_path):
    images = save_set(tmp_path, AWKWARD)
    path = write_coco(tmp_path, images, file, spell)
    assert_labels(read(tmp_path).labelled("train"), images)
    assert_labels(read(path).labelled("train"), images)


def test_roboflows_coco_has_no_class_for_the_project(tmp_path):
    def add_project(document):
        for entry in document["categories"]:
            entry["supercategory"] = "scans"
        document["categories"].append({"id": 0, "name": "scans", "supercategory": "none"})

    for split in ("train", "valid"):
        images = save_set(tmp_path / split, ["a.jpg", "b.jpg"])
        edit_json(write_coco(tmp_path / split, images, "_annotations.coco.json"), add_project)
    assert read(tmp_path).classes == {"train": ["organ", "cyst"], "val": ["organ", "cyst"]}


@pytest.mark.parametrize("form", sorted(WRITERS.keys() - {"masks"}))
def test_a_missing_image_is_never_replaced_by_one_of_the_same_name(form, tmp_path):
    WRITERS[form](tmp_path, save_set(tmp_path, AWKWARD))
    (tmp_path / AWKWARD[1]).unlink()
    with pytest.raises(SeveralFaults, match="no such image") as raised:
        read(tmp_path)
    assert len(raised.value.rest.labelled("train")) == 2


def test_a_name_that_fits_two_images_is_refused(tmp_path):
    save_set(tmp_path, AWKWARD)
    write_coco(tmp_path, {"scan.PNG": ((80, 120), {})})
    with pytest.raises(UserError, match=r"scan\.PNG, which could be .* or "):
        read(tmp_path)


NAMES = st.text("abAB 胎é.", min_size=1, max_size=3).filter(lambda text: text.strip(". "))


@given(st.sets(st.tuples(NAMES, NAMES), min_size=1, max_size=40))
def test_a_foreign_path_finds_its_own_image_or_none(paths):
    names = {f"images/{folder}/{stem}.png".casefold() for folder, stem in paths}
    locator = Locator(Path("/nowhere"), names)
    for name in names:
        assert locator.find("E:\\export\\" + name.upper().replace("/", "\\"), "labels.csv") == name


def test_two_formats_need_the_key_and_predictions_are_no_labels(tmp_path):
    images = save_set(tmp_path, AWKWARD)
    write_coco(tmp_path, images, "out/detections.json")
    assert not read(tmp_path).splits
    hospital.write_voc(tmp_path, images)
    hospital.write_csv(tmp_path, dict([next(iter(images.items()))]))
    for keys in ({}, {"label_format": "yolo"}):
        with pytest.raises(UserError, match=r"voc .* and csv .*data\.label_format"):
            read(tmp_path, **keys)
    assert len(read(tmp_path, label_format="yolo,csv").labelled("train")) == 1
    renamed = (tmp_path / "boxes.csv").rename(tmp_path / "boxes.dat")
    assert len(read(renamed, label_format="csv").labelled("train")) == 1


def test_an_image_with_no_label_file_is_empty_in_yolo_and_unlabelled_in_voc(tmp_path):
    for form, count in (("yolo", 3), ("voc", 2)):
        images = save_set(tmp_path / form, ["images/a.png", "images/b.png", "images/c.png"])
        WRITERS[form](tmp_path / form, dict([*images.items()][:2]))
        assert_labels(read(tmp_path / form).labelled("train"), dict([*images.items()][:count]))


def test_labelmes_shapes_and_its_embedded_image(tmp_path):
    image = save_image(tmp_path / "a.png", np.zeros((80, 120), np.uint8))
    shapes = [
        {"label": "a", "shape_type": "circle", "points": [[20, 30], [23, 34]]},
        {"label": "b", "shape_type": "mask", "points": [[5.4, 6], [14.4, 15]]},
        {"label": "c", "shape_type": "polygon", "points": [[1, 2], [9, 4], [3, 8]], "group_id": 0},
        {"label": "c", "shape_type": "linestrip", "points": [[50, 3], [60, 1]], "group_id": 0},
        {"label": "d", "shape_type": "point", "points": [[7, 7]]},
    ]
    data = base64.b64encode(image.read_bytes()).decode()
    write(tmp_path / "a.json", json.dumps({"shapes": shapes, "imageData": data}))
    image.unlink()
    (record,) = read(tmp_path).labelled("train")
    assert decode(record).labels.boxes.tolist() == [[15, 25, 25, 35], [5, 6, 15, 16], [1, 1, 60, 8]]


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (
            "Title\n\nImage;Label;X Min;Y Min;X Max;Y Max\n;;;;;\na.png;肝;10,5;20;40,5;60\n",
            "utf-8-sig",
        ),
        ("label\tbbox_x\tbbox_y\tw\th\timage_name\r\n肝\t10.5\t20\t30\t40\ta.png", "utf-16"),
        (
            "file, width, height, class, x1, y1, x2, y2\na.png, 120, 80, 肝, 40.5, 60, 10.5, 20",
            "utf-8",
        ),
        ("Name,file,width,height,class_id,x,y,w,h\nZhang,a.png,120,80,肝,10.5,20,30,40", "utf-8"),
        ("file,class,x_center,y_center,w,h\na,肝,25.5,40,30,40\n\n", "utf-8"),
    ],
)
def test_a_csv_as_people_save_it(text, encoding, tmp_path):
    save_set(tmp_path, ["a.png"])
    (tmp_path / "Boxes.CSV").write_bytes(text.encode(encoding))
    (record,) = read(tmp_path).labelled("train")
    assert (record.labels.boxes.tolist(), record.labels.names) == ([[10.5, 20, 40.5, 60]], ("肝",))


HEADER = "file,class,x1,y1,x2,y2\n"


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.csv", "a.png,1,2,30,40,liver", "no row names its columns"),
        ("a.csv", HEADER + "a.png,liver,1,2,x,40", "row 2 has the box"),
        ("a.csv", HEADER + 'a.png,liver,1,2,"1,234",40', "decimal or thousands"),
        ("a.csv", HEADER + "a.png,liver,1,5,2,30,40", "more cells than the header"),
        ("a.csv", HEADER + "a.png,liver,0.1,0.2,0.3,0.4", "must be pixels"),
        ("a.csv", HEADER + "a.png,L\xe4sion,1,2,30,40", "UTF-8"),
        ("a.txt", "0 0.5 0.5 0.1 0.1\n0 40 50 10 10", "line 2 is in pixels"),
        ("a.txt", "0 0.5 0.5 0.1 0.1\n0 0.5 0.5", "line 2 is neither"),
        ("a.xml", "<annotation><size></size><object><name>a</name></object></annotation>", "box"),
        ("a.xml", "<annotation><size>", "no element found"),
        ("a.json", '{"shapes": [{"label": "a", "points": [[1]]}]}', r"shapes\[0\] has the points"),
    ],
)
def test_a_malformed_file_is_named_with_its_cause(name, text, message, tmp_path):
    save_set(tmp_path, ["a.png"])
    (tmp_path / name).write_text(text, "latin-1")
    with pytest.raises(UserError, match=f"{name}.*{message}"):
        read(tmp_path / name)


def test_a_label_file_past_the_limit_is_refused(tmp_path, monkeypatch):
    write_coco(tmp_path, save_set(tmp_path, AWKWARD))
    monkeypatch.setattr(limits, "MAX_LABEL_BYTES", 100)
    with pytest.raises(UserError, match=r"labels\.json.*more than 100 bytes"):
        read(tmp_path)


def test_labels_name_the_frames_of_a_video(tmp_path):
    frames = np.zeros((6, 32, 48), np.uint8)
    frames[4, 8:24, 16:32] = 255
    save_video(tmp_path / "clip.avi", frames)
    table = write(tmp_path / "a.csv", "file,frame,class,x1,y1,x2,y2\nclip.avi,4,0,16,8,32,24")
    for path in (table, write(tmp_path / "clip_000004.txt", "0 0.5 0.5 0.333333 0.5")):
        (record,) = read(path).labelled("train")
        image, (boxes, _) = decode(record)
        assert record.frame == 4 and image[8:24, 16:32].min() > 200
        np.testing.assert_allclose(boxes, [[16, 8, 32, 24]], atol=0.01)
    with pytest.raises(UserError, match=r"no frame of .*clip\.avi"):
        read(write(table, HEADER + "clip.avi,0,16,8,32,24"))


@pytest.mark.parametrize(
    ("scan", "mask"),
    [
        ("imagesTr/p_0000.nii.gz", "labelsTr/p.nii.gz"),
        ("p.nrrd", "p.seg.nrrd"),
        ("p.mhd", "p_gt.mhd"),
        ("p/CT.nrrd", "p/Segmentation.seg.nrrd"),
        ("p/imaging.nii.gz", "p/segmentation.nii.gz"),
        ("p/DICOM", "p/mask.nii.gz"),
        ("images/p", "masks/p.nrrd"),
    ],
)
def test_mask_volumes_meet_their_scans(scan, mask, tmp_path):
    images, masks = draw_stack(np.random.default_rng(0), 90, (1, 2), 3)
    if "." in scan:
        save_volume(tmp_path / scan, images), save_volume(tmp_path / mask, masks)
    else:  # Converters reverse the rows of a series.
        save_series(tmp_path / scan, images)
        save_volume(tmp_path / mask, masks[::-1, ::-1], [(1, 0, 0), (0, -1, 0), (0, 0, -5)])
    domain = read(tmp_path)
    assert_boxes_fit(domain.labelled("train"), "organ", "cyst")
    assert len(domain.find_unlabelled()) == 3


def test_colour_masks_and_masks_that_are_not(tmp_path):
    save_set(tmp_path, ["a.png"])
    mask = np.zeros((80, 120, 3), np.uint8)
    mask[5:9, 10:30], mask[20:30, 1:4] = (255, 0, 0), (0, 0, 200)
    for name in ("a_mask.png", "a_mask_2.png", "a_label.jpg"):
        save_image(tmp_path / name, mask)
    assert read(tmp_path, mask_labels="").classes == {"all": ["#0000c8", "#ff0000"]}
    domain = read(tmp_path, mask_labels="#FF0000:lv")
    assert domain.labelled("train")[0].labels.boxes.tolist() == [[10, 5, 30, 9]]
    assert [record.name for record in domain.find_unlabelled()] == ["a.png"]
    smooth = np.tile(np.arange(120, dtype=np.uint8), (80, 1))
    for wrong, message in (
        (mask[:40], r"\[120, 40, 1\], but its scan"),
        (smooth, "too many values"),
    ):
        save_image(tmp_path / "a_mask.png", wrong)
        with pytest.raises(UserError, match=rf"a_mask\.png.*{message}"):
            read(tmp_path)


@pytest.mark.parametrize(
    ("scan", "mask"),
    [
        ("imagesTr/c{}_0000.png", "labelsTr/c{}.png"),
        ("image_{}.png", "mask_{}.png"),
        ("frames/img_{}.png", "masks/mask_{}.png"),
        ("train_images/{}.png", "train_masks/{}.png"),
        ("original/{}.png", "ground_truth/{}.png"),
        ("{}_json/img.png", "{}_json/label.png"),
        ("JPEGImages/{}.png", "SegmentationClass/{}.png"),
    ],
)
def test_mask_images_meet_their_scans_and_are_never_adapted_on(scan, mask, tmp_path):
    images, masks = draw_stack(np.random.default_rng(0), 90, (1, 2), 2)
    for i in range(2):
        save_image(tmp_path / scan.format(i), images[i])
        for name in (mask, "SegmentationObject/{}.png", "stray_mask_9{}.png"):
            save_image(tmp_path / name.format(i), masks[i].astype(np.uint8))
        save_image(tmp_path / f"AnnotationsVisualization/{i}.png", images[i])
    save_image(tmp_path / "0_manual.png", images[0])  # A scan, whatever its name.
    domain = read(tmp_path)
    assert_boxes_fit(domain.labelled("train"), "organ", "cyst")
    assert {r.name for r in domain.find_unlabelled()} == {*map(scan.format, (0, 1)), "0_manual.png"}


def test_a_yaml_file_chooses_its_own_folder_and_lists(tmp_path):
    for name in "ab":
        images = save_set(tmp_path / name, [f"images/{name}{i}.png" for i in range(3)])
        hospital.write_yolo(tmp_path / name, images)
        write(tmp_path / name / "first.txt", f"images/{name}0.png\nimages/{name}1.png")
        write(tmp_path / name / "second.txt", f"./images/{name}2.png")
    text = "path: ../a\rtrain: first.txt\rval: second.txt\rnames: [no, 01]"
    domain = read(write(tmp_path / "cfg/a.yaml", text))
    assert {split: len(records) for split, records in domain.splits.items()} == {
        "train": 2,
        "val": 1,
    }
    assert (
        domain.labelled("train")[0].class_names == ("no", "01")
        and len(domain.find_unlabelled()) == 3
    )


def test_cvats_subsets_share_frame_names_and_its_boxes_may_be_turned(tmp_path):
    for split in ("Train", "Test"):
        save_set(tmp_path, [f"images/{split}/frame_0.png"])
        images = {"frame_0.png": ((80, 120), {"organ": [10, 20, 40, 10]})}
        file = write_coco(tmp_path, images, f"annotations/instances_{split}.json")
    edit_json(file, lambda d: d["annotations"][0].update(attributes={"rotation": 90}))
    (record,) = read(tmp_path).splits["test"]
    np.testing.assert_allclose(record.labels.boxes, [[25, 5, 35, 45]], atol=1e-4)
    (tmp_path / record.name).unlink()
    save_set(tmp_path, ["images/Test/frame_1.png"])
    with pytest.raises(UserError, match="no such image"):
        read(tmp_path)


def test_a_lone_train_folder_is_split_but_one_file_is_not_by_stray_folders(tmp_path):
    hospital.write_yolo(
        tmp_path / "a", save_set(tmp_path / "a", ["obj_train_data/x.png", "obj_train_data/y.png"])
    )
    file = write_coco(
        tmp_path / "b", save_set(tmp_path / "b", ["train/x.png", "test/y.png", "z.png"])
    )
    assert [*read(tmp_path / "a").splits] == [*read(file).splits] == ["all"]
