"""A whole run: check the input, train or resume, write the model, score it."""

import contextlib
import dataclasses
import logging
import math
from pathlib import Path
from typing import Any

import jax
from ml_collections import ConfigDict

from tomo_jax.anatomy.counts import usual_counts
from tomo_jax.config.resolution import check_batch, resolve
from tomo_jax.config.settings import Settings, flatten, nest
from tomo_jax.data.datasets.catalogue import load_task
from tomo_jax.data.datasets.task import Task
from tomo_jax.data.pipeline import Pipeline
from tomo_jax.errors import UserError
from tomo_jax.inference.predictor import Predictor
from tomo_jax.inference.stored_model import ModelCard, write_model
from tomo_jax.models.backbones.pretrained import load_backbone
from tomo_jax.runtime.checkpoints import Checkpoints
from tomo_jax.runtime.devices import Devices
from tomo_jax.runtime.files import write_json
from tomo_jax.runtime.run_folder import RunFolder
from tomo_jax.training import identity
from tomo_jax.training.assembly import build_model_card, build_pipeline, build_trainer
from tomo_jax.training.loop import Loop
from tomo_jax.training.monitor import Monitor
from tomo_jax.training.scoring import Scoring
from tomo_jax.training.state import TrainState

log = logging.getLogger(__name__)


def train(settings: Settings, workdir: Path) -> dict[str, Any] | None:
    """Trains or resumes the run in `workdir`. Returns its results, or None if it is paused."""
    run = _prepare(settings, RunFolder(workdir), Devices.all())
    with run.folder.locked():
        state, notes = run.fit()
        card = dataclasses.replace(run.card, step=int(state.step))
        write_model(run.folder.model, card, jax.device_get(state.averaged_variables))
        log.info("Wrote %s to %s.", card.summary, run.folder.model)
        if card.step < card.planned_steps:
            log.info("Paused. The same command without train.stop_after finishes the run.")
            return None
        results = run.results(notes | {"skipped_steps": int(state.skipped)})
        write_json(run.folder.results, results)
    log.info("Wrote %s.", run.folder.results)
    return results


@dataclasses.dataclass(frozen=True)
class _Run:
    """A run whose input has passed every check."""

    config: ConfigDict
    folder: RunFolder
    devices: Devices
    task: Task
    pipeline: Pipeline
    scoring: Scoring
    card: ModelCard
    description: dict[str, Any]

    def fit(self) -> tuple[TrainState, dict[str, Any]]:
        config, train = self.config, self.config.train
        images = (record.class_names for record in self.pipeline.labelled.records)
        counts = usual_counts(images, self.task.classes)
        trainer = build_trainer(config, counts, self.devices.dtype(train.precision))
        backbone = None
        notes: dict[str, Any] = {}
        if not Checkpoints.exist(self.folder.checkpoints):
            if self.folder.model.exists():
                raise UserError(
                    f"{self.folder.path} holds a trained model but no checkpoint to resume from. "
                    "Choose another --workdir to train again."
                )
            backbone = load_backbone(config.model.backbone, config.model.weights)
        # Read again under the lock, and written last, so that a refused run claims no folder.
        if (stored := self.folder.read_description()) is None:
            self.folder.write_description(self.description)
        elif stored | self.description != stored:
            raise UserError(f"Another job has just started a different run in {self.folder.path}.")

        with contextlib.closing(Checkpoints(self.folder.checkpoints)) as checkpoints:
            if checkpoints.latest_step is None:
                state = trainer.sharded_init(self.devices)(backbone)
            else:
                log.info("Resuming from step %d.", checkpoints.latest_step)
                state, notes = checkpoints.restore(trainer.state_shapes(self.devices))
            del backbone
            start, stop = int(state.step), min(train.steps, train.stop_after or train.steps)
            if start >= stop:
                return state, notes
            log.info("Compiling the step.")
            burn_in = trainer.objective.pseudo_labeller.burn_in_steps
            monitor = Monitor(self.folder.tensorboard, start, train.steps, burn_in)
            batches = iter(self.pipeline.batches(start, stop, config.data.workers))
            with contextlib.closing(monitor), contextlib.closing(batches):
                loop = Loop(
                    step=trainer.sharded_step(self.devices),
                    checkpoints=checkpoints,
                    monitor=monitor,
                    validate=self._validate,
                    log_every=train.log_every,
                    checkpoint_every=train.checkpoint_every,
                    validate_every=train.validate_every,
                    max_skipped=train.max_skipped,
                )
                state, notes = loop.run(state, batches, stop)
        log.info("Saved the checkpoint %s.", self.folder.checkpoints / str(stop))
        return state, notes

    def _validate(self, state: TrainState) -> dict[str, float]:
        predictor = Predictor(self.card, jax.device_get(state.averaged_variables))
        return self.scoring.validate(predictor, int(state.step))

    def results(self, notes: dict[str, Any]) -> dict[str, Any]:
        """Scores the model as it lies on disk."""
        predictor = Predictor.load(self.folder.path)
        adapted_on = self.task.unlabelled if self.pipeline.unlabelled else []
        return {
            "method": self.config.method,
            "size": self.config.size,
            "seed": self.config.seed,
            "steps": self.config.train.steps,
            "skipped_steps": notes["skipped_steps"],
            "step_seconds": notes["step_seconds"],
            "devices": f"{self.devices.count} × {self.devices.kind}",
            "synthetic": self.task.synthetic,
            **self.scoring.results(predictor, adapted_on, self.folder.private),
            "last_scalars": notes["scalars"],
        }


def _prepare(settings: Settings, folder: RunFolder, devices: Devices) -> _Run:
    """Reads and checks everything that the user gave. Compiles and writes nothing."""
    values = resolve(settings, devices=devices.count, on_cpu=devices.on_cpu)
    if stored := folder.read_description():
        values = identity.resume_config(stored, values, settings, folder.path)
    config = nest(values)
    data, train = config.data, config.train
    check_batch(train.batch_size, devices.count)

    task = load_task(data.task, data.root, data.source, data.target, data.class_map)
    if task.synthetic:
        log.info("No data.root is set: using the built-in phantom. All results are SYNTHETIC.")
    elif data.task == "custom" and "size" not in settings and not stored:
        log.info("No size is set: using %s, the default on %s.", config.size, devices.kind)
    if data.hold_out_target:
        task = task.without_held_out_target()
    pipeline = build_pipeline(config, task)
    scoring = Scoring.checked(task, data.workers)
    if train.steps is None:
        train.steps = math.ceil(train.epochs * len(pipeline.labelled) / train.batch_size)

    fingerprints = {
        "classes": list(task.classes),
        "labelled_images": pipeline.labelled.fingerprint,
        "unlabelled_images": pipeline.unlabelled.fingerprint if pipeline.unlabelled else None,
        "canvas_sides": list(pipeline.labelled.sizing.canvas),
    }
    if stored:
        identity.require_same_data(stored, fingerprints, folder.path)
        scoring.require_same_sets(folder.results)
    log.info(
        "%s at size %s: %d steps with a batch of %d at %d×%d on %d × %s; %d labelled and %d "
        "unlabelled images; classes %s.",
        *(config.method, config.size, train.steps, train.batch_size),
        *pipeline.labelled.sizing.canvas,
        *(devices.count, devices.kind, len(pipeline.labelled), len(pipeline.unlabelled or ())),
        ", ".join(task.classes),
    )
    description = stored or identity.describe(flatten(config), settings, fingerprints)
    card = build_model_card(config, task, pipeline)
    return _Run(config, folder, devices, task, pipeline, scoring, card, description)
