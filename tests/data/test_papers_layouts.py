"""The readers of the papers' data sets, on miniatures with each known quirk."""

import json
import shutil

import numpy as np
import pytest

from building import same, tiny_config, training_input
from layouts import (
    LAYOUTS,
    assert_boxes_fit,
    draw_released_slice,
    edit_nifti,
    save_released_slice,
    save_tfrecord,
    write_cardiac_uda,
    write_fcs,
    write_mmwhs,
    write_pnp_release,
)
from scans import edit_json, write_domain
from tomo_jax.data.pixels.finding import find_images
from tomo_jax.errors import UserError
from tomo_jax.training.assembly import build_task

each_layout = pytest.mark.parametrize("layout", LAYOUTS)


def task_at(config, root, **keys):
    changes = {f"data.{key}": value for key, value in keys.items()}
    return build_task(tiny_config(config, {"data.root": root} | changes))


def all_records(domain):
    return [record for records in domain.splits.values() for record in records]


@each_layout
def test_boxes_lie_on_their_structures_and_no_file_is_in_two_splits(layout, tmp_path):
    config, write, _, classes = LAYOUTS[layout]
    task = task_at(config, write(tmp_path))
    for domain in (task.source, task.target):
        assert list(domain.splits) == ["train", "val", "test"]
        assert_boxes_fit(all_records(domain), *classes)
        places = [{r.pixels.place for r in records} for records in domain.splits.values()]
        assert len(set.union(*places)) == sum(map(len, places))
    assert not task.synthetic and all(record.labels is None for record in task.unlabelled)
    if config not in ("heart", "head"):
        assert task.without_held_out_target().unlabelled == task.unlabelled


@each_layout
def test_deleting_the_targets_labels_changes_no_batch(layout, tmp_path):
    name, write, labels, _ = LAYOUTS[layout]
    config = tiny_config(name, {"data.root": write(tmp_path)})
    before, files = training_input(config), list(tmp_path.glob(labels))
    for file in files:
        file.unlink()
    for index, file in enumerate(sorted(tmp_path.glob("**/mr_train_tfs/*"))):
        # A record holds its own labels, so they are blanked instead.
        rng = np.random.default_rng(140)
        image, mask = [draw_released_slice(rng, 140) for _ in range(index + 1)][-1]
        save_released_slice(file, image, 0 * mask)
    assert files and same(training_input(config), before)
    assert "test" not in build_task(config).target.splits


@pytest.mark.parametrize(
    ("config", "layout", "access"),
    [
        ("heart", "Heart/{c1,c2}", "xmed-lab/ToMo-UDA"),
        ("fcs", "Hospital_{1,2,3}", "on request"),
        ("cardiac_uda", "Site_{G_100", "kaggle.com"),
        ("mmwhs", "_train_10NN_", "Register at"),
    ],
)
def test_a_wrong_root_shows_the_layout_and_where_to_ask(config, layout, access, tmp_path):
    roots = [{"data.root": tmp_path}, {"data.root": tmp_path / "nowhere"}]
    for root in roots + ([{}] if config != "heart" else []):
        with pytest.raises(UserError, match=r"data\.root") as fault:
            build_task(tiny_config(config, root))
        assert layout in str(fault.value) and access in str(fault.value)


def test_two_copies_under_one_root_are_not_guessed_between(tmp_path):
    write_fcs(tmp_path / "old"), write_fcs(tmp_path / "new")
    with pytest.raises(UserError, match="several copies"):
        task_at("fcs", tmp_path)


def test_fcs_has_both_views_and_three_hospitals(tmp_path):
    task = task_at("fcs", write_fcs(tmp_path), view="three_vessel_tracheal", target="H3")
    assert task.classes == ("DAO", "SP", "PTDA", "trachea", "SVC", "aortic arch")
    assert [len(records) for records in task.target.splits.values()] == [7, 1, 2]
    assert "Hospital_3/three_vessel" in str(task.unlabelled[0].pixels)
    with pytest.raises(UserError, match="h1 or h2 or h3"):
        task_at("fcs", tmp_path, target="c2")


