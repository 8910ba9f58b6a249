"""All measurements that need the pixels of one frame. `droplets.base_columns` declares the resulting columns."""

import re
from collections.abc import Callable, Sequence

import numpy as np
import pandas as pd

from dropscope.core.types import BoolArray, FloatArray, PixelArray
from dropscope.detect.cells import find_cells
from dropscope.droplets.readout.beadline import Beadlines, LineMeasurements
from dropscope.droplets.readout.channels import ChannelLoader, LoadedChannel
from dropscope.droplets.readout.discs import compute_disc_statistics
from dropscope.droplets.readout.missing_pixels import exclude_pixels
from dropscope.droplets.readout.settings import ReadoutSettings
from dropscope.droplets.stains import CellStains, Columns, measure_stains
from dropscope.imaging.outlines import decode_relative_rays, get_discs
from dropscope.io.movie.channels import ChannelRoles

RIM_MARGIN_PX = 1
"""Intensities exclude this margin inside the rim, as DropMap's MATLAB script does."""
MIN_DISC_RADIUS_PX = 0.75
"""A disc of this radius always contains a pixel centre."""
HALO_FRACTION = 0.005
"""The fraction of a fluorescent cell's excess brightness that may reach the line from outside its mask."""
MIN_STAINED_FRACTION = 0.01
"""If fewer droplets contain a stained cell, the stain is treated as dark."""
MIN_SPOT_RATIO = 1.25
"""With a stain, a fluorescent spot is masked if it outshines the line by this factor, unlike a clump of beads."""


def measure_frame(
    read_channel: Callable[[str], PixelArray],
    channels: Sequence[str],
    roles: ChannelRoles,
    circles: pd.DataFrame,
    settings: ReadoutSettings,
    saturation: float | None,
    stains: CellStains | None = None,
) -> pd.DataFrame:
    """Measure stained cells, raw intensities and relocations in one frame.

    Parameters
    ----------
    read_channel
        Returns the named channel, shape (height, width). Called once per channel.
    channels
        Names of the channels to measure.
    roles
        The bright-field and stain channels.
    circles
        `x`, `y` and `radius` of each droplet, in pixels, and optionally `outline`.
    settings
        The beadline and barcode channels.
    saturation
        The camera's maximum in counts, if known.
    stains
        All stains. None stands for `roles.stain` alone.

    Returns
    -------
    pandas.DataFrame
        One row for each row of `circles`, with the same index.
    """
    discs = get_discs(circles)
    relative_rays = decode_relative_rays(circles)
    loader = ChannelLoader(read_channel, roles.brightfield, discs, relative_rays, settings.barcode + settings.digital)
    loaded_channels = {roles.brightfield: loader.load(roles.brightfield)}

    def find_peaks(name: str) -> pd.DataFrame:
        """Find a stain's cells, in bright-field coordinates."""
        if name not in loaded_channels:
            loaded_channels[name] = loader.load(name)
        return _shift_cells(find_cells(loaded_channels[name].plane, circles), -loaded_channels[name].shifts)

    if stains is None:
        stains = CellStains(() if roles.stain is None else (roles.stain,))
    cells, columns = measure_stains(find_peaks, stains, len(discs))
    if settings.beadline:
        beadlines = Beadlines(loaded_channels[roles.brightfield].plane, discs, relative_rays, cells, loader.margin)
        columns |= {"line_angle_deg": beadlines.angle_deg, "line_share": beadlines.area_fraction}

    # The loaded planes go first, and each plane is released before the next is read, which bounds memory.
    for name in sorted(channels, key=lambda name: name not in loaded_channels):
        channel = loaded_channels.pop(name) if name in loaded_channels else loader.load(name)
        measurements = _measure_intensities(
            channel, relative_rays, cells, saturation, name in settings.relocation_channels
        )
        if name != roles.brightfield:
            measurements["shift_px"] = np.hypot(*channel.registration.shifts.T).astype(np.float32)
        if name in settings.relocation_channels:
            measurements |= _measure_relocation(beadlines, channel, circles, measurements)
        columns |= {f"{name}_{quantity}": values for quantity, values in measurements.items()}
        del channel
    return pd.DataFrame(columns | {"missing_fraction": loader.missing_fraction}, index=circles.index)


def _shift_cells(cells: pd.DataFrame, shifts: FloatArray) -> pd.DataFrame:
    dx, dy = shifts[cells.droplet.to_numpy()].T
    return cells.assign(x=cells.x.to_numpy() + dx, y=cells.y.to_numpy() + dy) if shifts.any() else cells


