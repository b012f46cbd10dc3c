"""The procedural phantoms: their geometry, and that the pixels agree with it."""

import collections
import functools
import os
import pickle
import subprocess
import sys
import zlib
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from tomo_jax.data.phantom import CLASSES, HEIGHT, SCANNERS, WIDTH, PhantomImage

BoxesByClass = dict[str, list[np.ndarray]]

GEOMETRY_SEEDS, RENDERED_SEEDS = 400, 20

each_anatomy = pytest.mark.parametrize("anatomy", CLASSES)
each_scanner = pytest.mark.parametrize("scanner", SCANNERS)


@functools.cache
def annotations(anatomy: str, scanner: str) -> list[BoxesByClass]:
    result = []
    for seed in range(GEOMETRY_SEEDS):
        by_class: BoxesByClass = {name: [] for name in CLASSES[anatomy]}
        for box, name in zip(*PhantomImage(anatomy, scanner, seed).structures(), strict=True):
            by_class[name].append(box)
        result.append(by_class)
    return result


@functools.cache
def images(anatomy: str, scanner: str) -> np.ndarray:
    return np.stack([PhantomImage(anatomy, scanner, s).read() for s in range(RENDERED_SEEDS)])


def centre(box: np.ndarray) -> complex:
    return complex(box[0] + box[2], box[1] + box[3]) / 2


def grey_at(image: np.ndarray, point: complex) -> float:
    x, y = int(point.real), int(point.imag)
    return float(image[y - 2 : y + 3, x - 2 : x + 3].mean())


def test_classes_are_in_the_order_of_fush2() -> None:
    assert CLASSES == {
        "heart": ("LA", "RA", "LV", "RV", "VS", "CR", "SP", "DAO", "R"),
        "head": ("T", "LS", "CP", "CSP", "BM", "S", "C"),
    }


def test_another_process_makes_the_same_image() -> None:
    phantom = PhantomImage("heart", "c2", 5)
    script = (
        "import pickle, sys, zlib; phantom = pickle.load(sys.stdin.buffer);"
        "print(zlib.crc32(phantom.read().tobytes() + phantom.structures()[0].tobytes()))"
    )
    output = subprocess.check_output(
        [sys.executable, "-c", script],
        input=pickle.dumps(phantom),
        env={**os.environ, "PYTHONHASHSEED": "1", "PYTHONPATH": os.pathsep.join(sys.path)},
    )
    assert int(output) == zlib.crc32(phantom.read().tobytes() + phantom.structures()[0].tobytes())


def test_threads_make_the_same_images() -> None:
    phantoms = [PhantomImage("head", "c1", seed) for seed in range(RENDERED_SEEDS)]
    with ThreadPoolExecutor(4) as pool:
        threaded = np.stack(list(pool.map(PhantomImage.read, phantoms)))
    np.testing.assert_array_equal(threaded, images("head", "c1"))


def test_a_seed_is_a_different_fetus_on_each_scanner() -> None:
    turns = [
        (centre(a["LV"][0]) - centre(a["RV"][0])) / (centre(b["LV"][0]) - centre(b["RV"][0]))
        for a, b in zip(annotations("heart", "c1"), annotations("heart", "c2"), strict=True)
    ]
    assert abs(np.mean(turns)) < 0.2


@pytest.mark.parametrize(
    ("anatomy", "scanner", "seed", "message"),
    [("liver", "c1", 0, "anatomy"), ("head", "c3", 0, "scanner"), ("head", "c1", -1, "seed")],
)
def test_bad_arguments_are_refused(anatomy: str, scanner: str, seed: int, message: str) -> None:
    with pytest.raises(ValueError, match=message):
        PhantomImage(anatomy, scanner, seed)


@pytest.mark.parametrize(
    ("name", "size"),
    [(chamber, 0.17) for chamber in ("LA", "RA", "LV", "RV")]
    + [("VS", 0.14), ("CR", 0.12), ("SP", 0.20), ("DAO", 0.08), ("R", 0.27)],
)
def test_heart_boxes_are_as_large_as_real_ones(name: str, size: float) -> None:
    boxes = np.array([box for found in annotations("heart", "c1") for box in found[name]])
    sizes = np.sqrt((boxes[:, 2:] - boxes[:, :2]).prod(axis=1)) / HEIGHT
    assert sizes.mean() == pytest.approx(size, rel=0.12)


