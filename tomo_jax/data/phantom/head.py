"""An axial section of the fetal head. y points to the forehead, along the midline."""

import numpy as np

from .shapes import Part, Tissue, blob, ellipse, mirrored, part, stroke, vary

CLASSES = ("T", "LS", "CP", "CSP", "BM", "S", "C")

_SIZE_SPREAD = 0.1

_SKULL = ellipse(0, 0.335, 0.405)
_FRONTAL_SUTURE = ellipse(0.275 + 0.21j, 0.02, 0.009, 30)
_REAR_SUTURE = ellipse(-0.23 - 0.28j, 0.02, 0.009, 40)
_THALAMUS = blob((0.004, 0.08), (0.1, 0.06), (0.135, -0.04), (0.06, -0.105), (0.004, -0.09))
_THALAMUS_CENTRE = _THALAMUS.mean()
_THALAMUS_CORE = _THALAMUS_CENTRE + 0.87 * (_THALAMUS - _THALAMUS_CENTRE)
_CAVUM = blob(
    (-0.05, 0.06), (0.0, 0.06), (0.05, 0.06), (0.047, 0.0),
    (0.04, -0.06), (0.0, -0.06), (-0.04, -0.06), (-0.047, 0.0),
)  # fmt: skip
_FRONTAL_HORN = stroke(0.02, (0.055, 0.15), (0.07, 0.2), (0.11, 0.235))

_CRANIUM = (
    part((_SKULL * 1.05, Tissue.LUNG)),
    part(
        (_SKULL, Tissue.BONE),
        (_SKULL * 0.96, Tissue.GREY_MATTER),
        (_SKULL * 0.915, Tissue.BRAIN),
        label="S",
        extras=[
            (outline, Tissue.LUNG)
            for suture in (_FRONTAL_SUTURE, _REAR_SUTURE)
            for outline in (suture, mirrored(suture))
        ],
    ),
)

_BRAIN = (
    part(
        (_FRONTAL_HORN, Tissue.GREY_MATTER),
        (mirrored(_FRONTAL_HORN), Tissue.GREY_MATTER),
        missing_rate=0.3,
    ),
    part(
        # The falx, with the short sulci that branch from it.
        (stroke(0.012, (0.0, 0.2), (0.0, 0.37)), Tissue.MEMBRANE),
        (stroke(0.008, (-0.03, 0.275), (0.0, 0.255), (0.03, 0.275)), Tissue.SKIN),
        label="BM",
        missing_rate=0.05,
    ),
    part(
        (0.143j + _CAVUM, Tissue.PLEXUS),
        (0.143j + 0.8 * _CAVUM, Tissue.FLUID),
        label="CSP",
        missing_rate=0.08,
    ),
    part((_THALAMUS, Tissue.LUNG), (_THALAMUS_CORE, Tissue.GREY_MATTER), label="T",
         missing_rate=0.04),
    part((mirrored(_THALAMUS), Tissue.LUNG), (mirrored(_THALAMUS_CORE), Tissue.GREY_MATTER),
         label="T", missing_rate=0.04),
    # As in a real scan, the sulcus and the plexus show in one hemisphere only.
    part(
        (stroke(0.013, (0.27, 0.135), (0.2, 0.14), (0.2, 0.075), (0.21, 0.005), (0.285, 0.0)),
         Tissue.MEMBRANE),
        label="LS",
        missing_rate=0.08,
    ),
    part((ellipse(0.19 - 0.125j, 0.046, 0.095, -22), Tissue.BLOOD)),  # lateral ventricle
    part((ellipse(0.197 - 0.108j, 0.032, 0.066, -22), Tissue.PLEXUS), label="CP",
         missing_rate=0.08),
    part((ellipse(-0.305j, 0.095, 0.045), Tissue.FLUID)),  # cisterna magna
    part(
        # Two bright-rimmed hemispheres, joined by the vermis.
        (ellipse(-0.22j, 0.04, 0.04), Tissue.SKIN),
        (ellipse(0.068 - 0.228j, 0.066, 0.064), Tissue.PLEXUS),
        (ellipse(-0.068 - 0.228j, 0.066, 0.064), Tissue.PLEXUS),
        (ellipse(0.07 - 0.228j, 0.055, 0.055), Tissue.MUSCLE),
        (ellipse(-0.07 - 0.228j, 0.055, 0.055), Tissue.MUSCLE),
        (ellipse(-0.222j, 0.026, 0.04), Tissue.SKIN),
        label="C",
        missing_rate=0.08,
    ),
)  # fmt: skip


def sample(rng: np.random.Generator) -> list[Part]:
    """One fetus's head, in painting order."""
    return [*_CRANIUM, *vary(_BRAIN, rng, _SIZE_SPREAD)]