def test_fcs_counts_what_it_passes_over(tmp_path, caplog):
    def change(document):
        records = document["annotations"]
        records["0.png"]["bodyPart"] = "三血管气管切面"
        records["gone.png"] = records["also gone.png"] = records["1.png"]
        records["2.png"]["annotations"].append({"name": "心尖", "vertex": [[1, 1], [9, 9]]})

    file = write_fcs(tmp_path) / "Hospital_1/annotations/four_chamber_heart_annotations.json"
    edit_json(file, change)
    file.write_text(json.dumps(json.loads(file.read_text()), ensure_ascii=False), "utf-8-sig")
    records = all_records(task_at("fcs", tmp_path).source)
    assert len(records) == 9
    assert_boxes_fit(records, "SP", "DAO")
    for report in ("1 records of another view", "2 records with no image", "structure (心尖)"):
        assert report in caplog.text


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda record: record.pop("bodyPart"), "no 'bodyPart'"),
        (lambda record: record["annotations"][0].update(vertex=[1, 2, 3, 4]), "the vertex"),
        (lambda record: record.update(annotations=None), "NoneType"),
    ],
)
def test_a_malformed_fcs_record_is_named(tmp_path, change, message):
    file = write_fcs(tmp_path) / "Hospital_1/annotations/four_chamber_heart_annotations.json"
    edit_json(file, lambda document: change(document["annotations"]["3.png"]))
    with pytest.raises(UserError, match=rf"annotations\.json.*3\.png.*{message}"):
        task_at("fcs", tmp_path)


@pytest.fixture
def videos(tmp_path):
    return write_cardiac_uda(tmp_path) / "cardiacUDC_dataset"


def test_cardiac_uda_learns_labelled_frames_and_adapts_on_all(videos):
    task = task_at("cardiac_uda", videos, source="site_g", target="site_r", max_frames=3)
    source = all_records(task.source)
    assert {record.frame for record in source} == {1, 4}
    assert len({record.patient for record in source}) == 6  # Stems repeat between folders.
    folders = [record.name.partition("/")[0] for record in task.unlabelled]
    assert len(folders) == 3 * (4 + 2) and folders.count("Site_R_73") == 3 * 2
    assert {record.frame for record in task.unlabelled} == {1, 3, 5}
    assert not any("label_all_frame" in record.name for record in source + task.unlabelled)


def test_cardiac_udas_faulty_masks(videos, caplog):
    def add_marks(mask):
        mask[100:110, 72:78, :2] = 1  # 60 pixels, on a blank frame and on a labelled one.
        mask[:20, 75:, 4], mask[:20, 75:, 5] = 5, 6

    edit_nifti(videos / "Site_R_126/patient-0-4_label.nii.gz", add_marks)
    edit_nifti(videos / "Site_R_52/patient-0-4_label.nii.gz", lambda mask: mask.fill(0))
    records = all_records(task_at("cardiac_uda", videos).source)
    assert len(records) == 2 * 5
    assert_boxes_fit(records, "LV", "RV")
    assert "5 (as in " in caplog.text and "6 (as in " in caplog.text
    assert "1 masks show no structure at all" in caplog.text and "Site_R_52" in caplog.text


def test_a_truncated_mask_is_named(videos):
    file = videos / "Site_R_126/patient-2-4_label.nii.gz"
    file.write_bytes(file.read_bytes()[:-60])
    with pytest.raises(UserError, match=r"(?s)patient-2-4_label\.nii\.gz.*move it away"):
        task_at("cardiac_uda", videos)


