"""Shows a model each image at several zooms and tones, and gathers what they agree on."""

import itertools
from collections.abc import Callable, Iterator, Sequence

import cv2
import numpy as np

from tomo_jax.anatomy.consensus import Consensus, consensus
from tomo_jax.data.histogram import match_histogram
from tomo_jax.data.pixels.images import ImageArray
from tomo_jax.data.records import Record
from tomo_jax.evaluation.detections import Detections
from tomo_jax.inference.predictor import Predictor
from tomo_jax.inference.stored_model import ReferenceHistogram
from tomo_jax.progress import over_images
from tomo_jax.runtime import cluster

ImageAt = Callable[[int], np.ndarray]

_VIEWS = ((1.0, False), (0.87, False), (1.15, False), (0.93, True), (1.07, True))
"""A zoom about the centre, and whether the image takes the source's histogram."""


def consensus_on(
    predictor: Predictor,
    image_at: ImageAt,
    count: int,
    counts: Sequence[int],
    source: ReferenceHistogram,
    title: str,
) -> Consensus:
    """For `count` images, of which each host looks at its share. All hosts must call it."""
    hosts = cluster.size()
    own = range(cluster.rank(), count, hosts)
    records = (view for index in own for view in _views(image_at(index), source))
    predictions = predictor.run(records)

    def of_next_image() -> Consensus:
        views = zip(_VIEWS, itertools.islice(predictions, len(_VIEWS)), strict=True)
        found = [_unzoomed(p.detections, p.sample.image, zoom) for (zoom, _), p in views]
        return consensus(found, predictor.card.classes, counts)

    shares = cluster.gathered([of_next_image() for _ in over_images(own, title, len(own))])
    ordered = (shares[index % hosts][index // hosts] for index in range(count))
    return Consensus(*map(np.array, zip(*ordered, strict=True)))


def _views(image: np.ndarray, source: ReferenceHistogram) -> Iterator[Record]:
    size, matched = (
        image.shape[1::-1],
        match_histogram(image, np.array(source.shares), source.black_level),
    )
    for zoom, takes_histogram in _VIEWS:
        affine = cv2.getRotationMatrix2D(tuple((side - 1) / 2 for side in size), 0, zoom)
        yield Record(
            "", ImageArray(cv2.warpAffine(matched if takes_histogram else image, affine, size))
        )


def _unzoomed(found: Detections, image: np.ndarray, zoom: float) -> Detections:
    middle = np.tile(image.shape[1::-1], 2) / 2
    return found._replace(boxes=(found.boxes - middle) / zoom + middle)
