"""Says which terms' transport solvers did not converge."""

from collections.abc import Mapping

_SUFFIX = "/unconverged"
# The odd hard problem, with two nearly equal best plans, does not steer the training.
_TOLERATED_SHARE = 0.05


def unconverged_terms(scalars: Mapping[str, float]) -> list[str]:
    return [
        name.removesuffix(_SUFFIX)
        for name, share in scalars.items()
        if name.endswith(_SUFFIX) and not share <= _TOLERATED_SHARE
    ]


def convergence_notes(scalars: Mapping[str, float]) -> list[str]:
    """A note for each term that left more than a few problems short of `adapt.tolerance`."""
    return [convergence_note(term, scalars) for term in unconverged_terms(scalars)]


def convergence_note(term: str, scalars: Mapping[str, float]) -> str:
    error = scalars.get(f"{term}/marginal_error")
    detail = "" if error is None else f" (mean marginal error {error:.2g})"
    return (
        f"The transport solver of {term} did not converge on {scalars[term + _SUFFIX]:.0%} of its "
        f"problems{detail}, so its gradient is inexact. Raise adapt.iterations or adapt.epsilon, "
        "or for Gromov-Wasserstein adapt.linearisations."
    )
