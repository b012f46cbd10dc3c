import dataclasses

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from building import pipeline_for, same
from tomo_jax.data.augmentation import Augmentation
from tomo_jax.data.hiding import hide_one
from tomo_jax.data.pipeline import Guess
from tomo_jax.data.records import Labels
from tomo_jax.data.sizing import Sizing

PLAIN = {f"augment.{name}": 0.0 for name in ("gamma", "noise", "remap", "refilter", "shade")}
STILL = PLAIN | {f"augment.{name}": 0.0 for name in ("scale", "shift", "stretch", "turn")}


def batches(scans, changes=None, start=0, stop=8, workers=0):
    return list(pipeline_for(scans, changes).batches(start, stop, workers))


def test_a_batch_depends_on_the_seed_and_the_step_alone(scans):
    whole = batches(scans)
    assert same(whole, batches(scans, {"data.cache_mb": 0}, workers=2))
    assert same(whole[5:], batches(scans, start=5))
    assert same(whole[:3], batches(scans, stop=3))
    assert not same(whole, batches(scans, {"seed": 1}))


def test_an_epoch_shows_every_image_once_in_a_new_order(scans):
    boxes = np.concatenate([batch.boxes for batch in batches(scans, STILL, stop=12)]).tolist()
    first, second = boxes[:12], boxes[12:]
    assert sorted(first) == sorted(second) and first != second
    assert len({str(image) for image in first}) == 12


def test_every_method_sees_the_same_source_geometry(scans):
    plain, adapted = batches(scans, {"method": "source_only"}), batches(scans)
    assert same([batch.boxes for batch in plain], [batch.boxes for batch in adapted])
    assert plain[0].unlabelled is None and adapted[0].unlabelled.shape == (2, 64, 96, 3)


@pytest.mark.parametrize(
    ("changes", "source_level", "target_level"),
    [
        ({"ne.enabled": False}, 90, 140),
        ({}, 140, 140),
        ({"ne.direction": "target_to_source"}, 90, 90),
        ({"method": "oracle", "tkt.enabled": True}, 140, 140),
    ],
)
def test_who_takes_whose_grey_levels(scans, changes, source_level, target_level):
    batch = batches(scans, STILL | {"ne.probability": 1.0} | changes)[0]
    assert np.median(batch.images) == pytest.approx(source_level, abs=4)
    assert np.median(batch.unlabelled) == pytest.approx(target_level, abs=4)


@given(st.integers(0, 2**32 - 1), st.integers(60, 500), st.integers(60, 500))
def test_an_off_centre_box_follows_its_pixels(seed, height, width):
    left, top, right, bottom = width // 2, height // 6, width * 7 // 8, height // 2
    image = np.zeros((height, width, 1), np.uint8)
    image[top:bottom, left:right] = 255
    sizing = Sizing.for_images(160, 224, [[(height, width)]])
    scaled, factors = sizing.scale(image)
    labels = Labels(np.float32([[left, top, right, bottom]]) * factors, ("a",))
    augment = Augmentation(scale=0.3, shift=0.15, gamma=0, noise=0, erase=0, flip=True)
    image, labels = augment(scaled, labels, sizing.canvas, np.random.default_rng(seed))

    mass = image[..., 0] / 255
    y, x = np.mgrid[: mass.shape[0], : mass.shape[1]] + 0.5
    centre = [np.average(axis, weights=mass) for axis in (x, y)]
    (box,) = labels.boxes
    np.testing.assert_allclose((box[:2] + box[2:]) / 2, centre, atol=0.15)
    assert np.prod(box[2:] - box[:2]) == pytest.approx(mass.sum(), rel=0.03)


@pytest.mark.parametrize("flip", [False, True])
def test_images_are_mirrored_only_where_that_is_anatomy(scans, flip):
    boxes = np.concatenate([batch.boxes for batch in batches(scans, STILL | {"data.flip": flip})])
    assert (boxes[:, 0, 0] > boxes[:, 1, 0]).any() == flip


def test_a_teachers_view_is_the_students_without_its_changes_of_tone(scans):
    changes = {"method": "mean_teacher", "data.flip": True}
    (taught,), (plain,) = (
        batches(scans, changes | tone, stop=1) for tone in ({"augment.erase": 1.0}, PLAIN)
    )
    assert same(taught.unlabelled_weak, plain.unlabelled)
    assert not same(taught.unlabelled_weak, taught.unlabelled)
    assert batches(scans, stop=1)[0].unlabelled_weak is None


