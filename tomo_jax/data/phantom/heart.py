"""The four-chamber view, in a cross-section of the fetal thorax.

In the thorax, x points to the fetus's left and y to its front. The heart has a frame of its own,
with the crux at the origin, y towards the apex and x towards the left chambers.
"""

import cmath
import math

import numpy as np

from .shapes import Part, Tissue, blob, ellipse, mirrored, part, stroke, vary

CLASSES = ("LA", "RA", "LV", "RV", "VS", "CR", "SP", "DAO", "R")

_CRUX_POSITION = 0.0 + 0.075j
_CRUX_SPREAD = 0.01
_CARDIAC_AXIS_DEGREES = (35.0, 55.0)
_HEART_SCALE = (0.94, 1.04)
_SIZE_SPREAD = 0.06

_RIB = stroke(0.021, (0.15, -0.315), (0.27, -0.25), (0.36, -0.09), (0.345, 0.085))

_THORAX = (
    part(
        (ellipse(-0.015j, 0.405, 0.415), Tissue.SKIN),
        (ellipse(-0.015j, 0.39, 0.4), Tissue.MUSCLE),
        (
            blob(
                (0.0, -0.16), (0.12, -0.31), (0.31, -0.2), (0.35, 0.08), (0.24, 0.28), (0.0, 0.36),
                (-0.24, 0.28), (-0.35, 0.08), (-0.31, -0.2), (-0.12, -0.31),
            ),
            Tissue.LUNG,
        ),
    ),
    # The cartilage at the front of the chest has no box, but looks a little like a rib.
    part((ellipse(0.27 + 0.23j, 0.03, 0.011, -52), Tissue.MEMBRANE), missing_rate=0.5),
    part((ellipse(-0.27 + 0.23j, 0.03, 0.011, 52), Tissue.MEMBRANE), missing_rate=0.5),
    part((_RIB, Tissue.BONE), label="R", missing_rate=0.1),
    part((mirrored(_RIB), Tissue.BONE), label="R", missing_rate=0.1),
    part(
        # Three centres of ossification around the spinal canal.
        (ellipse(-0.295j, 0.045, 0.045), Tissue.GREY_MATTER),
        (ellipse(-0.222j, 0.047, 0.036), Tissue.BONE),
        (ellipse(0.068 - 0.34j, 0.052, 0.021, 50), Tissue.BONE),
        (ellipse(-0.068 - 0.34j, 0.052, 0.021, -50), Tissue.BONE),
        label="SP",
        missing_rate=0.05,
    ),
)  # fmt: skip

_AORTA = part(
    (ellipse(0.082 - 0.158j, 0.043, 0.043), Tissue.SKIN),
    (ellipse(0.082 - 0.158j, 0.035, 0.035), Tissue.BLOOD),
    label="DAO",
    missing_rate=0.08,
)

_HEART_WALL = blob(
    (0.05, 0.31), (0.16, 0.19), (0.19, 0.0), (0.17, -0.15), (0.03, -0.185),
    (-0.16, -0.215), (-0.22, -0.05), (-0.195, 0.12), (-0.08, 0.24),
)  # fmt: skip

_HEART = (
    part((_HEART_WALL * 1.04, Tissue.SKIN), (_HEART_WALL, Tissue.MYOCARDIUM)),
    part(
        (blob((0.005, -0.005), (0.17, 0.005), (0.17, -0.145), (0.005, -0.175)), Tissue.BLOOD),
        label="LA",
        extras=(
            # Two pulmonary veins, and the flap of the foramen ovale, which opens to the left.
            (stroke(0.022, (0.12, -0.085), (0.17, -0.095), (0.215, -0.085)), Tissue.BLOOD),
            (stroke(0.022, (0.06, -0.12), (0.05, -0.17), (0.025, -0.205)), Tissue.BLOOD),
            (stroke(0.006, (0.005, -0.13), (0.045, -0.11), (0.05, -0.07)), Tissue.SEPTUM),
        ),
        missing_rate=0.06,
    ),
    part(
        (blob((-0.005, 0.005), (-0.19, 0.015), (-0.175, -0.185), (-0.005, -0.175)), Tissue.BLOOD),
        label="RA",
        missing_rate=0.05,
    ),
    part(
        # Long and smooth-walled, it reaches the apex.
        (
            blob((0.015, 0.0), (0.155, 0.0), (0.135, 0.15), (0.045, 0.285), (0.018, 0.17)),
            Tissue.BLOOD,
        ),
        label="LV",
    ),
    part(
        # Short and round, with the moderator band across its tip.
        (
            blob((-0.015, 0.018), (-0.185, 0.012), (-0.17, 0.15), (-0.015, 0.235)),
            Tissue.BLOOD,
        ),
        label="RV",
        extras=((stroke(0.02, (-0.02, 0.135), (-0.07, 0.15), (-0.125, 0.14)), Tissue.PLEXUS),),
    ),
    part((stroke(0.036, (0.0, 0.02), (0.0, 0.13), (-0.006, 0.245)), Tissue.SEPTUM), label="VS"),
    part(
        # The septa meet the valves; the tricuspid sits nearer the apex than the mitral.
        (stroke(0.016, (0.0, -0.07), (0.0, 0.06)), Tissue.MEMBRANE),
        (stroke(0.013, (0.0, -0.008), (0.04, -0.008), (0.072, 0.004)), Tissue.MEMBRANE),
        (stroke(0.013, (0.0, 0.01), (-0.04, 0.01), (-0.072, 0.022)), Tissue.MEMBRANE),
        label="CR",
        missing_rate=0.05,
    ),
    # The valves' outer leaflets.
    part(
        (stroke(0.008, (0.16, -0.01), (0.12, -0.004), (0.09, 0.014)), Tissue.SKIN),
        (stroke(0.008, (-0.18, 0.0), (-0.13, 0.008), (-0.095, 0.028)), Tissue.SKIN),
    ),
)


def sample(rng: np.random.Generator) -> list[Part]:
    """One fetus's thorax, in painting order."""
    axis = math.radians(rng.uniform(*_CARDIAC_AXIS_DEGREES))
    turn = cmath.rect(rng.uniform(*_HEART_SCALE), -axis)
    crux = _CRUX_POSITION + complex(*rng.uniform(-_CRUX_SPREAD, _CRUX_SPREAD, 2))
    heart = [piece.at(piece.outlines * turn + crux) for piece in _HEART]
    return vary([*_THORAX, *heart, _AORTA], rng, _SIZE_SPREAD)
