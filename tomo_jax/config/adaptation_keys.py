"""The keys of the parts of adaptation."""

from tomo_jax.config.rules import (
    NOT_NEGATIVE,
    PATH,
    POSITIVE,
    SHARE,
    SWITCH,
    TEXT,
    Key,
    Rule,
    one_of,
    whole,
)

PROBLEMS = (
    "entropic",
    "divergence",
    "unbalanced",
    "low_rank",
    "sliced",
    "gromov_wasserstein",
    "fused_gromov_wasserstein",
)
COSTS = ("sqeuclidean", "cosine")
OWN_TERMS, OWN_FILE = "adapt.terms", "adapt.own_file"

BUILT_IN_CHOICES: dict[str, tuple[str, ...]] = {
    **{f"{term}.problem": PROBLEMS for term in ("tkt", "mkt", "gm")},
    **{f"{term}.cost": COSTS for term in ("tkt", "mkt", "gm")},
    OWN_TERMS: (),
}
"""The keys that may also name code in the config file."""


def _transport_keys(term: str) -> dict[str, Key]:
    def choice(names: tuple[str, ...], what: str) -> Key:
        wording = f"{', '.join(names)}, or a function of the config file"
        rule = Rule(str, str.isidentifier, f"one of {wording}")
        return Key(rule, names[0], f"{term.upper()}'s {what}: {wording}.")

    return {
        f"{term}.problem": choice(PROBLEMS, "transport"),
        f"{term}.cost": choice(COSTS, "cost between nodes"),
    }


# fmt: off
ADAPTATION_KEYS: dict[str, Key] = {
    "adapt.threshold": Key(SHARE, 0.65, "The least score of a pseudo-label."),
    "adapt.burn_in": Key(SHARE, 0.2, "The share of the run before pseudo-labels count."),
    "adapt.ramp": Key(SHARE, 0.2, "The share of the run over which their weight then rises."),
    "adapt.grid": Key(whole(3, 8), None, "Nodes a side on P3; P4 has one fewer, and P5 two."),
    "adapt.max_instances": Key(whole(1, 32), 4, "The most boxes of a class that become nodes."),
    "adapt.epsilon": Key(POSITIVE, 0.05, "Sinkhorn's ε, for costs from 0 to 4."),
    "adapt.iterations": Key(whole(1), 300, "Sinkhorn iterations, or steps of low-rank descent."),
    "adapt.tolerance": Key(POSITIVE, 1e-3, "The marginal error that counts as converged."),
    "adapt.gradient": Key(
        one_of("auto", "implicit", "envelope", "unroll"), "auto",
        "How transport is differentiated; `auto` is implicit, where the problem has it."),
    "adapt.rho": Key(POSITIVE, 1.0, "Unbalanced transport's penalty on mass that stays put."),
    "adapt.alpha": Key(SHARE, 0.5, "The share of the edges in fused Gromov-Wasserstein."),
    "adapt.linearisations": Key(whole(1), 10, "Sinkhorn problems in a Gromov-Wasserstein one."),
    "adapt.rank": Key(whole(1, 256), 4, "The rank of a low-rank plan."),
    "adapt.directions": Key(whole(1, 4096), 64, "Sliced transport's lines, drawn at each step."),
    OWN_TERMS: Key(TEXT, "", "Further terms that the config file defines, with commas."),
    OWN_FILE: Key(TEXT, "", "Filled in for you: the file whose code the keys name.", local=True),

    "tkt.enabled": Key(SWITCH, None, "Topology knowledge transfer."),
    "tkt.weight": Key(NOT_NEGATIVE, 0.1, "α of Eq. 10."),
    "tkt.bank_momentum": Key(SHARE, 0.95, "The share of a bank's centroid that an update keeps."),
    "tkt.class_cost": Key(NOT_NEGATIVE, 0.0, "The extra cost of matching different classes."),
    **_transport_keys("tkt"),

    "mkt.enabled": Key(SWITCH, None, "Morphology knowledge transfer."),
    "mkt.weight": Key(NOT_NEGATIVE, 0.1, "β of Eq. 10."),
    "mkt.edge_norm": Key(
        one_of("softmax", "layer"), "softmax", "MAGNN's edges; `layer` is the printed form."),
    **_transport_keys("mkt"),

    "ne.enabled": Key(SWITCH, None, "Numerical equilibrium: histogram matching."),
    "ne.direction": Key(
        one_of("source_to_target", "target_to_source"), "source_to_target",
        "Which image takes the other's histogram."),
    "ne.probability": Key(SHARE, None, "The share of pairs that are matched."),
    "ne.black_level": Key(whole(0, 254), 8, "Grey levels up to this are background."),

    "sm.enabled": Key(SWITCH, None, "Sub-structure matching: the angles between structures."),
    "sm.weight": Key(NOT_NEGATIVE, 0.1, "The weight of SM's loss."),

    "gm.enabled": Key(SWITCH, None, "Global-structure matching."),
    "gm.weight": Key(NOT_NEGATIVE, 0.1, "The weight of GM's two losses."),
    "gm.class_cost": Key(NOT_NEGATIVE, 0.0, "The extra cost of matching different classes."),
    **_transport_keys("gm"),

    "adversarial.enabled": Key(SWITCH, None, "A domain discriminator on each pyramid level."),
    "adversarial.weight": Key(NOT_NEGATIVE, 0.1, "The strength of the reversed gradient."),

    "teacher.enabled": Key(SWITCH, None, "The averaged weights label the target's weak view."),
    "teacher.weight": Key(NOT_NEGATIVE, 1.0, "The weight of the class losses on its boxes."),
    "teacher.burn_in": Key(SHARE, 0.6, "The share of the run before those losses count."),

    "self_training.enabled": Key(SWITCH, False, "The model labels the target, and learns that."),
    "self_training.start": Key(SHARE, 0.6, "The share of the run after which it does."),
    "self_training.below": Key(
        POSITIVE, 0.8, "It does only if the target's index is below this share of the source's."),
    "self_training.share": Key(SHARE, 0.4, "The most trusted share of the expected boxes is kept."),
    "self_training.hide": Key(SHARE, 0.5, "The chance that one of them is covered and unlabelled."),

    "few.labels": Key(PATH, None, "Labelled target images, to learn as well.", local=True),
    "few.count": Key(whole(1), None, "Learn so many of them, or of the target's train split."),
}
# fmt: on
