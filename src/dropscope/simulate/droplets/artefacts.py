"""Artefacts of a real microscope that disturb the fluorescence channels. `Artefacts` turns each of them on."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import cv2
import numpy as np
import pandas as pd

from dropscope.core.types import ComplexArray, FloatArray, PixelArray
from dropscope.simulate.camera import FULL_SCALE_12_BIT
from dropscope.simulate.droplets.layers import GRANULE_PROFILE, Frame
from dropscope.simulate.droplets.settings import DropletSimulation
from dropscope.simulate.paint import Layer

RANDOM_STREAM = 16
FLOW_WAVELENGTH_RADII = 50
DUST_RADIUS_RADII = 0.12
DUST_BRIGHTNESS = 4
"""Relative to a droplet's probe."""


def compute_progress(frame_index: FloatArray | int, settings: DropletSimulation) -> FloatArray:
    """Compute the elapsed fraction of the movie.

    Parameters
    ----------
    frame_index, settings
        Frames of any shape, and the experiment.
    """
    return np.asarray(frame_index) / max(settings.chamber.frames - 1, 1)


def apply_evaporation(motion: pd.DataFrame, settings: DropletSimulation) -> pd.DataFrame:
    """Shrink every object by the volume that it has lost.

    Parameters
    ----------
    motion, settings
        One row per object and frame, and the experiment.
    """
    relative_volume = 1 - settings.artefacts.evaporation * compute_progress(motion.frame.to_numpy(), settings)
    return motion.assign(radius=motion.radius * np.cbrt(relative_volume)) if settings.artefacts.evaporation else motion


def displace_frame(frame: Frame, frame_index: int, exposure_count: int, settings: DropletSimulation) -> Frame:
    """Move the droplets and their contents along a smooth flow, as between the exposures of one time point.

    Parameters
    ----------
    frame, frame_index
        The state at the first exposure, and its index.
    exposure_count
        The number of exposures since the first.
    settings
        The experiment.
    """
    rng = np.random.default_rng([settings.chamber.seed, RANDOM_STREAM, frame_index])
    position = (frame.objects.x + 1j * frame.objects.y).to_numpy() / (FLOW_WAVELENGTH_RADII * settings.chamber.radius)
    direction = 2 * np.pi * ((position * np.exp(2j * np.pi * rng.random())).real + rng.random())
    step = exposure_count * settings.artefacts.channel_motion_px * np.exp(1j * direction)

    def move(table: pd.DataFrame, shift: ComplexArray) -> pd.DataFrame:
        return table.assign(x=table.x + shift.real, y=table.y + shift.imag)

    return replace(
        frame,
        objects=move(frame.objects, step),
        fibres=move(frame.fibres, step[frame.fibres.row]),
        particles=move(frame.particles, step[frame.particles.row]),
    )


def make_dust_layer(settings: DropletSimulation) -> Layer:
    """Draw the fluorescent particles that are fixed to the chamber.

    Parameters
    ----------
    settings
        The experiment.
    """
    chamber = settings.chamber
    rng = np.random.default_rng([chamber.seed, RANDOM_STREAM])
    count = rng.poisson(settings.artefacts.dust * chamber.width * chamber.height / (np.pi * chamber.radius**2))
    x, y = rng.uniform(0, [chamber.width, chamber.height], (count, 2)).T
    brightness = DUST_BRIGHTNESS * rng.lognormal(0, 0.5, count)
    return Layer(GRANULE_PROFILE, brightness, x, y, DUST_RADIUS_RADII * chamber.radius)


def mix_planes(
    planes: Iterator[PixelArray], channels: Sequence[str], settings: DropletSimulation
) -> Iterator[PixelArray]:
    """Add spillover between the channels, and the glow that scattered light casts around each droplet.

    Parameters
    ----------
    planes
        The fluorescence channels, each of shape (y, x). They are held in memory together if they are mixed.
    channels
        Their names.
    settings
        The experiment.
    """
    artefacts = settings.artefacts
    if not (artefacts.spillover or artefacts.glow):
        yield from planes
        return
    full_scale = 2**settings.optics.bits - 1
    offset = settings.optics.offset * min(1, full_scale / FULL_SCALE_12_BIT)
    recorded = dict(zip(channels, planes, strict=True))
    signals = {channel: plane.astype(np.float32) - offset for channel, plane in recorded.items()}
    for channel, plane in recorded.items():
        mixed = signals[channel] + sum(row.get(channel, 0) * signals[name] for name, row in artefacts.spillover.items())
        if artefacts.glow:
            mixed += artefacts.glow * (cv2.GaussianBlur(mixed, (0, 0), settings.chamber.radius) - mixed)
        yield np.rint(mixed + offset).clip(0, full_scale).astype(plane.dtype)
