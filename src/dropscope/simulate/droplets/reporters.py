"""The ground truth and the drawing layers of digital reactions, growing cultures and antigen binding.

Each is a property of an object's own identity, so a product of fusion is sampled anew.
"""

import numpy as np
import pandas as pd

from dropscope.simulate.droplets import layers
from dropscope.simulate.droplets.chemistry import CUBIC_UM_PER_PL
from dropscope.simulate.droplets.reporter_settings import AntigenChannel, Culture, DigitalChannel
from dropscope.simulate.droplets.settings import DropletSimulation, SecretionChannel
from dropscope.simulate.paint import Layer

PL_PER_UL = 1e6
SECONDS_PER_HOUR = 3600
INTERMEDIATE_RANGE = (0.35, 0.7)
CULTURE_RADIUS_FRACTION = 0.92


class Reporters:
    """The targets, cultures and antibodies of all objects.

    Parameters
    ----------
    settings
        The experiment.
    motion
        The result of `simulate_motion`.
    """

    def __init__(self, settings: DropletSimulation, motion: pd.DataFrame) -> None:
        self.settings = settings
        self.rng = np.random.default_rng([settings.chamber.seed, 11])
        objects = motion.groupby("truth")[["radius", "kind"]].first()
        volume_pl = 4 / 3 * np.pi * (objects.radius * settings.pixel_size_um) ** 3 / CUBIC_UM_PER_PL
        self._properties = pd.DataFrame(index=objects.index)
        for digital in settings.digital:
            self._sample_targets(digital, volume_pl)
        if settings.culture:
            self._sample_cultures(settings.culture, objects.kind != "bubble")
        if settings.antigen:
            low, high = np.log(settings.antigen.kd_nm)
            self._properties["kd_nm"] = np.exp(self.rng.uniform(low, high, len(objects)))

    def add_truth(self, objects: pd.DataFrame) -> pd.DataFrame:
        """Add the reporters' columns to one frame's ground truth.

        Parameters
        ----------
        objects
            The objects in view, with `time_s` and the secretion columns.
        """
        objects = objects.join(self._properties, on="truth")
        if culture := self.settings.culture:
            growth_h = (objects.time_s - objects.lag_s).clip(lower=0) / SECONDS_PER_HOUR
            decay = np.exp(-objects.growth_rate_per_h * growth_h)
            inoculum = objects.inoculum.where(objects.inoculum > 0)
            objects["biomass"] = (culture.capacity / (1 + (culture.capacity / inoculum - 1) * decay)).fillna(0)
        if antigen := self.settings.antigen:
            antibody_excess = objects[f"{self.settings.assays[0].channel}_relocation"] - 1
            occupancy = antigen.antigen_nm / (antigen.antigen_nm + objects.kd_nm)
            objects[f"{antigen.channel}_relocation"] = 1 + antigen.gain * occupancy * antibody_excess
        return objects

    def make_brightfield_layers(self, frame: layers.Frame) -> list[Layer]:
        """Draw the cells of the cultures, at independent positions in each frame.

        Parameters
        ----------
        frame
            The objects in view.
        """
        culture = self.settings.culture
        if culture is None:
            return []
        circles = frame.objects[["x", "y", "radius"]].to_numpy()
        x, y, radius = np.repeat(circles, frame.objects.biomass.round().astype(int), axis=0).T
        distance = CULTURE_RADIUS_FRACTION * radius * np.sqrt(self.rng.random(len(x)))
        offset = distance * np.exp(2j * np.pi * self.rng.random(len(x)))
        centres = x + offset.real, y + offset.imag
        return [Layer(layers.GRANULE_PROFILE, culture.cell_density, *centres, culture.cell_radius_px)]

    def make_fluorescence_layers(self, frame: layers.Frame) -> list[list[Layer]]:
        """Make the layers of the digital channels, the culture and the antigen, in that order.

        Parameters
        ----------
        frame
            The objects in view.
        """
        settings = self.settings
        channels = [layers.make_barcode_layers(frame, settings, digital.channel) for digital in settings.digital]
        if (culture := settings.culture) and culture.channel:
            brightness = culture.background + culture.brightness * frame.objects.biomass / culture.capacity
            channels.append([layers.make_solution_layer(frame, brightness.to_numpy(), settings)])
        if settings.antigen:
            channels.append(layers.make_assay_layers(frame, settings, _to_probe(settings.antigen)))
        return channels

    def _sample_targets(self, digital: DigitalChannel, volume_pl: pd.Series) -> None:
        rng = self.rng
        count = len(volume_pl)
        copies = rng.poisson(digital.copies_per_ul * volume_pl / PL_PER_UL)
        is_incomplete = rng.random(count) < digital.intermediate_fraction
        progress = np.where(is_incomplete, rng.uniform(*INTERMEDIATE_RANGE, count), 1) * (copies > 0)
        brightness = digital.negative + progress * (digital.positive - digital.negative)
        self._properties[f"{digital.channel}_copies"] = copies
        self._properties[f"{digital.channel}_dye"] = brightness * rng.lognormal(0, digital.spread, count)

    def _sample_cultures(self, culture: Culture, is_aqueous: pd.Series) -> None:
        rng = self.rng
        count = len(is_aqueous)
        inoculum = rng.poisson(culture.inoculum, count) * is_aqueous
        grows = (inoculum > 0) & (rng.random(count) < culture.viable_fraction)
        self._properties = self._properties.assign(
            inoculum=inoculum,
            growth_rate_per_h=grows * culture.rate_per_h * rng.lognormal(0, culture.rate_spread, count),
            lag_s=SECONDS_PER_HOUR * rng.uniform(*culture.lag_h, count),
        )


def _to_probe(antigen: AntigenChannel) -> SecretionChannel:
    """Describe the antigen as a beadline probe that does not bind to cells."""
    return SecretionChannel(channel=antigen.channel, cell_brightness=0)