def _measure_intensities(
    channel: LoadedChannel,
    relative_rays: FloatArray,
    cells: pd.DataFrame | None,
    saturation: float | None,
    is_beadline: bool,
) -> Columns:
    inner_radii = (channel.discs[:, 2] - RIM_MARGIN_PX).clip(MIN_DISC_RADIUS_PX)
    inner_discs = np.column_stack([channel.discs[:, :2], inner_radii])
    inner_rays = (channel.discs[:, 2:] * relative_rays - RIM_MARGIN_PX).clip(MIN_DISC_RADIUS_PX) / inner_radii[:, None]
    statistics = compute_disc_statistics(channel.plane, inner_discs, inner_rays, with_columns=is_beadline)
    if channel.is_excluded is not None:
        exclude_pixels(statistics, channel.plane, inner_discs, inner_rays, channel.is_excluded)
    measurements: Columns = {
        "mean_raw": statistics.mean,
        "median_raw": statistics.median,
        "max_raw": statistics.max,
        "sd_raw": statistics.sd,
        "saturated": statistics.max >= min(saturation or np.inf, _infer_saturation(statistics.max)),
    }
    if is_beadline:
        with np.errstate(invalid="ignore", divide="ignore"):
            measurements["column_ratio"] = statistics.max_column_mean / statistics.mean
    if cells is not None:
        measurements["mean_in_cells_raw"] = _measure_mean_in_cells(channel.plane, cells, channel.shifts)
    return measurements | {"offset": channel.offset}


def _infer_saturation(maxima: FloatArray) -> float:
    """Recognise the full scale of a camera with 10 bits or more, such as 4095 or 65520, which files seldom state."""
    maximum = maxima[np.isfinite(maxima)].max(initial=0)
    is_full_scale = maximum % 1 == 0 and re.fullmatch("1{10,}0*", f"{int(maximum):b}")
    return float(maximum) if is_full_scale else np.inf


def _measure_mean_in_cells(plane: PixelArray, cells: pd.DataFrame, shifts: FloatArray) -> FloatArray:
    """Average each droplet's cells, which are first moved by its row of `shifts`."""
    droplet_count = len(shifts)
    droplet = cells["droplet"].to_numpy()
    discs = get_discs(cells)
    discs[:, :2] += shifts[droplet]
    totals = np.bincount(droplet, compute_disc_statistics(plane, discs).mean, droplet_count)
    counts = np.bincount(droplet, minlength=droplet_count)
    return np.divide(totals, counts, out=np.full(droplet_count, np.nan, np.float32), where=counts > 0)


def _find_spots(channel: LoadedChannel, circles: pd.DataFrame, is_searched: BoolArray) -> pd.DataFrame:
    """Find the round, bright objects in some droplets: cells, dust and aggregates of probe."""
    rows = np.flatnonzero(is_searched)
    shifted = circles.take(rows)
    shifted["x"], shifted["y"] = channel.discs[rows, :2].T
    spots = find_cells(channel.plane, shifted, adapt=False)
    spots["droplet"] = rows[spots["droplet"].to_numpy()]
    return spots


def _measure_relocation(
    beadlines: Beadlines, channel: LoadedChannel, circles: pd.DataFrame, intensities: Columns
) -> Columns:
    plane, offset = channel.plane, channel.offset
    cell_mean = intensities.get("mean_in_cells_raw")
    if cell_mean is None or np.isfinite(cell_mean).sum() < MIN_STAINED_FRACTION * len(cell_mean):
        # Without a usable stain, any fluorescent spot may be a cell.
        spots = _find_spots(channel, circles, np.ones(len(offset), bool))
        cell_mean = _measure_mean_in_cells(plane, spots, np.zeros_like(channel.shifts))
        lines = beadlines.measure_relocation(plane, offset, channel.shifts, spots)
    else:
        lines = beadlines.measure_relocation(plane, offset, channel.shifts)
        threshold = offset + MIN_SPOT_RATIO * (lines.background + lines.excess)
        spots = _find_spots(channel, circles, intensities["max_raw"] > threshold)
        spot_means = compute_disc_statistics(plane, get_discs(spots)).mean
        spots = spots[spot_means > threshold[spots.droplet]]
        has_spot = np.isin(np.arange(len(offset)), spots.droplet)
        masked_lines = beadlines.measure_relocation(plane, offset, channel.shifts, spots, has_spot)
        lines = LineMeasurements(*np.where(has_spot, masked_lines, lines))
    with np.errstate(invalid="ignore", divide="ignore"):
        cell_excess = np.fmax((cell_mean - offset) / (intensities["median_raw"] - offset) - lines.relocation, 0)
    return {
        "relocation": lines.relocation,
        "relocation_error": np.hypot(lines.standard_error, HALO_FRACTION * cell_excess),
        "line_background": lines.background,
        "line_excess": lines.excess,
        "spots": np.bincount(spots.droplet, minlength=len(offset)).astype(np.int16),
        "edge_blur_px": channel.registration.edge_blur_px.astype(np.float32),
    }
