"""Measures a trained model for the papers' figures, and has them drawn."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from tomo_jax.data.augmentation import Augmentation
from tomo_jax.data.datasets.domain import Domain
from tomo_jax.data.datasets.task import Task
from tomo_jax.data.histogram import histogram, luminance, match_histogram
from tomo_jax.data.pipeline import Pipeline
from tomo_jax.data.records import Labels, Record, evenly_spaced
from tomo_jax.inference.predictor import Predictor
from tomo_jax.models.detector import Detector
from tomo_jax.ops.sampling import sample_grid
from tomo_jax.progress import progress_bar
from tomo_jax.reporting.figures.detections import Examples, draw_detections
from tomo_jax.reporting.figures.embedding import Embedding, draw_embeddings
from tomo_jax.reporting.figures.histograms import draw_histograms
from tomo_jax.reporting.figures.topology import ImageGraph, draw_topology
from tomo_jax.runtime.files import write_arrays
from tomo_jax.runtime.run_folder import RunFolder
from tomo_jax.training.objective import Objective, Weights
from tomo_jax.training.state import TrainState

_IMAGES_A_DOMAIN, _EXAMPLES, _MATCHED_IMAGES, _PAIRS = 48, 4, 16, 4
_BOXES_AN_IMAGE = 16


class _Seen(NamedTuple):
    """An image on the model's canvas."""

    image: np.ndarray
    found: Labels
    truth: Labels | None


def write_figures(
    folder: RunFolder, task: Task, predictor: Predictor, state: TrainState, black_level: int
) -> None:
    """Figures 5, 6 and 7 of ToMo-UDA. Labels of the target's val or test split only colour them."""
    card = predictor.card
    sets = _held_out(task.source) or task.source.labelled("train")
    chosen = [sets, _held_out(task.target) or task.unlabelled]
    domains = [
        _look(predictor, evenly_spaced(records, _IMAGES_A_DOMAIN)) for records in chosen if records
    ]
    probe = functools.partial(_probe, Detector(card.architecture, len(card.classes)))
    probe = functools.partial(probe, jax.device_put(jax.device_get(state.averaged_variables)))

    shown = evenly_spaced(domains[-1], _EXAMPLES)
    examples = Examples(
        np.stack([seen.image for seen in shown]),
        _box_rows([seen.found for seen in shown], card.classes),
        _box_rows([seen.truth for seen in shown], card.classes),
    )
    write_arrays(folder.examples, examples)
    draw_detections(
        folder.private_figures / "detections.png", {card.method: examples}, card.classes
    )
    if len(domains) > 1:
        source, target = (
            [seen.image for seen in evenly_spaced(d, _MATCHED_IMAGES)] for d in domains
        )
        layers = _early_layers(probe, source, target, black_level)
        draw_histograms(folder.figures / "histograms.svg", layers)
    embedding = _embedding(probe, domains, card.classes)
    draw_embeddings(folder.figures / "embedding.svg", {card.method: embedding}, card.classes)
    write_arrays(folder.embedding, embedding)


def write_topology(
    folder: RunFolder, objective: Objective, pipeline: Pipeline, state: TrainState
) -> None:
    """The graphs of the first term that has any, on the pair that shares the most structures."""
    if not objective.terms:
        return
    plain = dataclasses.replace(pipeline, augmentation=Augmentation(), batch_size=_PAIRS)
    (batch,) = plain.batches(0, 1, workers=0)
    variables = state.averaged_variables
    weights = jax.device_get(Weights(variables, state.learnt.terms, state.learnt.memory, variables))

    def graphs_of(weights: Weights, batch: Any) -> Any:
        result = objective(weights, batch, jnp.array(int(state.step)), jax.random.key(0))
        return result.graphs and (result.graphs, result.target_boxes)

    if not (found := jax.device_get(jax.jit(graphs_of)(weights, batch))):
        return
    by_term, target = found
    term = next(name for name in objective.terms if name in by_term)
    graphs = by_term[term]
    i = graphs.plan.any(1).sum(1).argmax()
    valid, kept = batch.valid[i], target.scores[i] > 0
    pair = (
        (batch.images[i], batch.boxes[i][valid], batch.labels[i][valid], graphs.source_edges[i]),
        (
            batch.unlabelled[i],
            target.boxes[i][kept],
            target.labels[i][kept],
            graphs.target_edges[i],
        ),
    )
    drawn = [ImageGraph(*side) for side in pair]
    for file in (folder.private_figures / "topology.png", folder.figures / "topology.svg"):
        draw_topology(
            file, term, drawn, graphs.plan[i], plain.classes, folder.private in file.parents
        )


