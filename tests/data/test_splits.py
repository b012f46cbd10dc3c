"""Splits for users' data that has none."""

import numpy as np
import pytest

from hospital import save_dicom, save_image, save_video, write
from tomo_jax.data import phantom
from tomo_jax.data.datasets.catalogue import load_task
from tomo_jax.data.reading import Reading
from tomo_jax.errors import UserError


def task_of(folder, names, **keys):
    rows = "".join(f"{name},a,1,2,20,30\n" for name in names)
    write(folder / "boxes.csv", "file,frame,class,x1,y1,x2,y2\n" + rows)
    return load_task("custom", None, str(folder), None, "", Reading.of().changed(keys))


def owners(task):
    """By split, the letters that the files' names start with."""
    return [sorted({record.name[0] for record in set_}) for set_ in task.source.splits.values()]


@pytest.fixture(scope="module")
def stills(tmp_path_factory):
    """Ten scenes from one scanner, and of each a noisy and a shifted copy."""
    folder, rng = tmp_path_factory.mktemp("stills"), np.random.default_rng(0)
    for seed, letter in enumerate("abcdefghij"):
        image = phantom.PhantomImage("heart", "c1", seed).read()[..., 0]
        noisy = (image + rng.normal(0, 8, image.shape)).clip(0, 255).astype(np.uint8)
        for number, copy in enumerate((image, noisy, np.roll(image, 1, axis=1))):
            save_image(folder / f"{letter}_{number}.jpg", copy)
    return folder, [f"{path.name}," for path in sorted(folder.iterdir())]


def test_near_duplicates_share_a_split_and_the_scores_are_marked(stills):
    task = task_of(*stills)
    assert [*map(len, owners(task))] == [7, 1, 2] and "split by image" in task.notes[0]
    for rule in ("patient", "none"):
        assert list(task_of(*stills, split=rule).source.splits) == ["all"]


def test_a_pattern_reads_the_patient(stills):
    task = task_of(*stills, patient_pattern=r"^(\w)_")
    assert [*task.members()["source"].values()] == owners(task) and "by patient" in task.notes[0]
    for pattern, message in (("^([a-i])_", r"no patient in j_0\.jpg"), ("nothing", "no labelled")):
        with pytest.raises(UserError, match=rf"data\.patient_pattern.*{message}"):
            task_of(*stills, patient_pattern=pattern)


def test_dicom_names_its_patients(tmp_path):
    rng, names = np.random.default_rng(0), [f"{p}{i}" for p in "abcde" for i in range(3)]
    for name in names:
        save_dicom(tmp_path / name, rng.integers(256, size=(40, 40), dtype="u1"), PatientID=name[0])
    assert [*map(len, owners(task_of(tmp_path, [f"{name}," for name in names])))] == [3, 1, 1]


def test_a_video_stays_in_one_split_and_does_not_outweigh_the_others(tmp_path):
    for letter in "abc":
        save_video(tmp_path / f"{letter}.avi", np.zeros((50, 32, 32), np.uint8))
    task = task_of(tmp_path, [f"{letter}.avi,{i}" for letter in "abc" for i in range(50)])
    assert [*map(len, owners(task))] == [1, 1, 1]
    assert [*map(len, task.source.splits.values())] == [32, 50, 50]


def test_numbered_patients_keep_their_files_together(tmp_path):
    names = [f"patient{number}_{view}.avi" for number in range(5) for view in ("2CH", "4CH")]
    for name in names:
        save_video(tmp_path / name, np.zeros((2, 32, 32), np.uint8))
    members = task_of(tmp_path, [f"{name},0" for name in names]).members()["source"]
    assert sorted(sum(members.values(), [])) == [f"patient{number}" for number in range(5)]  # noqa: RUF017
