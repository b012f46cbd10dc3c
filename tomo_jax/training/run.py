"""A whole run: check the input, train or resume, write the model, score it, draw it."""

import contextlib
import dataclasses
import functools
import json
import logging
import math
from typing import Any

from ml_collections import ConfigDict

from tomo_jax.anatomy.verdict import Verdict
from tomo_jax.config.resolution import check_batch, resolve
from tomo_jax.config.settings import Settings, flatten, nest
from tomo_jax.data.datasets.task import Task
from tomo_jax.data.pipeline import Guess, Pipeline
from tomo_jax.errors import UserError
from tomo_jax.inference.predictor import Predictor
from tomo_jax.inference.stored_model import ModelCard, write_model
from tomo_jax.reporting.scores import Scored
from tomo_jax.runtime import cluster
from tomo_jax.runtime.devices import Devices
from tomo_jax.runtime.files import write_json
from tomo_jax.runtime.run_folder import RunFolder
from tomo_jax.training import identity, warm_start
from tomo_jax.training.assembly import build_model_card, build_pipeline, build_task, build_trainer
from tomo_jax.training.convergence import convergence_notes
from tomo_jax.training.fitting import Fitting
from tomo_jax.training.judging import Judge
from tomo_jax.training.scoring import Scoring
from tomo_jax.training.state import TrainState
from tomo_jax.training.step import Trainer

_NO_GUESSES = "Self-training had no pseudo-labels, so it did not adapt the model."
log = logging.getLogger(__name__)


def checked_values(
    settings: Settings, folder: RunFolder, devices: Devices
) -> tuple[Settings, dict[str, Any] | None]:
    """Every key's value, and any stored run, after the checks that need no data."""
    earlier = warm_start.earlier_model(settings.get("model.weights"))
    inherited = warm_start.inherited(earlier, settings) if earlier else None
    values = resolve(settings, devices=devices.count, on_cpu=devices.on_cpu, inherited=inherited)
    if stored := cluster.from_leader(folder.read_description):
        values = identity.resume_config(stored, values, settings, folder.path)
    else:
        identity.portable(values)  # Finds a missing file of weights.
    check_batch(values["train.batch_size"], devices.count, values["train.accumulation"])
    return values, stored


