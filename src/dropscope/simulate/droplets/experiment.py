"""Time stepping of a simulated experiment: droplet contents, fusion, focus drift and image formation."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from dropscope.core.types import FloatArray, IntArray, PixelArray
from dropscope.simulate.camera import Camera
from dropscope.simulate.droplets import artefacts, layers
from dropscope.simulate.droplets.beads import Beads
from dropscope.simulate.droplets.chemistry import Chemistry
from dropscope.simulate.droplets.fates import CellFates, make_fate_channels
from dropscope.simulate.droplets.layers import Frame
from dropscope.simulate.droplets.particles import Particles, sample_dust
from dropscope.simulate.droplets.reporters import Reporters
from dropscope.simulate.droplets.settings import Beadline, DropletSimulation
from dropscope.simulate.paint import Layer

NO_HOST = -1


class Experiment:
    """The contents of moving droplets, and the camera that images them.

    Parameters
    ----------
    settings
        Simulation settings.
    motion
        Trajectories, as `simulate_motion` returns them.
    """

    def __init__(self, settings: DropletSimulation, motion: pd.DataFrame) -> None:
        self.settings = settings
        self.motion = artefacts.apply_evaporation(motion, settings)
        chamber = settings.chamber
        beadline = settings.beadline
        # Independent random streams keep the droplets identical when the optics or the channels change.
        root_rng = np.random.default_rng([chamber.seed, 1])
        bead_rng, particle_rng, chemistry_rng, self.rng, camera_rng = root_rng.spawn(5)
        object_count = int(motion.truth.to_numpy().max(initial=0)) + 1
        self.beads = Beads(object_count, beadline or Beadline(splits=0, strays=0), bead_rng)
        beadline_offset = self.beads.main_offset if beadline else None
        self.particles = Particles(object_count, settings.cells, beadline_offset, particle_rng)
        cell_droplet = self.particles.table.query("cell").droplet.to_numpy()
        self.chemistry = Chemistry(object_count, cell_droplet, settings, chemistry_rng)
        self.reporters = Reporters(settings, motion)
        self.fates = CellFates(cell_droplet, settings.fates, settings) if settings.fates else None
        if self.fates:
            for secretion in self.chemistry.secretion.values():
                secretion.rate_per_s[self.fates.death_s == 0] = 0
        self.dust = sample_dust(settings, camera_rng)
        self.camera = Camera(chamber.height, chamber.width, settings.optics, camera_rng)
        self.focus = settings.optics.defocus * _sample_focus_drift(chamber.frames, self.rng)
        self.focus_gradient = settings.optics.defocus * self.rng.normal(0, 1, 2) / [chamber.width, chamber.height]
        self._beadline_angle = np.radians(beadline.angle) if beadline else 0.0
        # The object that holds each droplet's initial contents. Bubbles and products of fusion have none of their own.
        self._host = np.arange(object_count)
        self._host[motion.truth[motion.kind == "bubble"]] = NO_HOST
        self._host[motion.fused_into.dropna().to_numpy(int)] = NO_HOST

    def iterate_frames(self) -> Iterator[tuple[int, Frame]]:
        """Advance the experiment, and yield each frame's index and state. It can be iterated once."""
        previous_position = np.full(len(self._host), np.nan, complex)
        for frame_index in range(self.settings.chamber.frames):
            objects = self.motion[self.motion.frame == frame_index].reset_index(drop=True)
            position = np.full_like(previous_position, np.nan)
            position[objects.truth] = objects.x + 1j * objects.y
            if frame_index:
                # Displacement stirs a droplet's contents, and the effect saturates beyond about two diameters.
                displacement = np.nan_to_num(abs(position - previous_position) / (4 * self.settings.chamber.radius))
                agitation = (0.7 + 1.3 * np.tanh(displacement)) * self.rng.lognormal(-0.1, 0.3, len(position))
                self.beads.advance(agitation)
                self.particles.advance(agitation)
            yield frame_index, self._build_frame(frame_index, objects)
            previous_position = position
            for parent, child in objects[["truth", "fused_into"]].dropna().to_numpy(int):
                self._host[self._host == parent] = child

    def render_planes(self, frame_index: int, frame: Frame) -> Iterator[PixelArray]:
        """Render a frame, and yield a plane of shape (y, x) for each of `settings.channels`.

        Parameters
        ----------
        frame_index
            Index of the frame, which determines the defocus and the bleaching.
        frame
            State of the frame.
        """
        settings = self.settings
        defocus = self.focus[frame_index]
        if settings.brightfield is not None:
            exposure = np.exp(settings.optics.flicker * self.camera.rng.standard_normal())
            densities = layers.make_brightfield_layers(frame, settings) + self.reporters.make_brightfield_layers(frame)
            yield self.camera.render_plane(densities, exposure, defocus, brightfield=True)
        channels = [channel for channel in settings.channels if channel != settings.brightfield]
        yield from artefacts.mix_planes(self._render_fluorescence(frame_index, frame, channels), channels, settings)

    def _render_fluorescence(self, frame_index: int, frame: Frame, channels: list[str]) -> Iterator[PixelArray]:
        settings = self.settings
        progress = float(artefacts.compute_progress(frame_index, settings))
        fluorescence = self._make_fluorescence_layers(frame)
        for index, channel in enumerate(channels):
            if settings.artefacts.channel_motion_px:
                displaced = artefacts.displace_frame(frame, frame_index, index + 1, settings)
                fluorescence = self._make_fluorescence_layers(displaced)
            exposure = (1 - settings.artefacts.bleaching.get(channel, settings.optics.bleaching)) ** frame_index
            defocus = abs(self.focus[frame_index]) + progress * settings.artefacts.defocus.get(channel, 0)
            yield self.camera.render_plane(fluorescence[index], exposure, defocus, brightfield=False)

    def _make_fluorescence_layers(self, frame: Frame) -> list[list[Layer]]:
        settings = self.settings
        if settings.fates:
            fluorescence = make_fate_channels(frame, settings.fates, settings)
        else:
            fluorescence = [layers.make_stain_layers(frame, settings)] if settings.stain is not None else []
        dust = [artefacts.make_dust_layer(settings)] if settings.artefacts.dust else []
        fluorescence += [layers.make_assay_layers(frame, settings, assay) + dust for assay in settings.assays]
        fluorescence += [layers.make_barcode_layers(frame, settings, channel) for channel in settings.barcodes]
        fluorescence += self.reporters.make_fluorescence_layers(frame)
        return fluorescence

    def _build_frame(self, frame_index: int, objects: pd.DataFrame) -> Frame:
        chamber = self.settings.chamber
        time_s = frame_index * self.settings.interval_s
        host_row = pd.Index(objects.truth).get_indexer(self._host)

        has_beadline = (host_row >= 0) & (self.settings.beadline is not None)
        fibres = self._transform_to_image(self.beads.compute_state(has_beadline), objects, host_row)
        fibres[["length", "width"]] = fibres[["length", "width"]].mul(fibres.host_radius, axis=0)
        fibres["angle"] = self._beadline_angle + fibres.tilt

        particles = self.particles.compute_state(self.beads.sway)
        if self.fates:
            particles = self.fates.update_particles(particles, time_s)
        particles = self._transform_to_image(particles, objects, host_row)
        particles["radius"] *= chamber.radius

        cell_counts = np.bincount(particles.row[particles.cell], minlength=len(objects))
        chemistry = self.chemistry.compute_truth(objects, host_row, time_s)
        objects = objects.assign(time_s=time_s, cells=cell_counts).join(chemistry)
        objects = self.reporters.add_truth(objects)
        if self.fates:
            objects = objects.join(self.fates.compute_truth(particles, len(objects)))
        centred_xy = objects[["x", "y"]].to_numpy() - [chamber.width / 2, chamber.height / 2]
        return Frame(objects, fibres, particles, self.dust, self.focus[frame_index] + centred_xy @ self.focus_gradient)

    def _transform_to_image(self, contents: pd.DataFrame, objects: pd.DataFrame, host_row: IntArray) -> pd.DataFrame:
        """Select the contents whose host is in view, and convert their coordinates to image pixels."""
        rows = host_row[contents.droplet]
        contents = contents[rows >= 0]
        rows = rows[rows >= 0]
        x, y, radius = objects[["x", "y", "radius"]].to_numpy()[rows].T
        local_position = contents.along.to_numpy() + 1j * contents.across.to_numpy()
        offset = radius * local_position * np.exp(1j * self._beadline_angle)
        return contents.assign(row=rows, x=x + offset.real, y=y + offset.imag, host_radius=radius)


def _sample_focus_drift(frame_count: int, rng: np.random.Generator) -> FloatArray:
    """Sample a linear drift plus jitter, mostly within ±1."""
    return np.linspace(rng.uniform(-1, 1), rng.uniform(-1, 1), frame_count) + rng.normal(0, 0.3, frame_count)
