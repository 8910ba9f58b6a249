"""Preparation of a frame's channels for measurement: missing pixels, the offset and each droplet's shift."""

from collections.abc import Callable, Collection
from typing import NamedTuple

import numpy as np

from dropscope.core.types import BoolArray, FloatArray, PixelArray
from dropscope.droplets.readout.missing_pixels import compute_covered_fraction, find_margin, interpolate_missing_pixels
from dropscope.droplets.readout.offset import OffsetEstimator
from dropscope.droplets.readout.registration import Registration, register_droplets


class LoadedChannel(NamedTuple):
    """One channel of a frame with n droplets."""

    plane: PixelArray
    """Shape (height, width), with isolated missing pixels interpolated."""
    is_excluded: BoolArray | None
    """The pixels that still have no data, if any. Shape (height, width)."""
    offset: FloatArray
    """The intensity of the oil at each droplet in camera counts, shape (n,)."""
    registration: Registration
    shifts: FloatArray
    """The registration's shifts, with 0 for unknown ones, shape (n, 2)."""
    discs: FloatArray
    """x, y and radius of each droplet in this channel, shape (n, 3)."""


class ChannelLoader:
    """Reads the channels of one frame. The detection channel must be loaded first.

    Parameters
    ----------
    read_channel
        Returns the named channel, shape (height, width).
    brightfield
        Name of the channel in which the droplets were detected.
    discs
        x, y and radius of each droplet in that channel, in pixels, shape (n, 3).
    relative_rays
        From `decode_relative_rays`, shape (n, rays).
    barcodes
        Names of the barcode channels. The detection channel has an offset only if it is one of them.

    Attributes
    ----------
    margin
        From `find_margin` on the detection channel. It applies to every channel.
    missing_fraction
        The fraction of each droplet's pixels that have no data, in the worst channel so far, shape (n,).
    """

    def __init__(
        self,
        read_channel: Callable[[str], PixelArray],
        brightfield: str,
        discs: FloatArray,
        relative_rays: FloatArray,
        barcodes: Collection[str],
    ) -> None:
        self._read_channel = read_channel
        self._brightfield = brightfield
        self._discs = discs
        self._relative_rays = relative_rays
        self._barcodes = barcodes
        self._offset_estimator: OffsetEstimator | None = None
        self.margin: BoolArray | None = None
        self.missing_fraction = np.zeros(len(discs), np.float32)

    def load(self, name: str) -> LoadedChannel:
        """Read a channel and locate the droplets in it.

        Parameters
        ----------
        name
            The channel's name.
        """
        discs, relative_rays = self._discs, self._relative_rays
        plane, is_missing = interpolate_missing_pixels(self._read_channel(name))
        is_brightfield = name == self._brightfield
        if is_brightfield and len(discs):
            self.margin = find_margin(plane, discs)
            self._offset_estimator = OffsetEstimator(discs, relative_rays, plane.shape)
        is_excluded = self.margin
        if is_missing is not None:
            is_excluded = np.isnan(plane) if self.margin is None else np.isnan(plane) | self.margin
        for mask in (is_missing, self.margin if is_brightfield else None):
            if mask is not None:
                covered_fraction = compute_covered_fraction(mask, discs, relative_rays)
                self.missing_fraction = np.maximum(self.missing_fraction, covered_fraction)

        offset: FloatArray = np.zeros(len(discs), np.float32)
        registration = Registration(np.full((len(discs), 2), np.nan), np.full(len(discs), np.nan))
        if self._offset_estimator is not None and (name in self._barcodes or not is_brightfield):
            offset = self._offset_estimator.estimate_offset(plane)
            if not is_brightfield:
                registration = register_droplets(plane, discs, relative_rays, offset)
        shifts = np.nan_to_num(registration.shifts)
        shifted_discs = np.column_stack([discs[:, :2] + shifts, discs[:, 2]])
        return LoadedChannel(plane, is_excluded, offset, registration, shifts, shifted_discs)
