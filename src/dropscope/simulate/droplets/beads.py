"""Beadlines as bundles of fibres, whose shapes follow a hierarchical AR(1) process.

Coordinates are in droplet radii, `along` and `across` the magnetic field.
"""

import numpy as np
import pandas as pd

from dropscope.core.types import BoolArray, FloatArray
from dropscope.simulate.droplets.settings import Beadline

FIBRES_PER_BUNDLE = 4
CLUMPS_PER_BUNDLE = 3  # Short, faint and more mobile fibres.
MAX_SPLITS = 5
SWAY_CORRELATION = 0.6
DEFORMATION_CORRELATION = 0.75
# Scales of one frame's innovation in (across, along, log length, log density). The line's first is a strain.
LINE_STEP_SCALE = np.array([[0.04], [0.015], [0.015], [0.03]], np.float32)
BUNDLE_STEP_SCALE = np.array([[0.007], [0.015], [0.02], [0.05]], np.float32)
FIBRE_STEP_SCALE = np.array([[0.008], [0.025], [0.04], [0.14]], np.float32)


class Beads:
    """The beadlines of all droplets.

    Parameters
    ----------
    droplet_count
        Number of droplets.
    settings
        Beadline settings.
    rng
        Random generator.

    Attributes
    ----------
    main_offset
        Initial `across` coordinate of each droplet's heaviest bundle, shape (droplets,).
    sway
        Current `across` displacement of each whole line, shape (droplets,).
    """

    def __init__(self, droplet_count: int, settings: Beadline, rng: np.random.Generator) -> None:
        self.settings = settings
        self.rng = rng
        bundles = _sample_bundles(droplet_count, settings, rng)
        self.main_offset = bundles.groupby("droplet").across.first().to_numpy()
        strays = _sample_stray_fibres(droplet_count, settings, rng)
        strays["bundle"] = len(bundles) + strays.index
        self.fibres = pd.concat([_sample_fibres(bundles, settings, rng), strays], ignore_index=True)
        self.sway = np.zeros(droplet_count)
        self._deformation = np.zeros((4, len(self.fibres)), np.float32)
        self.advance(np.full(droplet_count, 1.3))  # Start near the stationary distribution.

    def advance(self, agitation: FloatArray) -> None:
        """Advance by one frame. Lines and bundles take heavy-tailed steps, so they occasionally jump.

        Parameters
        ----------
        agitation
            Factor on each droplet's step, shape (droplets,).
        """
        droplet, bundle, mobility = (self.fibres[name].to_numpy() for name in ("droplet", "bundle", "mobility"))
        sway_step = self.settings.sway * agitation**1.5 * self.rng.standard_t(5, len(agitation))
        self.sway = SWAY_CORRELATION * self.sway + sway_step
        line_noise = self.rng.standard_normal((4, len(agitation)), np.float32)[:, droplet]
        line_noise[0] *= self.fibres.across
        bundle_noise = self.rng.standard_t(4, (4, bundle.max() + 1)).astype(np.float32)[:, bundle]
        fibre_noise = self.rng.standard_normal(self._deformation.shape, np.float32) * (1 + mobility)
        step = LINE_STEP_SCALE * line_noise + BUNDLE_STEP_SCALE * bundle_noise + FIBRE_STEP_SCALE * fibre_noise
        innovation = self.settings.change * agitation[droplet] * step
        self._deformation = DEFORMATION_CORRELATION * self._deformation + innovation

    def compute_state(self, droplet_mask: BoolArray) -> pd.DataFrame:
        """Compute the current geometry of the fibres, clipped to their droplets.

        Parameters
        ----------
        droplet_mask
            The droplets to include, shape (droplets,).
        """
        fibre_mask = droplet_mask[self.fibres.droplet]
        fibres = self.fibres[fibre_mask]
        across_shift, along_shift, log_length, log_density = self._deformation[:, fibre_mask]
        across = np.clip(fibres.across.to_numpy() + across_shift + self.sway[fibres.droplet], -0.8, 0.8)
        half_chord = 0.97 * np.sqrt(1 - across**2)
        length = np.minimum(fibres.length.to_numpy() * np.exp(log_length), 1) * half_chord
        along = np.clip(fibres.along.to_numpy() + along_shift, length - half_chord, half_chord - length)
        density = fibres.density * np.exp(log_density.clip(-3, 1))
        return fibres.assign(across=across, along=along, length=length, density=density)


