import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from building import pipeline_for, same
from tomo_jax.data.augmentation import Augmentation
from tomo_jax.data.records import Labels
from tomo_jax.data.sizing import Sizing

STILL = {f"augment.{name}": 0.0 for name in ("scale", "shift", "gamma", "noise")}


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
        batches(scans, changes | tone, stop=1)
        for tone in ({"augment.erase": 1.0}, {"augment.gamma": 0.0, "augment.noise": 0.0})
    )
    assert same(taught.unlabelled_weak, plain.unlabelled)
    assert not same(taught.unlabelled_weak, taught.unlabelled)
    assert batches(scans, stop=1)[0].unlabelled_weak is None


def test_the_papers_sizes():
    assert Sizing.for_images(600, 1000, [[(768, 1024)]]).canvas == (608, 800)
    both = Sizing.for_images(600, 1000, [[(872, 1280)], [(768, 1024), (768, 1024), (900, 100)]])
    assert both.canvas == (608, 896) and both.scaled_size(900, 100) == (608, 68)
