"""Builds the adaptation terms that a config switches on."""

import dataclasses
import inspect
from collections.abc import Mapping
from typing import Any

import flax.linen as nn
from ml_collections import ConfigDict

from tomo_jax import ot
from tomo_jax.adaptation.adversarial import DomainAdversary
from tomo_jax.adaptation.m3.global_structure import GlobalStructureMatching
from tomo_jax.adaptation.m3.substructure import SubstructureMatching
from tomo_jax.adaptation.matching import Matcher
from tomo_jax.adaptation.nodes import NodeSampler
from tomo_jax.adaptation.tomo.morphology import MorphologyTransfer
from tomo_jax.adaptation.tomo.topology import TopologyTransfer
from tomo_jax.config.adaptation_keys import ADAPTATION_KEYS, BUILT_IN_CHOICES, COSTS
from tomo_jax.config.own_code import own_objects
from tomo_jax.config.presets import PARTS
from tomo_jax.config.settings import flatten
from tomo_jax.errors import UserError


def sees_target(config: ConfigDict) -> bool:
    """Whether target images enter every step.

    NE only borrows their histograms, and self-training takes those that have pseudo-labels.
    """
    parts = (part for part in PARTS if part not in ("ne", "self_training"))
    return bool(config.adapt.terms) or any(config[part].enabled for part in parts)


def uses_target(config: ConfigDict) -> bool:
    return bool(config.adapt.terms) or any(config[part].enabled for part in PARTS)


def needs_rehearsal(config: ConfigDict) -> bool:
    """Whether the terms hold the user's code, or choices that may not go together."""
    values = flatten(config)
    return any(values[name] != ADAPTATION_KEYS[name].default for name in BUILT_IN_CHOICES)


def build_terms(config: ConfigDict, counts: tuple[int, ...]) -> dict[str, nn.Module]:
    data, adapt, tkt, mkt, gm = config.data, config.adapt, config.tkt, config.mkt, config.gm
    grids = tuple(range(adapt.grid - 2, adapt.grid + 1))
    sampler = NodeSampler(len(counts), max(counts), grids[-config.model.levels :])
    # GM's graph spans all structures, so it takes fewer nodes from each.
    coarse_sampler = dataclasses.replace(sampler, grids=grids[:2])
    matcher = Matcher(
        adapt.epsilon, adapt.iterations, gradient=adapt.gradient, tolerance=adapt.tolerance
    )

    def matcher_of(part: ConfigDict) -> Matcher:
        return dataclasses.replace(
            matcher,
            problem=_problems(adapt).get(part.problem) or _own(part.problem, adapt),
            cost=part.cost if part.cost in COSTS else _own(part.cost, adapt),
            class_cost=part.get("class_cost", 0.0),
        )

    # GM's edges have no gradient, so comparing them alone would train nothing.
    compares_edges = gm.problem != "gromov_wasserstein"
    built_in = {
        "tkt": TopologyTransfer(sampler, matcher_of(tkt), tkt.weight, tkt.bank_momentum),
        "mkt": MorphologyTransfer(sampler, matcher_of(mkt), mkt.weight, mkt.edge_norm),
        "sm": SubstructureMatching(counts, config.sm.weight, data.any_angle, data.flip),
        "gm": GlobalStructureMatching(coarse_sampler, matcher_of(gm), gm.weight, compares_edges),
        "adversarial": DomainAdversary(config.adversarial.weight, config.model.tower_depth),
    }
    terms = {name: term for name, term in built_in.items() if config[name].enabled}
    offered = {"sampler": sampler, "matcher": matcher, "counts": counts}
    own = own_objects(adapt.terms, adapt.own_file)
    return terms | {name: _own_term(name, given, offered) for name, given in own.items()}


def _problems(adapt: ConfigDict) -> dict[str, ot.Problem]:
    return {
        "entropic": ot.Entropic(),
        "divergence": ot.Divergence(),
        "unbalanced": ot.Unbalanced(adapt.rho),
        "low_rank": ot.LowRank(adapt.rank),
        "sliced": ot.Sliced(adapt.directions),
        "gromov_wasserstein": ot.GromovWasserstein(adapt.linearisations),
        "fused_gromov_wasserstein": ot.FusedGromovWasserstein(adapt.alpha, adapt.linearisations),
    }


def _own(reference: str, adapt: ConfigDict) -> Any:
    (function,) = own_objects(reference, adapt.own_file).values()
    return function


def _own_term(name: str, given: Any, offered: Mapping[str, Any]) -> nn.Module:
    """A module as it is, or from a class or function that is passed what it asks for by name."""
    if isinstance(given, nn.Module):
        return given
    try:
        asked = inspect.signature(given).parameters
        term = given(**{part: value for part, value in offered.items() if part in asked})
        if not isinstance(term, nn.Module):
            raise TypeError(f"it returned {type(term).__name__}")
    except Exception as error:  # It is the user's program, and may raise anything.
        raise UserError(
            f"adapt.terms: {name} must be a Flax module, or make one from any of the arguments "
            f"{', '.join(offered)}. It failed with {type(error).__name__}: {error}"
        ) from error
    return term
