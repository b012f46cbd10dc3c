import cv2
import numpy as np
import skimage.exposure
from hypothesis import given
from hypothesis import strategies as st

from tomo_jax.data.histogram import histogram, luminance, match_histogram, matching_table

BLACK = 8
seeds = st.integers(0, 2**32 - 1)


def tissue(seed, low, high, shape=(200, 200, 1)):
    rng = np.random.default_rng(seed)
    return (low + (high - low) * rng.beta(*rng.uniform(1, 2, 2), shape)).astype(np.uint8)


@given(seeds)
def test_it_agrees_with_scikit_image_where_nothing_is_black(seed):
    image, reference = tissue(seed, 10, 250), tissue(seed + 1, 60, 200)
    expected = skimage.exposure.match_histograms(image.astype(float), reference.astype(float))
    difference = np.abs(match_histogram(image, histogram(reference), BLACK) - expected)
    # scikit-image puts a level at the top of its share of the pixels, and we at the middle.
    assert difference.mean() < 0.6 and np.quantile(difference, 0.99) < 1.5


@given(seeds, st.floats(0, 1), st.integers(0, 254))
def test_the_map_is_monotone_and_black_stays_black(seed, sparsity, black_level):
    rng = np.random.default_rng(seed)
    counts, reference = rng.integers(1000, size=(2, 256)) * (rng.random((2, 256)) > sparsity)
    table = matching_table(counts, reference, black_level).astype(int)
    assert (np.diff(table) >= 0).all()
    assert table[: black_level + 1].tolist() == list(range(black_level + 1))
    assert table[black_level + 1] > black_level


def test_the_black_around_a_fan_has_no_effect():
    image, reference = tissue(0, 20, 120), tissue(1, 90, 250)
    half_black = np.pad(image, ((0, 200), (0, 0), (0, 0)))
    tenth_black = np.pad(reference, ((0, 22), (0, 0), (0, 0)), constant_values=2)
    matched = match_histogram(half_black, histogram(tenth_black), BLACK)
    np.testing.assert_array_equal(
        matched[:200], match_histogram(image, histogram(reference), BLACK)
    )
    assert not matched[200:].any()
    assert abs(matched[:200].mean() - reference.mean()) < 0.5


def test_a_constant_image_takes_the_median_and_a_blank_reference_changes_nothing():
    constant, other = np.full((9, 9, 1), 40, np.uint8), tissue(0, 90, 250)
    matched = match_histogram(constant, histogram(other), BLACK)
    assert np.abs(matched - np.median(other)).max() <= 1
    np.testing.assert_array_equal(match_histogram(other, histogram(constant * 0), BLACK), other)
    np.testing.assert_array_equal(match_histogram(other, histogram(other), BLACK), other)


def test_in_colour_the_luminance_is_matched_and_the_hue_kept():
    image, reference = tissue(0, 40, 120, (99, 99, 3)), tissue(1, 90, 150)
    image[0, 0] = 250, 60, 20  # Doppler red, which has no room to brighten.
    matched = match_histogram(image, histogram(reference), BLACK)
    assert abs(luminance(matched).mean() - reference.mean()) < 1
    before, after = (cv2.cvtColor(np.float32(x), cv2.COLOR_RGB2HSV) for x in (image, matched))
    turn = (after[..., 0] - before[..., 0] + 180) % 360 - 180
    assert np.abs(turn[before[..., 1] > 0.3]).max() < 3