def test_copies_of_a_video_share_a_split(videos):
    for file in sorted(videos.glob("Site_R_126/*")):
        for folder in ("Site_R_52", "Site_R_73"):
            shutil.copy(file, videos / folder / f"copy-{file.name}")
    task = task_at("cardiac_uda", videos, source="site_g", target="site_r")
    train, *held_out = ({r.pixels.fingerprint() for r in s} for s in task.target.splits.values())
    adapted_on = {record.pixels.fingerprint() for record in task.unlabelled}
    assert train <= adapted_on and all(adapted_on.isdisjoint(split) for split in held_out)


def test_cardiac_uda_as_converted_to_coco(tmp_path):
    for site, background in (("R", 90), ("G", 140)):
        flat = write_domain(tmp_path / site, background, {"organ": 1, "cyst": 2})
        for split in ("train", "val", "test"):
            folder = tmp_path / f"CardiacUDA/Site_{site}/{split}"
            folder.mkdir(parents=True)
            (flat / f"{split}.json").rename(folder / "annotations.json")
            for image in flat.glob(f"src/*{split}*"):
                image.rename(folder / image.name)
    task = task_at("cardiac_uda", tmp_path)
    assert_boxes_fit(task.target.splits["test"], "organ", "cyst")
    assert len(task.unlabelled) == 12


def test_only_the_releases_own_volumes_are_read_its_way(tmp_path):
    released = task_at("mmwhs", write_pnp_release(tmp_path / "release"))
    assert released.reading == task_at("mmwhs", write_mmwhs(tmp_path / "raw")).reading


def test_raw_mmwhs_is_cut_upright_with_pnps_test_cases(tmp_path, caplog):
    task = task_at("mmwhs", write_mmwhs(tmp_path))
    assert task.classes == ("LV-MYO", "LA-blood", "LV-blood", "AA") and "850" not in caplog.text
    assert [task.members()[role]["test"] for role in ("source", "target")] == [["1003"], ["1007"]]
    for record in all_records(task.source):
        myocardium, atrium = record.labels.boxes
        assert record.pixels.read().shape == (80, 120, 1) and myocardium[2] < atrium[0]


def test_cropping_mmwhs_by_its_labels_is_stated(tmp_path):
    task = task_at("mmwhs", write_mmwhs(tmp_path), crop_to_heart=True, stray_pixels=0)
    records = all_records(task.source)
    assert_boxes_fit(records, "LV-MYO", "LA-blood")
    assert any(record.pixels.read().shape[1] < 120 for record in records)
    assert "target labels shaped" in " ".join(task.notes)
    assert "labels shaped" not in " ".join(task_at("mmwhs", tmp_path).notes)


def test_the_releases_records_and_test_volumes_lie_alike(tmp_path):
    task = task_at("mmwhs", write_pnp_release(tmp_path))
    for record in all_records(task.target):
        assert (record.labels.boxes < 120).all()
        assert record.pixels.read()[-1, -1] == round((140 / 60 - 1.5 + 1.8) / 6.2 * 255)
    assert "with its labels" in " ".join(task.notes)
    # The model keeps the task's reading, and so predicts on the slices that were scored.
    found = find_images(next(tmp_path.glob("**/image_mr_1007.nii.gz")), task.reading)
    assert same(*([r.pixels.read() for r in set_] for set_ in (found, task.target.splits["test"])))


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda file: file.write_bytes(file.read_bytes()[:5000]), "cut short"),
        (lambda file: file.write_bytes(b""), "tf.Example"),
        (lambda file: save_tfrecord(file, {"data_vol": b"x"}), "no bytes under 'label_vol'"),
        (lambda file: save_tfrecord(file, {"label_vol": b"1234"}), "has 4 bytes"),
    ],
)
def test_a_bad_tfrecord_is_named(tmp_path, damage, message):
    damage(next(write_pnp_release(tmp_path).glob("**/ct_val_tfs/val_1.tfrecords")))
    with pytest.raises(UserError, match=rf"val_1\.tfrecords.*{message}"):
        task_at("mmwhs", tmp_path)
