"""Builds the parts of a run from its config. Only this file and `terms` see the config."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
from ml_collections import ConfigDict

from tomo_jax.adaptation.pseudo_labels import PseudoLabeller
from tomo_jax.adaptation.teacher import Teaching
from tomo_jax.anatomy.counts import expected_counts, occurrence_rates, usual_counts
from tomo_jax.anatomy.layout import Layout
from tomo_jax.data.augmentation import Augmentation
from tomo_jax.data.datasets.catalogue import load_task
from tomo_jax.data.datasets.few_labels import with_few_labels
from tomo_jax.data.datasets.task import Task
from tomo_jax.data.histogram import histogram
from tomo_jax.data.loading import ImageSet, typical_sizes
from tomo_jax.data.pipeline import Equilibrium, Pipeline
from tomo_jax.data.reading import Reading
from tomo_jax.data.records import evenly_spaced
from tomo_jax.data.sizing import Sizing
from tomo_jax.inference.stored_model import USUAL_THRESHOLD, Decoding, ModelCard, ReferenceHistogram
from tomo_jax.models.detector import Architecture, Detector
from tomo_jax.runtime.inputs import local_data
from tomo_jax.training.objective import Objective
from tomo_jax.training.optimizer import build_optimizer, learning_rate_schedule
from tomo_jax.training.step import Trainer
from tomo_jax.training.terms import build_terms, needs_rehearsal, sees_target, uses_target

_LAYOUTS = 1000


def build_task(config: ConfigDict) -> Task:
    data = config.data
    reading = _from_section(Reading, data)
    root, source, target = map(local_data, (data.root, data.source, data.target))
    task = load_task(data.task, root, source, target, data.class_map, reading)
    if config.train.labels == "source":
        task = with_few_labels(task, local_data(config.few.labels), config.few.count)
    return task.without_held_out_target() if data.hold_out_target else task


def build_pipeline(config: ConfigDict, task: Task) -> Pipeline:
    """Reads every training image, so that a bad one is found now."""
    data = config.data
    streams = [task.training_records(config.train.labels)]
    if uses_target(config):
        streams.append(task.require_unlabelled())
    # Both domains shape the canvas under every method, so that methods compare fairly.
    domains = filter(None, (task.source.labelled("train"), task.unlabelled))
    sizing = Sizing.for_images(data.short_side, data.long_side, [*map(typical_sizes, domains)])
    cache_bytes = data.cache_mb * 10**6 // len(streams)
    load = functools.partial(ImageSet, sizing=sizing, cache_bytes=cache_bytes, workers=data.workers)
    sets = [*map(load, streams)]
    counts = usual_counts((record.class_names for record in streams[0]), task.classes)
    return Pipeline(
        labelled=sets[0],
        unlabelled=sets[1] if len(sets) > 1 else None,
        classes=task.classes,
        augmentation=Augmentation(**config.augment, flip=data.flip),
        equilibrium=_from_section(Equilibrium, config.ne) if config.ne.enabled else None,
        yields_unlabelled=sees_target(config),
        yields_weak_view=config.teacher.enabled,
        batch_size=config.train.batch_size,
        seed=config.seed,
        few=load(task.few) if task.few else None,
        guess_slots=sum(counts) if config.self_training.enabled else 0,
        hiding=config.self_training.hide,
    )


def build_trainer(config: ConfigDict, counts: Sequence[int], dtype: Any) -> Trainer:
    """`counts` is how often each class usually occurs in an image."""
    train, adapt = config.train, config.adapt
    counts = tuple(min(count, adapt.max_instances) for count in counts)
    labeller = PseudoLabeller(
        counts, adapt.threshold, round(adapt.burn_in * train.steps), round(adapt.ramp * train.steps)
    )
    detector = Detector(_from_section(Architecture, config.model), len(counts), dtype, train.remat)
    schedule = learning_rate_schedule(
        train.learning_rate, train.steps, train.warmup, train.decay_from
    )
    late = dataclasses.replace(labeller, burn_in_steps=round(config.teacher.burn_in * train.steps))
    teaching = Teaching(late, config.teacher.weight) if config.teacher.enabled else None
    objective = Objective(detector, build_terms(config, counts), labeller, teaching)
    if needs_rehearsal(config):
        objective.rehearse()
    return Trainer(
        objective=objective,
        optimizer=build_optimizer(train.optimizer, schedule, train.weight_decay, train.clip_norm),
        schedule=schedule,
        frozen_stages=config.model.frozen_stages,
        average_memory=train.average,
        seed=config.seed,
        accumulation=train.accumulation,
        shard_state=train.shard_state,
    )


def build_model_card(config: ConfigDict, task: Task, pipeline: Pipeline) -> ModelCard:
    """The card of the untrained model."""
    images, reference = pipeline.labelled, None
    if config.ne.enabled and config.ne.direction == "target_to_source":
        counts = np.sum([histogram(images[i].image) for i in range(len(images))], axis=0)
        reference = ReferenceHistogram((counts / counts.sum()).tolist(), config.ne.black_level)
    names = [record.class_names for record in images.records]
    return ModelCard(
        task=config.data.task,
        classes=list(task.classes),
        class_map=task.class_map,
        architecture=_from_section(Architecture, config.model),
        reading=task.reading,
        sizing=images.sizing,
        reference_histogram=reference,
        decoding=_from_section(Decoding, config.detect),
        method=config.method,
        synthetic=task.synthetic,
        step=0,
        planned_steps=config.train.steps,
        size=config.size,
        thresholds=dict.fromkeys(task.classes, USUAL_THRESHOLD),
        expected=expected_counts(names, task.classes),
        rates=dict(zip(task.classes, occurrence_rates(names, task.classes), strict=True)),
        layout=Layout.of(
            (images[i].labels for i in evenly_spaced(range(len(images)), _LAYOUTS)), task.classes
        ),
    )


def _from_section(cls: Any, section: ConfigDict) -> Any:
    return cls(**{field.name: section[field.name] for field in dataclasses.fields(cls)})