@each_anatomy
@each_scanner
def test_boxes_are_inside_the_image(anatomy: str, scanner: str) -> None:
    found = annotations(anatomy, scanner)
    boxes = np.array([box for one in found for same in one.values() for box in same])
    assert boxes.dtype == np.float32
    assert (boxes[:, :2] >= 0).all()
    assert (boxes[:, 2:] <= (WIDTH, HEIGHT)).all()
    assert (boxes[:, 2:] - boxes[:, :2] > 6).all()


@each_scanner
@pytest.mark.parametrize(
    ("anatomy", "dark", "bright"),
    [("heart", name, "VS") for name in ("RA", "LV", "RV", "DAO")]
    + [("heart", "LA", "CR"), ("head", "CSP", "BM"), ("head", "T", "CP"), ("head", "T", "C")],
)
def test_boxes_lie_on_their_structures(scanner: str, anatomy: str, dark: str, bright: str) -> None:
    contrasts = [
        grey_at(image, centre(found[bright][0])) - grey_at(image, centre(found[dark][0]))
        for image, found in zip(
            images(anatomy, scanner), annotations(anatomy, scanner), strict=False
        )
        if found[dark] and found[bright]
    ]
    assert np.median(contrasts) > 45
    assert min(contrasts) > 0


def test_a_missing_structure_is_not_drawn() -> None:
    greys = collections.defaultdict(list)
    for seed, found in enumerate(annotations("heart", "c1")[:120]):
        if found["CR"] and (seed < RENDERED_SEEDS or not found["RA"]):
            # The right atrium lies across the crux from the left ventricle.
            crux = centre(found["CR"][0])
            atrium = crux + 0.8 * (crux - centre(found["LV"][0]))
            image = PhantomImage("heart", "c1", seed).read()
            greys[bool(found["RA"])].append(grey_at(image, atrium))
    assert min(greys[False]) > max(greys[True])


@pytest.mark.parametrize(("anatomy", "name"), [("heart", "R"), ("head", "T")])
def test_paired_structures_mostly_come_in_twos(anatomy: str, name: str) -> None:
    counts = collections.Counter(len(found[name]) for found in annotations(anatomy, "c1"))
    assert {1, 2} <= set(counts) <= {0, 1, 2}
    assert counts[2] > 0.7 * GEOMETRY_SEEDS


@pytest.mark.parametrize(
    ("anatomy", "names"),
    [("heart", ("LA", "RA", "CR", "SP", "DAO")), ("head", ("LS", "CP", "CSP", "BM", "C"))],
)
def test_structures_are_sometimes_missing(anatomy: str, names: tuple[str, ...]) -> None:
    for name in names:
        assert 0.02 < np.mean([not found[name] for found in annotations(anatomy, "c1")]) < 0.13


@pytest.mark.parametrize(
    ("anatomy", "names"), [("heart", ("SP", "CR", "LV")), ("head", ("C", "CSP", "LS"))]
)
def test_any_angle_and_either_handedness(anatomy: str, names: tuple[str, ...]) -> None:
    back, front, side = np.array(
        [
            [centre(found[name][0]) for name in names]
            for found in annotations(anatomy, "c1")
            if all(found[name] for name in names)
        ]
    ).T
    octants, _ = np.histogram(np.angle(front - back), bins=8, range=(-np.pi, np.pi))
    assert octants.min() > 0.07 * len(back)
    assert 0.4 < np.mean(((side - back) / (front - back)).imag > 0) < 0.6


@each_anatomy
@each_scanner
def test_only_the_outside_of_the_fan_is_black(anatomy: str, scanner: str) -> None:
    stack = images(anatomy, scanner)
    assert stack.shape[1:] == (HEIGHT, WIDTH, 1)
    assert stack.dtype == np.uint8
    assert not stack[:, :20, 12:45].any()
    assert not stack[:, :20, -45:-12].any()
    assert not stack[:, -8:, :30].any()
    assert stack[:, 60:210, 90:230].all()


@each_anatomy
def test_the_target_scanner_is_brighter_and_grainier(anatomy: str) -> None:
    source, target = (images(anatomy, name)[:, 60:210, 90:230] / 1 for name in ("c1", "c2"))
    assert target.mean() > source.mean() + 15
    assert np.abs(target[:, 2:] - target[:, :-2]).mean() > (
        1.2 * np.abs(source[:, 2:] - source[:, :-2]).mean()
    )
