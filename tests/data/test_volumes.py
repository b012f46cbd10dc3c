"""NIfTI volumes and their masks, as users bring them."""

import collections
import itertools
import tempfile
import tracemalloc

import nibabel
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from building import same, tiny_config, training_input
from layouts import assert_boxes_fit, edit_nifti, save_coronal, save_nifti, write_volumes
from tomo_jax.data import limits
from tomo_jax.data.datasets.folders import read_domain
from tomo_jax.data.datasets.splits import split_patients
from tomo_jax.data.labels.masks import MaskReader
from tomo_jax.data.loading import survey
from tomo_jax.data.pixels import volumes
from tomo_jax.data.pixels.finding import find_images
from tomo_jax.data.pixels.planes import Plane
from tomo_jax.data.reading import Reading
from tomo_jax.errors import UserError
from tomo_jax.training.assembly import build_task

NOISE = np.random.default_rng(0).integers(256, size=(5, 6, 7), dtype=np.uint8)


def reading(**keys):
    return Reading.of("custom", {f"data.{key}": value for key, value in keys.items()})


def slices_of(path, **keys):
    return np.stack([record.pixels.read()[..., 0] for record in find_images(path, reading(**keys))])


@pytest.fixture
def pair(tmp_path):
    return {
        "data.source": write_volumes(tmp_path / "a", 90),
        "data.target": write_volumes(tmp_path / "b", 140),
    }


def test_masks_become_boxes_under_their_values_or_names(pair):
    task = build_task(tiny_config("custom", pair))
    assert task.classes == ("200", "500")
    assert_boxes_fit(task.target.splits["test"], "200", "500")
    named = build_task(tiny_config("custom", pair | {"data.mask_labels": " 500: lv,200:wall"}))
    assert named.classes == ("lv", "wall")
    assert_boxes_fit(named.source.splits["val"], "wall", "lv")


def test_only_the_train_folder_is_adapted_on_whatever_the_masks(pair):
    config = tiny_config("custom", pair)
    before = training_input(config)
    assert len(build_task(config).unlabelled) == 3 * 3
    for file in pair["data.target"].glob("*/*label*"):
        file.unlink()
    assert same(training_input(config), before)


def test_other_numbers_for_the_same_classes_are_matched_by_name(pair):
    for file in pair["data.target"].glob("*/*label*"):
        edit_nifti(file, lambda mask: np.floor_divide(mask, 100, out=mask))
    with pytest.raises(UserError, match="unknown class '2', '5'"):
        build_task(tiny_config("custom", pair))
    task = build_task(tiny_config("custom", pair | {"data.mask_labels": "200:a,500:b,2:a,5:b"}))
    assert_boxes_fit(task.source.splits["test"] + task.target.splits["test"], "a", "b")


def test_volumes_with_no_splits_are_split_by_patient(tmp_path):
    folder = write_volumes(tmp_path, 90, {"": 10})
    members = build_task(tiny_config("custom", {"data.source": folder})).members()["source"]
    assert [len(patients) for patients in members.values()] == [7, 1, 2]
    assert len(read_domain(folder, reading()).labelled("test")) == 30  # `evaluate` scores it all.


@given(st.sets(st.text(), min_size=3, max_size=60), st.randoms())
def test_a_split_is_stable_and_never_empty(patients, random):
    shuffled = random.sample(sorted(patients), len(patients))
    split_of = split_patients(shuffled)
    assert split_of == split_patients(sorted(patients))
    assert set(split_of.values()) == {"train", "val", "test"}
    fewer = split_patients(shuffled[1:])
    assert sum(fewer[id_] != split_of[id_] for id_ in fewer) <= 3


def test_a_split_is_the_same_in_every_release():
    assert (
        "".join(split[:2] for _, split in sorted(split_patients("abcdefghij").items()))
        == "trtrtrtetrvatrtrtrte"
    )


@pytest.mark.parametrize("order", list(itertools.permutations(range(3))))
def test_slices_are_upright_however_the_volume_is_stored(order, tmp_path):
    for signs in itertools.product((1, -1), repeat=3):
        path = save_coronal(tmp_path / "a.nii", NOISE, order, signs)
        np.testing.assert_array_equal(slices_of(path, slice_axis="coronal"), NOISE[:: signs[0]])