@dataclasses.dataclass(frozen=True)
class Run:
    """A run whose input has passed every check."""

    config: ConfigDict
    folder: RunFolder
    devices: Devices
    task: Task
    pipeline: Pipeline
    scoring: Scoring
    card: ModelCard
    description: dict[str, Any]

    @classmethod
    def prepare(
        cls, settings: Settings, folder: RunFolder, devices: Devices | None = None
    ) -> "Run":
        """Reads and checks everything that the user gave. Compiles and writes nothing."""
        devices = devices or Devices.all()
        values, stored = checked_values(settings, folder, devices)
        task = build_task(nest(values))
        task.reading.require_as_set(settings)
        if earlier := warm_start.earlier_model(values["model.weights"]):
            task = task.with_classes(earlier.classes)
        elif stored:
            task = task.with_classes(stored["data"]["classes"])
        config = nest(values | task.reading.keys)
        data, train = config.data, config.train
        if data.task == "custom" and "size" not in settings and not stored:
            log.info("No size is set: using %s, the default on %s.", config.size, devices.kind)
        pipeline = build_pipeline(config, task)
        scoring = Scoring.checked(task, data.workers)
        if train.steps is None:
            train.steps = math.ceil(train.epochs * len(pipeline.labelled) / train.batch_size)

        fingerprints = {
            "classes": list(task.classes),
            "labelled_images": pipeline.labelled.fingerprint,
            "unlabelled_images": pipeline.unlabelled.fingerprint if pipeline.unlabelled else None,
            "labelled_target_images": pipeline.few.fingerprint if pipeline.few else None,
            "canvas_sides": list(pipeline.labelled.sizing.canvas),
        }
        if stored:
            identity.require_same_data(stored, fingerprints, folder.path)
            cluster.from_leader(folder.pull_outcome)
            cluster.from_leader(lambda: scoring.require_same_sets(folder.results))
        own = identity.describe(flatten(config), settings, fingerprints)
        identity.require_one_run(cluster.gathered((own, scoring.fingerprints)))
        description = stored or own
        card = build_model_card(config, task, pipeline)
        return cls(config, folder, devices, task, pipeline, scoring, card, description)

    @functools.cached_property
    def trainer(self) -> Trainer:
        counts = [len(self.card.rates[name]) for name in self.card.classes]
        return build_trainer(self.config, counts, self.devices.dtype(self.config.train.precision))

    @functools.cached_property
    def judge(self) -> Judge:
        return Judge(self.task, self.card, self.config.train.labels, self.config.ne.black_level)

    def train(self) -> dict[str, Any] | None:
        """Trains or resumes. Returns the results, or None if the run is paused."""
        self._announce()
        folder, is_leader = self.folder, cluster.rank() == 0
        parts = self.config, folder, self.devices, self.trainer, self.pipeline
        with folder.locked() if is_leader else contextlib.nullcontext():
            state, notes = Fitting(*parts, self._claim, self._validate, self._guess).fit()
            variables = state.averaged_variables
            predictor = Predictor(dataclasses.replace(self.card, step=int(state.step)), variables)
            card = predictor.card = self.scoring.calibrated(predictor, self.config.train.labels)
            cluster.from_leader(lambda: write_model(folder.model, card, variables))
            log.info("Wrote %s to %s.", card.summary, folder.model)
            if card.step < card.planned_steps:
                log.info("Paused. The same command without train.stop_after finishes the run.")
                return None
            scored = self.scoring.score_all(predictor, folder if is_leader else None)
            verdict = self.judge.verdict(predictor)
            return cluster.from_leader(
                lambda: self._conclude(predictor, scored, verdict, state, notes)
            )

    def finished_results(self) -> dict[str, Any] | None:
        """The stored results, if `train` has nothing to add to the folder."""
        folder, sets = self.folder, self.scoring.sets
        written = [folder.results, *map(folder.matches, sets)]
        written += [folder.embedding] if self.config.train.figures else []
        if not all(path.exists() for path in written):
            return None
        results = json.loads(folder.results.read_bytes())
        return results if results["scored_sets"] == self.scoring.fingerprints else None

    def _announce(self) -> None:
        config, pipeline = self.config, self.pipeline
        if self.task.synthetic:
            log.info("The data is the built-in phantom. All results are SYNTHETIC.")
        for note in self.task.notes:
            log.info("%s", note)
        log.info(
            "%s at size %s: %d steps with a batch of %d at %d×%d on %s; %d labelled and %d "
            "unlabelled images; classes %s.",
            *(config.method, config.size, config.train.steps, config.train.batch_size),
            *pipeline.labelled.sizing.canvas,
            *(self.devices.summary, len(pipeline.labelled), len(pipeline.unlabelled or ())),
            ", ".join(self.task.classes),
        )

    def _claim(self) -> None:
        # Read again, since the first reading was not under the lock.
        if (stored := self.folder.read_description()) is None:
            self.folder.write_description(self.description)
        elif stored | self.description != stored:
            raise UserError(f"Another job has just started a different run in {self.folder.path}.")
        write_json(self.folder.private / "splits.json", self.task.members())
        self.folder.publish()

    def _validate(self, state: TrainState) -> dict[str, float]:
        predictor = Predictor(self.card, state.averaged_variables)
        scalars = self.scoring.validate(predictor, int(state.step))
        if verdict := self.judge.verdict(predictor):
            scalars["val/verdict_index"] = verdict.target.index
            (log.warning if verdict.failed else log.info)("Step %d: %s", state.step, verdict.text)
        return scalars

    def _guess(self, state: TrainState, indices: list[int]) -> dict[int, Guess]:
        assert self.pipeline.unlabelled
        predictor, part = Predictor(self.card, state.averaged_variables), self.config.self_training
        images = self.pipeline.unlabelled
        return self.judge.guesses(predictor, images, indices, part.share, part.below)

    def _conclude(
        self,
        predictor: Predictor,
        scored: dict[str, Scored],
        verdict: Verdict | None,
        state: TrainState,
        notes: dict[str, Any],
    ) -> dict[str, Any]:
        # Imported only now: matplotlib would delay the first step.
        from tomo_jax.training.report import Report

        config, task, folder = self.config, self.task, self.folder
        adapted_on = task.unlabelled if self.pipeline.unlabelled else []
        learnt_guesses = notes["scalars"].get("self_training/box", 0) > 0
        is_steady = verdict is not None and verdict.grade == "steady"
        idle = config.self_training.enabled and not learnt_guesses and not is_steady
        results = {
            "method": config.method,
            "size": config.size,
            "seed": config.seed,
            "steps": config.train.steps,
            "skipped_steps": int(state.skipped),
            "step_seconds": notes["step_seconds"],
            "devices": self.devices.summary,
            "synthetic": task.synthetic,
            "data_notes": task.notes,
            "warnings": convergence_notes(notes["scalars"]) + [_NO_GUESSES] * idle,
            "thresholds": predictor.card.thresholds,
            **self.scoring.results(scored, adapted_on, task.synthetic),
            "verdict": verdict and verdict.stored,
            "self_trained": learnt_guesses,
            "labelled_target_images": len(task.few),
            "last_scalars": notes["scalars"],
        }
        if verdict:
            (log.warning if verdict.failed else log.info)(
                "Verdict without labels: %s", verdict.text
            )
        write_json(folder.results, results)
        if config.train.figures:
            self.draw(predictor, state)
        Report(config, task, predictor, scored, results, adapted_on).write(folder)
        log.info("Wrote %s and %s.", folder.results, folder.report)
        return results

    def draw(self, predictor: Predictor, state: TrainState) -> None:
        # Imported only now: matplotlib and scikit-learn would delay the first step.
        from tomo_jax.training.figures import write_figures, write_topology

        write_topology(self.folder, self.trainer.objective, self.pipeline, state)
        write_figures(self.folder, self.task, predictor, state, self.config.ne.black_level)
        log.info("Drew figures in %s and %s.", self.folder.figures, self.folder.private_figures)
