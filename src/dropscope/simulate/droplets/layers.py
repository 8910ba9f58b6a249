"""Conversion of a frame's objects to drawing layers, for bright-field and for each kind of fluorescence channel."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from dropscope.core.types import FloatArray
from dropscope.simulate.droplets.settings import DropletSimulation, Rim, SecretionChannel
from dropscope.simulate.paint import EDGE_DISTANCE, Layer, make_disc_profile, make_ring_profile

MIN_FEATURE_PX = 0.45  # Finer features would alias, so they are drawn this wide with a lower amplitude.
SATURATION_DENSITY = 0.12  # Beads occlude those beneath them, so a denser fibre is no brighter in fluorescence.
BUBBLE_DENSITY = 2.5
STAIN_BACKGROUND = 0.02  # Free stain in a droplet, relative to a probe.
FIBRE_PROFILE = np.exp(-1.5 * (EDGE_DISTANCE + 1) ** 5)
BOUND_PROBE_PROFILE = np.exp(-((EDGE_DISTANCE + 1) ** 12))
GRANULE_PROFILE = np.exp(-1.6 * (EDGE_DISTANCE + 1) ** 2)
GRANULES = ((0, 1), (2.4, -0.7), (4.1, 0.6))  # Angle in radians, and relative contrast.


@dataclass
class Frame:
    """The state of everything in view at one time point. Lengths are in pixels."""

    objects: pd.DataFrame
    """Droplets, giant drops and bubbles, with their ground truth."""
    fibres: pd.DataFrame
    """Beadline fibres. `row` indexes `objects`."""
    particles: pd.DataFrame
    """Cells and debris. `row` indexes `objects`."""
    dust: pd.DataFrame
    defocus: FloatArray
    """Signed defocus at each object."""


def make_brightfield_layers(frame: Frame, settings: DropletSimulation) -> list[Layer]:
    """Make the optical-density layers of the bright-field channel.

    Parameters
    ----------
    frame
        The objects to draw.
    settings
        Simulation settings.
    """
    particles = frame.particles.assign(defocus=frame.particles.defocus + frame.defocus[frame.particles.row])
    cell_radius_px = settings.cells.radius * settings.chamber.radius
    return [
        *_make_rim_layers(frame, settings.rim, settings.chamber.radius),
        *_make_particle_layers(particles, cell_radius_px),
        *_make_particle_layers(frame.dust, cell_radius_px / 2),
        _make_fibre_layer(frame.fibres, frame.fibres.density, FIBRE_PROFILE),
    ]


def make_stain_layers(frame: Frame, settings: DropletSimulation) -> list[Layer]:
    """Make the intensity layers of the cell-stain channel.

    Parameters
    ----------
    frame
        The objects to draw.
    settings
        Simulation settings.
    """
    cells = _make_cell_fluorescence_layer(frame.particles, settings.cells.stain)
    return [cells, make_solution_layer(frame, STAIN_BACKGROUND, settings)]


def make_assay_layers(frame: Frame, settings: DropletSimulation, assay: SecretionChannel) -> list[Layer]:
    """Make the intensity layers of a secretion channel: bound probe, free probe and cells.

    Parameters
    ----------
    frame
        The objects to draw.
    settings
        Simulation settings.
    assay
        Settings of the channel.
    """
    excess_intensity = frame.objects[f"{assay.channel}_relocation"].to_numpy()[frame.fibres.row] - 1
    coverage = np.minimum(frame.fibres.density / SATURATION_DENSITY, 1)
    return [
        _make_fibre_layer(frame.fibres, excess_intensity * coverage, BOUND_PROBE_PROFILE, opaque=True),
        make_solution_layer(frame, 1.0, settings),
        _make_cell_fluorescence_layer(frame.particles, assay.cell_brightness),
    ]


def make_barcode_layers(frame: Frame, settings: DropletSimulation, channel: str) -> list[Layer]:
    """Make the intensity layers of a barcode channel.

    Parameters
    ----------
    frame
        The objects to draw.
    settings
        Simulation settings.
    channel
        Name of the channel.
    """
    return [make_solution_layer(frame, frame.objects[f"{channel}_dye"].to_numpy(), settings)]


def _make_rim_layers(frame: Frame, rim: Rim, radius_px: float) -> list[Layer]:
    objects = frame.objects
    min_width = MIN_FEATURE_PX / radius_px
    width = max(rim.width, min_width)
    disc = make_disc_profile(max(rim.width, 1.5 * min_width))
    line = rim.line * rim.width / width * make_ring_profile(0, width)
    shade = rim.shade * np.exp(np.minimum(EDGE_DISTANCE, 0) / rim.shade_width)
    profile = line + (shade + rim.interior) * disc + rim.halo * make_ring_profile(2.5 * width, 1.5 * width + 0.03)
    lensing = 0.25 * line - 0.08 * disc  # A defocused droplet refracts light from its rim to its centre.
    circles = objects.x, objects.y, objects.radius
    # Oblique illumination is imitated by subtracting a shifted copy of the line.
    shifted_circles = objects.x + 0.6 * width * radius_px, objects.y + 0.8 * width * radius_px, objects.radius
    bubble_density = np.where(objects.kind == "bubble", BUBBLE_DENSITY, 0)
    return [
        Layer(profile, 1 + rim.relief, *circles, unit_px=radius_px),
        Layer(line, -rim.relief, *shifted_circles, unit_px=radius_px),
        Layer(lensing, frame.defocus, *circles, unit_px=radius_px),
        Layer(make_disc_profile(0.02) * make_ring_profile(0, 0.3), bubble_density, *circles),
    ]


def _make_fibre_layer(fibres: pd.DataFrame, weight: pd.Series, profile: FloatArray, opaque: bool = False) -> Layer:
    width = np.hypot(fibres.width, 1.5 * MIN_FEATURE_PX)
    weight = weight if opaque else weight * fibres.width / width
    return Layer(profile, weight, fibres.x, fibres.y, fibres.length, width, fibres.angle, opaque=opaque)


def _make_particle_layers(particles: pd.DataFrame, typical_radius_px: float) -> list[Layer]:
    """Draw each particle as a weak lens, whose core is bright on one side of focus and dark on the other."""
    x, y, orientation, defocus = (particles[name].to_numpy() for name in ("x", "y", "orientation", "defocus"))
    radius = np.maximum(particles.radius.to_numpy(), 2 * MIN_FEATURE_PX)
    amplitude = particles.radius.to_numpy() / radius
    elongation = np.sqrt(particles.aspect_ratio)
    ellipses = x, y, radius * elongation, radius / elongation, orientation
    edge_width = min(max(MIN_FEATURE_PX / typical_radius_px, 0.13), 0.3)
    core_density = particles.core - 0.4 * abs(particles.membrane) * np.tanh(defocus)
    layers = [
        Layer(make_disc_profile(1.5 * edge_width), amplitude * particles.body, *ellipses),
        Layer(make_ring_profile(-0.15, edge_width), amplitude * particles.membrane / (1 + 0.3 * defocus**2), *ellipses),
        Layer(make_ring_profile(-1, 0.4), amplitude * core_density, *ellipses),
        Layer(make_ring_profile(0.35, 0.2), amplitude * particles.halo, *ellipses),
    ]
    for angle, contrast in GRANULES:
        granule_x = x + 0.45 * radius * np.cos(orientation + angle)
        granule_y = y + 0.45 * radius * np.sin(orientation + angle)
        density = contrast * particles.granularity * abs(particles.membrane)
        layers.append(Layer(GRANULE_PROFILE, density, granule_x, granule_y, np.maximum(0.4 * radius, 0.8)))
    return layers


def _make_cell_fluorescence_layer(particles: pd.DataFrame, intensity: float) -> Layer:
    cells = particles[particles.cell]
    radius = 0.9 * cells.radius
    elongation = np.sqrt(cells.aspect_ratio)
    profile = 0.97 * np.exp(-1.4 * (EDGE_DISTANCE + 1) ** 2.5) + 0.03 * make_ring_profile(-1, 0.7)
    ellipses = cells.x, cells.y, radius * elongation, radius / elongation, cells.orientation
    return Layer(profile, intensity * cells.stain, *ellipses)


def make_solution_layer(frame: Frame, intensity: float | FloatArray, settings: DropletSimulation) -> Layer:
    """Draw a dissolved dye as a blend of a flat disc and a projected sphere.

    Parameters
    ----------
    frame, settings
        The objects in view, and the experiment.
    intensity
        The brightness of all objects, or of each, shape (n,).
    """
    objects = frame.objects
    dome = settings.optics.dome
    sphere = np.sqrt(np.maximum(1 - (EDGE_DISTANCE + 1) ** 2, 0)) / 0.85
    profile = (1 - dome) * make_disc_profile(1.5 * MIN_FEATURE_PX / settings.chamber.radius) + dome * sphere
    return Layer(profile, intensity * (objects.kind != "bubble"), objects.x, objects.y, objects.radius)
