import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from scans import random_boxes
from tomo_jax.data.records import Labels
from tomo_jax.evaluation.detections import Detections
from tomo_jax.evaluation.matches import match
from tomo_jax.evaluation.precision import METRICS, average_precision

CLASSES = ("a", "b", "c")
ONE_BOX = Labels(np.float32([[5, 5, 30, 40]]), ("a",))
NOTHING = Detections(np.zeros((0, 4), np.float32), np.zeros(0, np.float32), ())


def scores_of(images):
    return average_precision(match([(*image, 0) for image in images], CLASSES), CLASSES)


def perfect(labels):
    return Detections(labels.boxes, np.ones(len(labels.names), np.float32), labels.names)


def noisy_images(seed):
    rng = np.random.default_rng(seed)
    for _ in range(12):
        count = rng.integers(6)
        truth, names = random_boxes(rng, count, 30, (20, 60)), rng.choice(CLASSES, count + 3)
        source = rng.integers(count + 3, size=rng.integers(10))
        boxes = np.vstack([truth, random_boxes(rng, 3, 30, (20, 60))])[source]
        boxes += rng.uniform(-6, 6, boxes.shape)
        scores = np.round(rng.random(len(boxes)), 1).astype(np.float32)  # With ties.
        yield Labels(truth, tuple(names[:count])), Detections(boxes, scores, tuple(names[source]))


def coco_precisions(images, recalls):
    """pycocotools' precision [IoU thresholds, recalls, classes]."""

    def as_coco(parts):
        annotations = [
            {
                "image_id": image,
                "category_id": CLASSES.index(name),
                "bbox": [x0, y0, x1 - x0, y1 - y0],
                "score": float(part.scores[index]) if isinstance(part, Detections) else 1,
            }
            for image, part in enumerate(parts)
            for index, (name, (x0, y0, x1, y1)) in enumerate(
                zip(part.names, part.boxes.tolist(), strict=True)
            )
        ]
        coco = COCO()
        coco.dataset = {
            "images": [{"id": image} for image in range(len(parts))],
            "categories": [{"id": id_} for id_ in range(len(CLASSES))],
            "annotations": [
                {"id": id_, "area": 1, "iscrowd": 0, **a} for id_, a in enumerate(annotations, 1)
            ],
        }
        coco.createIndex()
        return coco

    evaluation = COCOeval(*map(as_coco, zip(*images, strict=True)), "bbox")
    evaluation.params.recThrs = recalls
    evaluation.evaluate()
    evaluation.accumulate()
    return 100 * evaluation.eval["precision"][..., 0, -1]


@settings(max_examples=15)
@given(st.integers(0, 2**32 - 1))
def test_all_three_scores_agree_with_pycocotools(seed):
    images = list(noisy_images(seed))
    ours = scores_of(images)
    coco, voc = (coco_precisions(images, r) for r in (np.linspace(0, 1, 101), np.arange(11) / 10))
    assert ours["ap"] == pytest.approx(coco[coco >= 0].mean())
    for index, name in enumerate(CLASSES):
        scores = ours["per_class"][name]
        if count := scores["boxes"]:
            every_recall = coco_precisions(images, np.arange(1, count + 1) / count)
            assert scores["ap50"] == pytest.approx(every_recall[0, :, index].mean())
            assert scores["ap50_voc07"] == pytest.approx(voc[0, :, index].mean())
            assert scores["ap"] == pytest.approx(coco[..., index].mean())


def test_the_truth_as_predictions_scores_100():
    scores = scores_of([(truth, perfect(truth)) for truth, _ in noisy_images(0)])
    assert [scores[metric] for metric in METRICS] == [100, 100, 100]


def test_no_detection_at_all_scores_0():
    scores = scores_of([(ONE_BOX, NOTHING)])
    assert [scores[metric] for metric in METRICS] == [0, 0, 0]


def test_an_image_with_no_detection_still_counts():
    scores = scores_of([(ONE_BOX, perfect(ONE_BOX)), (ONE_BOX, NOTHING)])
    assert (scores["images"], scores["ap50"]) == (2, 50)
    assert scores["per_class"]["b"]["ap50"] is None
