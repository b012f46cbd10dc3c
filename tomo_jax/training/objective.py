"""From weights and a batch to named losses."""

import dataclasses
from collections.abc import Mapping
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array

from tomo_jax.adaptation.pseudo_labels import PseudoLabeller
from tomo_jax.adaptation.rehearsal import rehearse
from tomo_jax.adaptation.teacher import Teaching
from tomo_jax.adaptation.term import MEMORY, StructureGraphs, View
from tomo_jax.data.pipeline import Batch
from tomo_jax.models.detector import Detector
from tomo_jax.models.head import Boxes, Candidates, Truth
from tomo_jax.training.state import Variables


class Weights(NamedTuple):
    """What the objective reads of the state."""

    detector: Variables
    terms: Variables
    memory: Variables
    teacher: Variables
    """The detector's averaged variables, which only a run with a teacher reads."""


class Evaluation(NamedTuple):
    losses: dict[str, Array]
    diagnostics: dict[str, Array]
    memory: Variables
    target_boxes: Boxes | None
    graphs: dict[str, StructureGraphs]
    """By term. Like `target_boxes`, only figures use them."""


@dataclasses.dataclass(frozen=True)
class Objective:
    """The detection losses on the labelled stream, plus those of every part of adaptation."""

    detector: Detector
    terms: Mapping[str, nn.Module]
    """Modules that follow `Term`, by name."""
    pseudo_labeller: PseudoLabeller
    teaching: Teaching | None
    """None where the student labels the target itself."""

    @property
    def sees_target(self) -> bool:
        return bool(self.terms) or self.teaching is not None

    def init(self, key: Array) -> Weights:
        detector_key, *term_keys = self._keys(key)
        variables = dict(self.detector.init(detector_key, _blank_image()))
        weights, memory = {}, {}
        if self.terms:
            views = self._blank_views(variables, key)
            for (name, term), term_key in zip(self.terms.items(), term_keys, strict=True):
                initial = term.init(term_key, *views, jnp.array(0), key)
                weights[name], memory[name] = initial.get("params", {}), initial.get(MEMORY, {})
        return Weights(variables, weights, memory, variables)

    def rehearse(self) -> None:
        """Refuses a term that cannot be traced and differentiated. Compiles nothing."""

        def views(key: Array) -> Any:
            return self._blank_views(self.detector.init(key, _blank_image()), key)

        shapes = jax.eval_shape(views, jax.random.key(0))
        for name, term in self.terms.items():
            rehearse(name, term, *shapes)

    def __call__(self, weights: Weights, batch: Batch, step: Array, key: Array) -> Evaluation:
        head_key, *term_keys = self._keys(key)
        taught = None
        if self.teaching:
            taught = self.detector.apply(weights.teacher, batch.unlabelled_weak)
        forward = nn.apply(self._forward, self.detector)
        losses, source, target = forward(weights.detector, batch, taught, step, head_key)
        diagnostics, memory, graphs = {}, {}, {}
        if target:
            diagnostics["target/pseudo_labels"] = (target.boxes.scores > 0).sum(1).mean()
        for (name, term), term_key in zip(self.terms.items(), term_keys, strict=True):
            own = {"params": weights.terms[name], MEMORY: weights.memory[name]}
            result, changed = term.apply(own, source, target, step, term_key, mutable=MEMORY)
            losses |= _prefixed(name, result.losses)
            diagnostics |= _prefixed(name, result.diagnostics)
            memory[name] = changed.get(MEMORY, {})
            if result.graphs:
                graphs[name] = result.graphs
        return Evaluation(losses, diagnostics, memory, target and target.boxes, graphs)

    def _keys(self, key: Array) -> list[Array]:
        return [jax.random.fold_in(key, i) for i in range(len(self.terms) + 1)]

    def _blank_views(self, variables: Any, key: Array) -> Any:
        boxes = jnp.zeros((1, 1, 4)), jnp.zeros((1, 1), int), jnp.ones((1, 1), bool)
        batch: Any = _blank_image(), *boxes, _blank_image()
        forward = nn.apply(self._forward, self.detector)
        return forward(variables, Batch(*batch), None, jnp.array(0), key)[1:]

    def _forward(
        self, detector: Detector, batch: Batch, taught: Candidates | None, step: Array, key: Array
    ) -> tuple[dict[str, Array], View, View | None]:
        two_streams = self.sees_target or batch.guessed is not None
        streams = [batch.images, batch.unlabelled] if two_streams else [batch.images]
        # One pass over both streams. Interleaving, unlike concatenating, moves no image between
        # devices.
        both = detector.pyramid(jnp.stack(streams, 1).reshape(-1, *batch.images.shape[1:]))
        pyramids = [
            {s: x.reshape(-1, len(streams), *x.shape[1:])[:, i] for s, x in both.items()}
            for i in range(len(streams))
        ]
        head, labeller = detector.head, self.pseudo_labeller
        truth = Truth(
            batch.boxes,
            batch.labels,
            batch.valid,
            jnp.ones((len(batch.boxes), detector.classes), bool),
        )
        labelled = Boxes(batch.boxes, batch.labels, batch.valid.astype(jnp.float32))
        source = View(pyramids[0], head(pyramids[0]), labelled)
        losses = _prefixed("detect", head.losses(source.pyramid, source.outputs, truth, key))
        if not two_streams:
            return losses, source, None

        outputs = head(pyramids[1])
        if batch.guessed is not None:
            guessed = head.losses(
                pyramids[1], outputs, Truth(*batch.guessed), jax.random.fold_in(key, 2)
            )
            losses |= _prefixed("self_training", guessed)
        if not self.sees_target:
            return losses, source, None
        candidates = head.candidates(pyramids[1], outputs)
        target = View(pyramids[1], outputs, labeller(taught or candidates, step), candidates)
        if taught and self.teaching:
            learnt = self.teaching.losses(head, target, taught, step, jax.random.fold_in(key, 1))
            losses |= _prefixed("teacher", learnt)
        return losses, source, target


def _blank_image() -> Array:
    """No variable depends on the size of the image or the batch."""
    return jnp.zeros((1, 32, 32, 3), jnp.uint8)


def _prefixed(prefix: str, values: Mapping[str, Any]) -> dict[str, Any]:
    return {f"{prefix}/{name}": value for name, value in values.items()}