@given(st.integers(0, 2**32 - 1))
def test_a_turned_and_stretched_box_stays_tight_on_an_ellipse(seed):
    y, x = np.mgrid[:160, :160] + 0.5
    image = 255 * (np.hypot((x - 90) / 30, (y - 70) / 12) < 1).astype(np.uint8)[..., None]
    augment = Augmentation(scale=0.2, flip=True, stretch=0.3, turn=45)
    labels = Labels(np.float32([[60, 58, 120, 82]]), ("a",))
    image, labels = augment(image, labels, (160, 160), np.random.default_rng(seed))
    rows, columns = np.nonzero(image[..., 0] > 127)
    tight = columns.min(), rows.min(), columns.max() + 1, rows.max() + 1
    np.testing.assert_allclose(labels.boxes[0], tight, atol=1.3)


@given(st.integers(0, 2**32 - 1), st.sampled_from([1, 3]), st.sampled_from([0, 1, 255]))
def test_a_change_of_contrast_keeps_the_black_around_a_scan(seed, channels, spread):
    rng, image = np.random.default_rng(seed), np.zeros((40, 48, channels), np.uint8)
    image[10:30, 10:30] = 255 - rng.integers(spread + 1, size=(20, 20, channels))
    labels = Labels(np.float32([[10, 10, 30, 30]]), ("a",))
    augment = Augmentation(remap=1, refilter=1, shade=0.3)
    changed, moved = augment(image, labels, (40, 48), rng)
    assert same(moved, labels) and not changed[:9].any() and (changed != image).any()
    assert not augment(0 * image, labels, (40, 48), rng)[0].any()


def test_pseudo_labels_follow_their_image_and_exactly_those_shown_are_asked_for(scans):
    changes = PLAIN | {"method": "tomo_plus", "data.flip": True, "self_training.hide": 0.0}
    pipeline = pipeline_for(scans, changes)
    (idle,) = pipeline.batches(0, 1, 0)
    assert not any(part.any() for part in (idle.unlabelled, *idle.guessed))

    def around_the_organ(index):
        rows, columns = np.nonzero(pipeline.unlabelled[index].image[..., 0] > 200)
        box = columns.min(), rows.min(), columns.max() + 1, rows.max() + 1
        return Guess([box], [1], [False, True])

    indices = pipeline.unlabelled_indices(3, 7)
    taught = dataclasses.replace(pipeline, guesses={i: around_the_organ(i) for i in indices})
    assert len(indices) == 8
    for batch in taught.batches(3, 7, 0):
        for image, boxes, labels, valid, complete in zip(
            batch.unlabelled, *batch.guessed, strict=True
        ):
            x, y = boxes[0].reshape(2, 2).mean(0).astype(int)
            assert image[y, x, 0] > 200 and labels[0] == 1
            assert (valid.tolist(), complete.tolist()) == ([True, False], [False, True])


def test_the_papers_sizes():
    assert Sizing.for_images(600, 1000, [[(768, 1024)]]).canvas == (608, 800)
    both = Sizing.for_images(600, 1000, [[(872, 1280)], [(768, 1024), (768, 1024), (900, 100)]])
    assert both.canvas == (608, 896) and both.scaled_size(900, 100) == (608, 68)


@given(st.integers(0, 2**32 - 1))
def test_a_hidden_structure_leaves_the_image_and_its_labels(seed):
    image = np.full((80, 120, 1), 100, np.uint8)
    image[30:50, 20:40], image[36:44, 26:34], image[30:40, 90:100] = 200, 250, 0
    boxes = np.float32([[20, 30, 40, 50], [26, 36, 34, 44], [90, 30, 100, 40]])
    names = "wall", "cavity", "cyst"
    covered, left, spoilt = hide_one(image, Labels(boxes, names), np.random.default_rng(seed))
    (hidden,) = {*names} - {*left.names} - spoilt
    x0, y0, x1, y1 = boxes[names.index(hidden)].astype(int)
    level = image[y0, x0, 0].item()
    assert np.abs(covered[y0:y1, x0:x1].astype(int) - level).mean() > 40
    assert ("cavity" in left.names) == (hidden == "cyst") and ("cyst" in left.names) != (
        hidden == "cyst"
    )
