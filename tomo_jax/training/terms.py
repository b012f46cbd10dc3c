"""Builds the adaptation terms that a config switches on."""

import dataclasses

import flax.linen as nn
from ml_collections import ConfigDict

from tomo_jax.adaptation.adversarial import DomainAdversary
from tomo_jax.adaptation.m3.global_structure import GlobalStructureMatching
from tomo_jax.adaptation.m3.substructure import SubstructureMatching
from tomo_jax.adaptation.matching import Matcher
from tomo_jax.adaptation.nodes import NodeSampler
from tomo_jax.adaptation.tomo.morphology import MorphologyTransfer
from tomo_jax.adaptation.tomo.topology import TopologyTransfer
from tomo_jax.config.presets import PARTS


def sees_target(config: ConfigDict) -> bool:
    """Whether target images enter the step. NE only borrows their histograms."""
    return any(config[part].enabled for part in PARTS if part != "ne")


def build_terms(config: ConfigDict, counts: tuple[int, ...]) -> dict[str, nn.Module]:
    data, adapt, tkt, mkt = config.data, config.adapt, config.tkt, config.mkt
    sampler = NodeSampler(len(counts), max(counts), tuple(range(adapt.grid - 2, adapt.grid + 1)))
    # GM's graph spans all structures, so it takes fewer nodes from each.
    coarse_sampler = dataclasses.replace(sampler, grids=sampler.grids[:2])
    matcher = Matcher(adapt.epsilon, adapt.iterations)
    terms = {
        "tkt": TopologyTransfer(sampler, matcher, tkt.weight, tkt.bank_momentum, tkt.class_cost),
        "mkt": MorphologyTransfer(sampler, matcher, mkt.weight, mkt.edge_norm),
        "sm": SubstructureMatching(counts, config.sm.weight, data.any_angle, data.flip),
        "gm": GlobalStructureMatching(coarse_sampler, matcher, config.gm.weight),
        "adversarial": DomainAdversary(config.adversarial.weight, config.model.tower_depth),
    }
    return {name: term for name, term in terms.items() if config[name].enabled}