def test_an_oblique_scan_keeps_its_slice_axis_and_its_pose(tmp_path):
    codes = set()
    for angle in np.radians([40, 50]):
        affine, (cos, sin) = np.eye(4), (np.cos(angle), np.sin(angle))
        affine[:3, :3] = np.array([[-cos, -sin, 0], [0, 0, 1], [9 * sin, -9 * cos, 0]]).T
        codes.add(nibabel.aff2axcodes(affine))
        upright = slices_of(save_nifti(tmp_path / "a.nii", NOISE.T, affine))
        np.testing.assert_array_equal(upright, NOISE[:, ::-1])
    assert codes == {("L", "S", "P"), ("P", "S", "R")}


@given(
    st.booleans(),
    st.tuples(st.booleans(), st.booleans()),
    st.sampled_from([(1, 1), (2, 1), (1, 3)]),
)
def test_a_box_follows_its_pixels_into_the_view_and_back(swapped, flips, stretch):
    stored, box = np.zeros((20, 30), np.uint8), np.float32([[3, 11, 9, 18]])
    stored[11:18, 3:9] = 255
    plane = Plane(stored.shape, swapped, flips, stretch)
    lit = np.argwhere(plane.view(stored) > 127)[:, ::-1]
    np.testing.assert_allclose(plane.boxes_in_view(box), [[*lit.min(0), *lit.max(0) + 1]])
    np.testing.assert_allclose(plane.boxes_as_stored(plane.boxes_in_view(box)), box)


def test_pixels_are_made_square_unless_the_header_is_not_trusted(tmp_path):
    path = save_nifti(tmp_path / "a.nii", NOISE.T, np.diag([-2.0, -1, 5, 1]))
    assert slices_of(path).shape == (5, 6, 14)
    np.testing.assert_array_equal(slices_of(path, orient=False), NOISE)


@pytest.mark.parametrize("values", [lambda x: (x * 16.0).astype(">i2"), lambda x: x / 255 - 3])
def test_any_range_of_values_keeps_its_contrast(values, tmp_path):
    ramp = np.tile(np.arange(256), (2, 50, 1))
    stored = values(ramp)
    stored[0, 0, 100] = np.nan if stored.dtype.kind == "f" else 30_000
    grey = slices_of(save_nifti(tmp_path / "a.nii", stored.T), orient=False)
    np.testing.assert_allclose(grey[1], ramp[1], atol=2)


def test_a_mask_gives_one_box_a_class_for_outlines_and_pieces():
    mask = np.zeros((40, 60), np.uint8)
    mask[5:20, 30:50] = 1
    mask[6:19, 31:49] = 0
    mask[25:30, 2:6] = mask[33:38, 10:15] = 2
    boxes, names = MaskReader({}, stray_pixels=0)(mask, "file")
    assert names == ("1", "2") and boxes.tolist() == [[30, 5, 50, 20], [2, 25, 15, 38]]
    with pytest.raises(UserError, match="file is not a mask of classes"):
        MaskReader({}, stray_pixels=0)(mask * 0.3, "file")


@pytest.mark.parametrize("text", ["lv", "lv:500", "0:air", "1:a,1:b", "1=a", "1.5:a"])
def test_bad_mask_labels_are_refused(text):
    with pytest.raises(UserError, match=r"data\.mask_labels"):
        MaskReader.of(reading(mask_labels=text))


def test_a_blank_mask_is_empty_or_unlabelled_and_scattered_labels_need_the_key(tmp_path):
    def frames_with_boxes(labelled, **keys):
        mask = np.zeros((9, 9, 10), np.uint8)
        mask[2:6, 2:6, labelled] = 1
        save_nifti(tmp_path / "a_image.nii", mask * 9), save_nifti(tmp_path / "a_label.nii", mask)
        records = read_domain(tmp_path, reading(**keys)).labelled("train")
        return [len(record.class_names) for record in records]

    assert frames_with_boxes([2, 3, 4]) == [0, 0, 1, 1, 1, 0, 0, 0, 0, 0]
    assert frames_with_boxes([2, 3, 4], blank_masks="unlabelled") == [1, 1, 1]
    assert len(frames_with_boxes([0, 7], blank_masks="empty")) == 10
    for few in ([0, 7], [4]):
        with pytest.raises(UserError, match=r"a_label\.nii.*data\.blank_masks"):
            frames_with_boxes(few)


