"""The simulated scanners' settings. Lengths are in image heights unless they say otherwise."""

import dataclasses

import numpy as np

HEIGHT, WIDTH = 240, 320


@dataclasses.dataclass(frozen=True)
class Scanner:
    """A convex probe and the processing behind it."""

    fan_degrees: float
    apex_height: float  # of the point the beams spread from, above the image's top edge
    zoom: float
    pulse_sigma: float  # the point-spread function along the beam, in samples
    beam_sigma: float  # and across it, in scan lines, so that it widens with depth
    shadow_db: float  # the most that bone can take from the echoes behind it
    clutter_db: float  # haze from reverberation near the probe, relative to bone's echo
    noise_db: float  # electronic noise, relative to bone's echo
    gain_db: float
    depth_gain_db: float  # from top to bottom: attenuation less the time-gain compensation
    focus_gain_db: float  # of the middle depths over both ends
    dynamic_range_db: float
    gamma: float
    speckle_reduction: float  # from 0, raw speckle, to 1
    edge_enhancement: float
    depth_ruler: bool
    grey_bar: bool

    def adjusted(self, rng: np.random.Generator) -> "Scanner":
        """The settings for one image, as an operator might have nudged them."""
        nudges = rng.uniform(-1, 1, len(_SPREADS))
        settings = {
            name: getattr(self, name) + spread * float(nudge)
            for (name, spread), nudge in zip(_SPREADS.items(), nudges, strict=True)
        }
        return dataclasses.replace(self, **settings)


_SPREADS = {
    "fan_degrees": 3.0,
    "pulse_sigma": 0.08,
    "beam_sigma": 0.12,
    "shadow_db": 2.0,
    "clutter_db": 2.5,
    "gain_db": 2.5,
    "depth_gain_db": 2.5,
    "dynamic_range_db": 3.0,
    "gamma": 0.06,
    "speckle_reduction": 0.06,
}

SCANNERS: dict[str, Scanner] = {
    # High frequency, smoothed, with strong contrast.
    "c1": Scanner(
        fan_degrees=66.0,
        apex_height=0.6,
        zoom=1.0,
        pulse_sigma=0.75,
        beam_sigma=1.25,
        shadow_db=11.0,
        clutter_db=-46.0,
        noise_db=-58.0,
        gain_db=3.0,
        depth_gain_db=0.0,
        focus_gain_db=2.0,
        dynamic_range_db=58.0,
        gamma=1.75,
        speckle_reduction=0.45,
        edge_enhancement=0.0,
        depth_ruler=False,
        grey_bar=True,
    ),
    # Low frequency and a wide fan: coarse, sharpened speckle, hazy fluid and deep shadows.
    "c2": Scanner(
        fan_degrees=82.0,
        apex_height=0.3,
        zoom=0.92,
        pulse_sigma=1.1,
        beam_sigma=1.7,
        shadow_db=15.0,
        clutter_db=-40.0,
        noise_db=-53.0,
        gain_db=6.0,
        depth_gain_db=-6.0,
        focus_gain_db=4.0,
        dynamic_range_db=50.0,
        gamma=1.1,
        speckle_reduction=0.3,
        edge_enhancement=0.2,
        depth_ruler=True,
        grey_bar=False,
    ),
}
