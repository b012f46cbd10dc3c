"""Independent implementations that several test files compare with."""

import numpy as np
from scipy.special import rel_entr

import ot as pot


def pot_solution(costs, a, b, epsilon):
    """POT's plan, and its value ⟨P, C⟩ + ε·KL(P ‖ a⊗b), in float64."""
    costs, a, b = (np.asarray(array, np.float64) for array in (costs, a, b))
    a, b = a / a.sum(), b / b.sum()
    plan = pot.sinkhorn(a, b, costs, epsilon, numItermax=20_000, stopThr=1e-9, warn=False)
    return plan, (plan * costs).sum() + epsilon * rel_entr(plan, np.outer(a, b)).sum()
