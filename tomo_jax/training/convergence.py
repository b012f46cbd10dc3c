"""Says which terms' transport solvers did not converge."""

from collections.abc import Mapping

# A few problems just short of the tolerance do not steer the training. Many do, or a few far off.
_LIMITS = {
    "unconverged": (0.25, "{:.0%} of its problems missed adapt.tolerance"),
    "marginal_error": (0.01, "its mean marginal error is {:.2g}"),
}


def convergence_notes(scalars: Mapping[str, float]) -> list[str]:
    """A note for each term whose solver did not converge, from scalars as a run logs them."""
    return list(notes_by_term(scalars).values())


def notes_by_term(scalars: Mapping[str, float]) -> dict[str, str]:
    notes = {}
    for term in dict.fromkeys(name.rpartition("/")[0] for name in scalars):
        faults = [
            wording.format(value)
            for measure, (limit, wording) in _LIMITS.items()
            if not (value := scalars.get(f"{term}/{measure}", 0)) <= limit
        ]
        if faults:
            notes[term] = (
                f"The transport solver of {term} did not converge ({', and '.join(faults)}), so "
                "its gradient is inexact. Raise adapt.iterations or adapt.epsilon, or for "
                "Gromov-Wasserstein adapt.linearisations."
            )
    return notes