@pytest.mark.parametrize(
    ("array", "affine", "message"),
    [
        (np.ones((120, 80, 4), "u1"), None, r"\[120, 80, 4\], but its scan is \[120, 80, 3\]"),
        (np.ones((120, 80, 3), "u1"), np.diag([1.0, -1, 5, 1]), "different orientations"),
        (np.ones((120, 80, 3, 2), "u1"), None, r"\[120, 80, 3, 2\], but its scan"),
    ],
)
def test_a_mask_that_does_not_fit_its_scan_is_named(array, affine, message, tmp_path):
    save_nifti(write_volumes(tmp_path, 90) / "train/Planted_Name2_label.nii.gz", array, affine)
    with pytest.raises(UserError, match=rf"Name2_label.*{message}"):
        read_domain(tmp_path, reading())


@pytest.mark.parametrize("suffix", [".nii", ".nii.gz"])
@pytest.mark.parametrize("share", [0, 0.01, 0.9])
def test_a_truncated_volume_is_named_once(suffix, share, tmp_path):
    path = save_nifti(tmp_path / f"cut{suffix}", np.random.default_rng(0).random((20, 20, 20)))
    path.write_bytes(path.read_bytes()[: int(share * path.stat().st_size)])
    with pytest.raises(UserError, match=f"^Cannot read {path} as NIfTI[^\n]*$"):
        survey(find_images(tmp_path, reading()), workers=2)


def test_a_volume_past_the_limit_is_refused_from_its_header(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "MAX_VOXELS", 100)
    with pytest.raises(UserError, match="more than 100 voxels"):
        find_images(save_nifti(tmp_path / "a.nii", NOISE), reading())


def test_masks_are_never_taken_for_scans(tmp_path, caplog):
    scans = ["A_Image.nii.gz", "GT_2_image.nii", "b.nii", "imagesTr/c_0000.nii", "segment 胎儿.nii"]
    masks = ["A_Label.nii.gz", "b-seg.nii", "b_gt.nii", "labelsTr/c.nii", "gth_ct_1.nii"]
    masks += ["p/label.nii", "mask.nii", "b.seg.nii", "b_seg_1.nii", "b_manual.nii", "gt/b.nii"]
    for name in scans + masks:
        save_nifti(tmp_path / name, NOISE)
    assert [record.name for record in find_images(tmp_path, reading(max_frames=1))] == scans
    assert "Passed over 2 files" in caplog.text and "b_seg_1.nii" in caplog.text


def test_a_mask_of_another_name_is_refused_by_its_values(tmp_path):
    path = save_nifti(tmp_path / "b_expert2.nii", NOISE // 64)
    with pytest.raises(UserError, match=r"b_expert2\.nii.*seems to be a mask"):
        slices_of(tmp_path)
    assert slices_of(path.rename(tmp_path / "b_image.nii")).max() == 3


def test_a_folder_for_each_patient(tmp_path):
    for file in write_volumes(tmp_path, 90, {"": 3}).glob("*.gz"):
        patient, _, kind = file.name.rpartition("_")
        (tmp_path / patient).mkdir(exist_ok=True)
        file.rename(tmp_path / patient / kind)
    records = read_domain(tmp_path, reading()).labelled("train")
    assert_boxes_fit(records, "200", "500")
    assert len({record.patient for record in records}) == 3


def test_each_volume_is_decoded_once_and_none_stays_in_memory_or_on_disk(tmp_path, monkeypatch):
    rng, decoded, decode = np.random.default_rng(0), collections.Counter(), volumes.Volume.decode
    monkeypatch.setattr(
        volumes.Volume, "decode", lambda v, i: decoded.update([v.path]) or decode(v, i)
    )
    (tmp_path / "temporary").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "temporary"))
    for index in range(40):
        save_nifti(tmp_path / f"{index}.nii", rng.integers(256, size=(256, 256, 8), dtype="u1"))
    records = find_images(tmp_path, reading())
    tracemalloc.start()
    survey(records, workers=2), survey(records[::-1], workers=2)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert set(decoded.values()) == {1} and peak < 40 * 256 * 256 * 8 / 3
    assert not any((tmp_path / "temporary").iterdir())
