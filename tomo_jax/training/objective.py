"""From weights and a batch to named losses."""

import dataclasses
from collections.abc import Mapping
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array

from tomo_jax.adaptation.pseudo_labels import PseudoLabeller
from tomo_jax.adaptation.term import MEMORY, View
from tomo_jax.data.pipeline import Batch
from tomo_jax.models.detector import Detector
from tomo_jax.models.head import Boxes
from tomo_jax.training.state import Variables


class Evaluation(NamedTuple):
    losses: dict[str, Array]
    diagnostics: dict[str, Array]
    memory: Variables


@dataclasses.dataclass(frozen=True)
class Objective:
    """The detection losses on the labelled stream, plus every adaptation term's."""

    detector: Detector
    terms: Mapping[str, nn.Module]
    """Modules that follow `Term`, by name."""
    pseudo_labeller: PseudoLabeller

    def init(self, key: Array) -> tuple[Variables, Variables, Variables]:
        """The detector's variables, the terms' weights and the terms' memory."""
        detector_key, *term_keys = (jax.random.fold_in(key, i) for i in range(len(self.terms) + 1))
        # No variable depends on the size of the image or the batch.
        image = jnp.zeros((1, 32, 32, 3), jnp.uint8)
        variables = dict(self.detector.init(detector_key, image))
        weights, memory = {}, {}
        if self.terms:
            batch = Batch(
                image, jnp.zeros((1, 1, 4)), jnp.zeros((1, 1), int), jnp.ones((1, 1)), image
            )
            _, *views = nn.apply(self._forward, self.detector)(variables, batch, jnp.array(0), key)
            for (name, term), term_key in zip(self.terms.items(), term_keys, strict=True):
                initial = term.init(term_key, *views, jnp.array(0), key)
                weights[name], memory[name] = initial.get("params", {}), initial.get(MEMORY, {})
        return variables, weights, memory

    def __call__(
        self,
        variables: Variables,
        term_weights: Variables,
        memory: Variables,
        batch: Batch,
        step: Array,
        key: Array,
    ) -> Evaluation:
        head_key, *term_keys = (jax.random.fold_in(key, i) for i in range(len(self.terms) + 1))
        forward = nn.apply(self._forward, self.detector)
        head_losses, source, target = forward(variables, batch, step, head_key)
        losses, diagnostics, new_memory = _prefixed("detect", head_losses), {}, {}
        if target:
            diagnostics["target/pseudo_labels"] = (target.boxes.scores > 0).sum(1).mean()
        for (name, term), term_key in zip(self.terms.items(), term_keys, strict=True):
            own = {"params": term_weights[name], MEMORY: memory[name]}
            result, changed = term.apply(own, source, target, step, term_key, mutable=MEMORY)
            losses |= _prefixed(name, result.losses)
            diagnostics |= _prefixed(name, result.diagnostics)
            new_memory[name] = changed.get(MEMORY, {})
        return Evaluation(losses, diagnostics, new_memory)

    def _forward(
        self, detector: Detector, batch: Batch, step: Array, key: Array
    ) -> tuple[dict[str, Array], View, View | None]:
        streams = [batch.images, batch.unlabelled] if self.terms else [batch.images]
        # One pass over both streams. Interleaving, unlike concatenating, moves no image between
        # devices.
        both = detector.pyramid(jnp.stack(streams, 1).reshape(-1, *batch.images.shape[1:]))
        pyramids = [
            {s: x.reshape(-1, len(streams), *x.shape[1:])[:, i] for s, x in both.items()}
            for i in range(len(streams))
        ]
        head = detector.head
        truth = Boxes(batch.boxes, batch.labels, batch.valid.astype(jnp.float32))
        source, target = View(pyramids[0], head(pyramids[0]), truth), None
        if self.terms:
            outputs = head(pyramids[1])
            boxes = self.pseudo_labeller(head.candidates(pyramids[1], outputs), step)
            target = View(pyramids[1], outputs, boxes)
        return head.losses(source.pyramid, source.outputs, truth, key), source, target


def _prefixed(prefix: str, values: Mapping[str, Any]) -> dict[str, Any]:
    return {f"{prefix}/{name}": value for name, value in values.items()}