def _held_out(domain: Domain) -> list[Record]:
    records = domain.splits.get("val") or domain.splits.get("test", [])
    return [record for record in records if record.class_names]


def _look(predictor: Predictor, records: Sequence[Record]) -> list[_Seen]:
    sizing, seen = predictor.card.sizing, []
    predictions = progress_bar("Drawing", len(records), predictor.run(records))
    for record, (image, truth), detections in predictions:
        boxes, _, names = detections.above(predictor.card.thresholds)
        scaled, factors = sizing.scale(image)
        found = Labels(boxes * factors, names)
        known = record.labels and Labels(truth.boxes * factors, truth.names)
        seen.append(_Seen(sizing.on_canvas(scaled), found, known))
    return seen


def _box_rows(images: Sequence[Labels | None], classes: Sequence[str]) -> np.ndarray:
    rows = [
        [index, classes.index(name), *box]
        for index, labels in enumerate(images)
        for box, name in zip(*labels or ((), ()), strict=True)
    ]
    return np.array(rows, np.float32).reshape(-1, 6)


@functools.partial(jax.jit, static_argnums=0)
def _probe(detector: Detector, variables: Any, image: Any, boxes: Any) -> tuple[Any, Any]:
    """The mean activation at each cell of the first two stages, and each box's mean feature."""

    def read(detector: Detector) -> tuple[Any, Any]:
        early = [stage[0].mean(-1) for stage in detector.stages(image[None])[:2]]
        pyramid = detector.pyramid(image[None])
        stride = min(pyramid)
        return early, sample_grid(pyramid[stride][0], boxes, stride=stride, grid=3).mean(1)

    return detector.apply(variables, method=read)


def _early_layers(
    probe: Any, source: list[np.ndarray], target: list[np.ndarray], black_level: int
) -> dict[str, dict[str, np.ndarray]]:
    references = [histogram(target[i % len(target)]) for i in range(len(source))]
    matched = [match_histogram(a, b, black_level) for a, b in zip(source, references, strict=True)]

    def lit_values(image: np.ndarray) -> list[np.ndarray]:
        grey = luminance(image)
        maps = [grey, *jax.device_get(probe(image, np.zeros((_BOXES_AN_IMAGE, 4), "f4"))[0])]
        strides = [len(grey) // len(values) for values in maps]
        return [v[grey[::s, ::s] > black_level] for v, s in zip(maps, strides, strict=True)]

    sets = {"source": source, "target": target, "source after NE": matched}
    values = {name: [*zip(*map(lit_values, images), strict=True)] for name, images in sets.items()}
    titles = "grey level", "mean activation, stage 1", "mean activation, stage 2"
    return {
        title: {name: np.concatenate(layers[index]) for name, layers in values.items()}
        for index, title in enumerate(titles)
    }


def _embedding(probe: Any, domains: Sequence[list[_Seen]], classes: Sequence[str]) -> Embedding:
    features, labels, numbers = [], [], []
    for number, images in enumerate(domains):
        for seen in images:
            boxes, names = (part[:_BOXES_AN_IMAGE] for part in seen.truth or seen.found)
            padded = np.pad(boxes, ((0, _BOXES_AN_IMAGE - len(boxes)), (0, 0)))
            features.append(np.asarray(probe(seen.image, padded)[1])[: len(boxes)])
            labels += [classes.index(name) for name in names]
            numbers += [number] * len(names)
    return Embedding.of(np.concatenate(features), np.array(labels, int), np.array(numbers, int))
