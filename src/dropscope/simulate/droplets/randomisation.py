"""Domain randomisation: widely varied simulation settings, for training models that generalise across microscopes."""

import numpy as np

from dropscope.simulate.droplets.motion import Chamber
from dropscope.simulate.droplets.settings import Beadline, Cells, DropletSimulation, Optics, Rim


class _ParameterSampler:
    def __init__(self, seed: int) -> None:
        self.rng = np.random.default_rng([seed, 2])

    def uniform(self, low: float, high: float) -> float:
        return float(self.rng.uniform(low, high))

    def log_uniform(self, low: float, high: float) -> float:
        return float(low * (high / low) ** self.rng.random())

    def bernoulli(self, probability: float) -> bool:
        return bool(self.rng.random() < probability)


def sample_simulation(
    seed: int,
    droplets: int = 300,
    frames: int = 1,
    radius: tuple[float, float] = (9, 40),
    beadline: float = 0.5,
    fluorescence_only: float = 0.0,
) -> DropletSimulation:
    """Sample the settings of an experiment whose first channel shows the droplets.

    Parameters
    ----------
    seed
        Seed of the settings and of the simulation.
    droplets
        Approximate number of droplets per frame.
    frames
        Number of frames.
    radius
        Range of the median droplet radius, in pixels.
    beadline
        Probability that the droplets have beadlines.
    fluorescence_only
        Probability that the only channel is a dye. Otherwise the channels are bright-field and a cell stain.
    """
    sampler = _ParameterSampler(seed)
    radius_px = sampler.log_uniform(*radius)
    packing = sampler.uniform(0.55, 0.85)
    side_px = radius_px * np.sqrt(droplets * np.pi / packing)
    chamber = Chamber(
        width=int(side_px * 1.2) + 16,
        height=int(side_px / 1.2) + 16,
        frames=frames,
        radius=radius_px,
        packing=packing,
        size_spread=sampler.log_uniform(0.01, 0.05) if sampler.bernoulli(0.8) else sampler.log_uniform(0.05, 0.25),
        motion=sampler.log_uniform(0.1, 3),
        seed=seed,
    )
    beadline_settings = _sample_beadline(sampler) if sampler.bernoulli(beadline) else None
    settings = DropletSimulation(
        chamber=chamber,
        rim=_sample_rim(sampler),
        beadline=beadline_settings,
        cells=_sample_cells(sampler),
        optics=_sample_optics(sampler),
    )
    if sampler.bernoulli(fluorescence_only):
        return settings.model_copy(update={"brightfield": None, "stain": None, "barcodes": {"Dye": (1.0,)}})
    return settings


def _sample_rim(sampler: _ParameterSampler) -> Rim:
    relief = sampler.uniform(0, 0.8) * sampler.bernoulli(0.2)
    if sampler.bernoulli(0.12):  # Phase contrast.
        return Rim(
            line=sampler.uniform(-0.6, 1.5),
            width=sampler.log_uniform(0.02, 0.07),
            shade=-sampler.uniform(0.3, 1),
            shade_width=sampler.log_uniform(0.08, 0.35),
            interior=sampler.uniform(-0.4, 0.3),
            halo=sampler.uniform(0, 0.6),
        )
    if sampler.bernoulli(0.1):  # A bright rim.
        return Rim(
            line=-sampler.log_uniform(0.25, 1), width=sampler.log_uniform(0.02, 0.07), shade=0, halo=0.05, relief=relief
        )
    is_spherical = sampler.bernoulli(0.35)  # A sphere refracts much more than a flattened droplet.
    return Rim(
        line=sampler.uniform(0, 0.4) if is_spherical else sampler.log_uniform(0.4, 2.2),
        width=sampler.log_uniform(0.015, 0.07),
        shade=sampler.log_uniform(0.3, 1.6) if is_spherical else sampler.uniform(0, 0.4),
        shade_width=sampler.log_uniform(0.06, 0.3),
        interior=sampler.uniform(-0.25, 0.15),
        halo=sampler.uniform(-0.15, 0.03),
        relief=relief,
    )


def _sample_beadline(sampler: _ParameterSampler) -> Beadline:
    if sampler.bernoulli(0.75):  # The magnet is usually aligned with an image axis.
        angle = sampler.uniform(-4, 4) + (90 if sampler.bernoulli(0.8) else 0)
    else:
        angle = sampler.uniform(0, 180)
    return Beadline(
        angle=angle,
        density=sampler.log_uniform(0.5, 2),
        width=sampler.log_uniform(0.04, 0.1),
        splits=sampler.log_uniform(0.15, 1.8),
        strays=sampler.log_uniform(0.1, 2.5),
        change=sampler.log_uniform(0.3, 1.8),
    )


def _sample_cells(sampler: _ParameterSampler) -> Cells:
    contrast = sampler.log_uniform(0.25, 1.4)
    return Cells(
        mean=sampler.log_uniform(0.2, 1.5),
        radius=sampler.log_uniform(0.09, 0.28),
        size_spread=sampler.uniform(0.06, 0.25),
        body=contrast * sampler.uniform(-0.25, 0.9),
        membrane=contrast * sampler.uniform(0.25, 0.9),
        core=contrast * sampler.uniform(-0.8, 0.2),
        halo=contrast * sampler.uniform(-0.3, 0),
        variety=sampler.uniform(0.3, 1),
        on_line=sampler.uniform(0.3, 0.95),
        range=sampler.uniform(0.3, 1),
        mobility=sampler.log_uniform(0.1, 1),
        stain=sampler.log_uniform(0.3, 4),
        stain_spread=sampler.uniform(0.15, 0.6),
        debris=sampler.log_uniform(0.01, 0.8),
    )


def _sample_optics(sampler: _ParameterSampler) -> Optics:
    is_compressed = sampler.bernoulli(0.4)
    return Optics(
        blur_px=sampler.log_uniform(0.3, 1.1),
        ringing=sampler.uniform(0, 1),
        defocus=sampler.log_uniform(0.1, 1),
        uneven_light=sampler.uniform(0, 0.5),
        seams=sampler.uniform(0, 0.15),
        tile_px=int(sampler.log_uniform(200, 2000)),
        flicker=sampler.uniform(0, 0.08),
        bleaching=sampler.uniform(0, 0.08),
        dust=sampler.log_uniform(0.02, 1.5),
        photons=sampler.log_uniform(400, 20_000),
        fluorescence_photons=sampler.log_uniform(80, 3000),
        dome=sampler.uniform(0, 1),
        read_noise=sampler.log_uniform(1, 8),
        offset=sampler.uniform(0, 400),
        bits=8 if is_compressed else 16,
        gamma=sampler.log_uniform(0.6, 1.5) if is_compressed else 1,
        softness_px=sampler.uniform(0.3, 0.8) * is_compressed,
    )