def _sample_bundles(droplet_count: int, settings: Beadline, rng: np.random.Generator) -> pd.DataFrame:
    """Sample each droplet's bundles, heaviest first."""
    bundle_counts = 1 + rng.binomial(MAX_SPLITS, settings.splits / MAX_SPLITS, droplet_count)
    droplet = np.repeat(np.arange(droplet_count), bundle_counts)
    count = len(droplet)
    mass = rng.gamma(2.5, size=count)
    mass /= np.bincount(droplet, mass)[droplet]
    # Bundles repel each other, and their centre of mass is near the droplet's centre.
    across = np.cumsum(rng.uniform(0.2, 0.5, count))
    across -= np.bincount(droplet, across * mass)[droplet]
    across = across / np.maximum(bundle_counts / 3.5, 1)[droplet] + rng.normal(0, 0.05, droplet_count)[droplet]
    mass *= rng.lognormal(0, 0.15, droplet_count)[droplet]
    columns = {
        "droplet": droplet,
        "across": across,
        "mass": mass,
        "fibre_spacing": rng.lognormal(0, 0.45, count),
        "along": rng.normal(0, 0.08, count),
        "length": rng.uniform(0.85, 1.1, count) * mass**0.08,
        "tilt": rng.normal(0, 0.015, count),
    }
    return pd.DataFrame(columns).sort_values(["droplet", "mass"], ascending=[True, False], ignore_index=True)


def _sample_fibres(bundles: pd.DataFrame, settings: Beadline, rng: np.random.Generator) -> pd.DataFrame:
    parent = bundles.loc[bundles.index.repeat(FIBRES_PER_BUNDLE + CLUMPS_PER_BUNDLE)]
    count = len(parent)
    is_clump = np.resize(np.arange(FIBRES_PER_BUNDLE + CLUMPS_PER_BUNDLE) >= FIBRES_PER_BUNDLE, count)
    nominal_offsets = np.r_[np.linspace(-1, 1, FIBRES_PER_BUNDLE), np.zeros(CLUMPS_PER_BUNDLE)]
    offset = np.resize(nominal_offsets, count) + rng.normal(0, 0.3 + 0.4 * is_clump)
    bundle_width = settings.width * parent.mass**0.3
    columns = {
        "droplet": parent.droplet,
        "bundle": parent.index,
        "mobility": 2.5 * is_clump,
        "across": parent.across + offset * bundle_width * parent.fibre_spacing,
        "along": parent.along + rng.normal(0, np.where(is_clump, 0.4, 0.09)),
        "length": parent.length * rng.uniform(0.75, 1.1, count) * np.where(is_clump, 0.3, 1),
        "width": bundle_width * rng.uniform(0.65, 1.25, count),
        "tilt": parent.tilt + rng.normal(0, 0.015, count),
        "density": settings.density * parent.mass**0.5 * rng.lognormal(0, 0.3, count) * np.where(is_clump, 0.35, 0.6),
    }
    return pd.DataFrame(columns)


def _sample_stray_fibres(droplet_count: int, settings: Beadline, rng: np.random.Generator) -> pd.DataFrame:
    droplet = np.repeat(np.arange(droplet_count), rng.poisson(settings.strays, droplet_count))
    count = len(droplet)
    columns = {
        "droplet": droplet,
        "mobility": 1.0,
        "across": rng.uniform(-0.75, 0.75, count),
        "along": rng.normal(0, 0.2, count),
        "length": rng.uniform(0.15, 0.6, count),
        "width": settings.width * rng.uniform(0.4, 1.2, count),
        "tilt": 0.0,
        "density": 0.15 * settings.density * rng.lognormal(0, 0.5, count),
    }
    return pd.DataFrame(columns)
