"""Checks of a run's acquisition and tracking. Each assay checks its own results."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import pandas as pd

from dropscope.core.text import MAX_LISTED_ITEMS, format_list, format_percent
from dropscope.core.warnings import QualityWarning
from dropscope.detect.droplets.quality_control import SUPPORTED_SIZES
from dropscope.io.movie.channels import ChannelRoles
from dropscope.tracks.validity import get_flag, is_valid_droplet

MIN_RELATIVE_FOCUS = 0.8
"""Relative to the position's sharpest frame. It corresponds to a blur of about one pixel."""
MIN_RELATIVE_DROPLET_COUNT = 0.5
"""Relative to the upper quartile of the position's frames."""
MAX_RELATIVE_INTERVAL = 1.75
"""Relative to the position's median interval."""
MIN_LINKED_FRACTION = 0.8
SAFE_STEP_DIAMETERS = 0.5
"""Links over this distance need no appearance."""
MIN_FAILURE_DIVISOR = 8
"""Of the interval, if most droplets are unlinked, so that their speed is unknown."""
MAX_VOLUME_LOSS = 0.1
MAX_MEDIAN_STEP_DIAMETERS = 2
MAX_SATURATED_FRACTION = 0.005
MAX_UNCOUNTED_FRACTION = 0.5

# Barcodes contradict the link probabilities if they show this many jumps, and errors beyond this factor and margin.
MIN_BARCODE_JUMPS = 5
BARCODE_ERROR_FACTOR = 2
BARCODE_ERROR_MARGIN_PER_LINK = 0.002


def check_run(
    tables: Mapping[str, pd.DataFrame], channels: Sequence[str], roles: ChannelRoles, needs_counts: bool = True
) -> list[QualityWarning]:
    """Check linking, motion, focus, missing frames and saturation.

    Parameters
    ----------
    tables
        The run's tables by name: droplets, frames, movement, summary and, with barcodes, barcode_errors.
    channels
        The movie's channel names.
    roles
        The bright-field and stain channels.
    needs_counts
        False if no result of the run's assays depends on cell counts, so that missing ones give no warning.
    """
    droplets = tables["droplets"]
    frames = tables["frames"]
    if droplets.empty:
        message = f"No droplets were found in the channel '{roles.brightfield}'. {SUPPORTED_SIZES}"
        if len(channels) > 1:
            message += " If another channel shows them, name it with `brightfield`."
        return [QualityWarning(code="no_droplets", message=message)]
    return [
        *_check_linked_fraction(droplets, tables["movement"], frames),
        *_check_motion(tables["movement"], frames),
        *_check_link_calibration(tables.get("barcode_errors"), tables["summary"]),
        *_check_focus(frames),
        *_check_droplet_counts(frames),
        *_check_intervals(frames),
        *_check_saturation(droplets, [channel for channel in channels if channel != roles.brightfield]),
        *_check_label_free_counts(droplets, roles, needs_counts),
    ]


def check_newest_frame(
    droplets: pd.DataFrame, movement: pd.DataFrame, frames: pd.DataFrame, fluorescence_channels: Sequence[str]
) -> list[QualityWarning]:
    """Check the newest frame of a position for what can still be mended at the microscope.

    Parameters
    ----------
    droplets, movement
        The linked droplets of the last two frames, and their movement.
    frames
        The frames so far, in order, with each one's `median_radius`.
    fluorescence_channels
        The channels to check for saturation.
    """
    newest = frames.iloc[-1]
    newest_droplets = droplets[droplets.frame == newest.frame]
    if newest_droplets.empty:
        return list(_check_droplet_counts(frames.tail(1)))
    channels = [name for name in fluorescence_channels if get_flag(newest_droplets, f"{name}_saturated").any()]
    warnings = [
        *_check_focus(frames.loc[frames.index.isin([frames.focus[frames.droplets > 0].idxmax(), frames.index[-1]])]),
        *_check_saturation(newest_droplets, channels),
        *_check_linked_fraction(droplets, movement, frames[frames.frame >= droplets.frame.min()]),
    ]
    volume_loss = 1 - float(newest.median_radius / frames.median_radius.bfill().iloc[0]) ** 3
    if volume_loss > MAX_VOLUME_LOSS:
        message = f"The droplets have lost {format_percent(volume_loss)} of their volume. Seal or humidify the chamber."
        warnings.append(QualityWarning(code="evaporation", message=message, values={"volume_loss": volume_loss}))
    return warnings


def estimate_wrong_links_from_barcodes(errors: pd.DataFrame | None) -> float | None:
    """Estimate the number of wrong links from barcodes, if it is clearly more than the link probabilities state.

    Parameters
    ----------
    errors
        The run's table barcode_errors, or None if it has none.
    """
    if errors is None or errors.empty:
        return None
    observed = (errors.error * errors.links).sum()
    stated = (errors.stated_error * errors.links).sum()
    limit = BARCODE_ERROR_FACTOR * stated + BARCODE_ERROR_MARGIN_PER_LINK * errors.links.sum()
    return float(observed) if observed > limit and errors.jumps.sum() >= MIN_BARCODE_JUMPS else None


def _describe_frames(selected: pd.DataFrame, frames: pd.DataFrame, max_count: int = MAX_LISTED_ITEMS) -> str:
    """Name the `selected` frames, with their positions if the movie's `frames` have several. Stills have names."""
    if "image" in selected and frames.frame.nunique() == 1:
        return format_list(selected.image.tolist(), max_count)
    if frames.position.nunique() > 1:
        names = [f"{row.frame} of position {row.position}" for row in selected.itertuples()]
    else:
        names = list(map(str, selected.frame))
    return ("frames " if len(names) > 1 else "frame ") + format_list(names, max_count)


def _check_linked_fraction(
    droplets: pd.DataFrame, movement: pd.DataFrame, frames: pd.DataFrame
) -> Iterator[QualityWarning]:
    rows = droplets[["position", "frame"]].assign(linked=droplets.link_probability.notna())
    rows = rows[is_valid_droplet(droplets) & (rows.frame > frames.frame.min())]
    fractions = rows.groupby(["position", "frame"]).linked.mean().reset_index()
    affected = fractions[fractions.linked < MIN_LINKED_FRACTION]
    if len(affected):
        minimum = float(affected.linked.min())
        interval_s = _suggest_interval_s(affected.loc[[affected.linked.idxmin()]], movement, frames)
        recommendation = "Shorter intervals between frames would help."
        if interval_s:
            recommendation = (
                f"An interval of {interval_s:,.{0 if interval_s >= 10 else 1}f} s or less should keep them."
            )
        yield QualityWarning(
            code="few_links",
            message=f"Many droplets could not be traced back from {_describe_frames(affected, frames)}: at worst "
            f"{format_percent(minimum)} were linked. The others entered the field of view, or had no confident match "
            f"and start new tracks. {recommendation}",
            values={"frame_count": len(affected), "min_linked_fraction": minimum, "suggested_interval_s": interval_s},
        )


def _suggest_interval_s(worst: pd.DataFrame, movement: pd.DataFrame, frames: pd.DataFrame) -> float | None:
    """Scale one frame's interval so that, at constant speeds, nine in ten droplets move by `SAFE_STEP_DIAMETERS`."""
    intervals = frames.assign(interval_s=frames.groupby("position").time_s.diff())
    row = worst.merge(intervals, "left", ["position", "frame"]).merge(movement, "left", ["position", "frame"]).iloc[0]
    # The linked droplets are the slower ones, so the interval is at least halved.
    divisor = np.fmax(row.p90_diameters / SAFE_STEP_DIAMETERS, 2 if row.linked > 0.5 else MIN_FAILURE_DIVISOR)
    return None if pd.isna(row.interval_s) else float(row.interval_s / divisor)


def _check_motion(movement: pd.DataFrame, frames: pd.DataFrame) -> Iterator[QualityWarning]:
    if movement.empty:
        return
    affected = movement[movement.median_diameters > MAX_MEDIAN_STEP_DIAMETERS]
    if len(affected):
        maximum = float(affected.median_diameters.max())
        yield QualityWarning(
            code="heavy_motion",
            message=f"Heavy motion before {_describe_frames(affected, frames)}: the typical droplet moved up to "
            f"{maximum:.1f} diameters. Check the filmstrips before you rely on these links.",
            values={"frame_count": len(affected), "max_median_diameters": maximum},
        )


def _check_link_calibration(barcode_errors: pd.DataFrame | None, summary: pd.DataFrame) -> Iterator[QualityWarning]:
    if observed := estimate_wrong_links_from_barcodes(barcode_errors):
        stated = float(summary.expected_wrong_links.sum())
        yield QualityWarning(
            code="overconfident_links",
            message=f"The link probabilities are too confident here: they expect {stated:,.0f} wrong links, but the "
            f"barcodes show about {observed:,.0f}.",
            values={"stated_wrong_links": stated, "observed_wrong_links": observed},
        )


def _check_focus(frames: pd.DataFrame) -> Iterator[QualityWarning]:
    occupied = frames[frames.droplets > 0]
    relative_focus = occupied.focus / occupied.groupby("position").focus.transform("max")
    affected = occupied[relative_focus < MIN_RELATIVE_FOCUS]
    if len(affected):
        yield QualityWarning(
            code="lost_focus",
            message=f"Focus was lost in {_describe_frames(affected, frames)}. Cell counts and intensities there are "
            "less reliable.",
            values={"frame_count": len(affected), "min_relative_focus": float(relative_focus.min())},
        )


def _check_droplet_counts(frames: pd.DataFrame) -> Iterator[QualityWarning]:
    typical_count = frames.groupby("position").droplets.transform("quantile", 0.75)
    empty = frames[frames.droplets == 0]
    sparse = frames[(frames.droplets > 0) & (frames.droplets < MIN_RELATIVE_DROPLET_COUNT * typical_count)]
    sentences = []
    if len(empty):
        sentences.append(f"No droplets were found in {_describe_frames(empty, frames, max_count=len(empty))}.")
    if len(sparse):
        sentences.append(f"Under half the typical number of droplets was found in {_describe_frames(sparse, frames)}.")
    if sentences:
        yield QualityWarning(
            code="blank_frames",
            message=f"{' '.join(sentences)} Such an image may be blank or blurred.",
            values={"frame_count": len(empty) + len(sparse)},
        )


def _check_intervals(frames: pd.DataFrame) -> Iterator[QualityWarning]:
    interval_s = frames.groupby("position").time_s.diff()
    typical_interval_s = interval_s.groupby(frames.position).transform("median")
    affected = frames[interval_s > MAX_RELATIVE_INTERVAL * typical_interval_s]
    if len(affected):
        yield QualityWarning(
            code="missing_frames",
            message=f"Frames may be missing: the interval before {_describe_frames(affected, frames)} is much longer "
            "than the others.",
            values={"frame_count": len(affected), "max_interval_s": float(interval_s.max())},
        )


def _check_saturation(droplets: pd.DataFrame, channels: Sequence[str]) -> Iterator[QualityWarning]:
    for channel in channels:
        fraction = float(droplets[f"{channel}_saturated"].mean())
        if fraction > MAX_SATURATED_FRACTION:
            yield QualityWarning(
                code="saturation",
                message=f"{channel} saturates the camera in {format_percent(fraction)} of the measurements, whose "
                "intensities are therefore too low. Use less light or a shorter exposure.",
                values={"channel": channel, "saturated_fraction": fraction},
            )


def _check_label_free_counts(
    droplets: pd.DataFrame, roles: ChannelRoles, needs_counts: bool
) -> Iterator[QualityWarning]:
    if roles.stain is not None:
        return
    is_valid = is_valid_droplet(droplets)
    uncounted_fraction = float(droplets.cells[is_valid].isna().mean()) if is_valid.any() else 0.0
    values = {"uncounted_fraction": uncounted_fraction}
    if uncounted_fraction > MAX_UNCOUNTED_FRACTION:
        if not needs_counts:
            return
        fraction = format_percent(uncounted_fraction)
        subject = "No droplet has a" if uncounted_fraction == 1 else f"{fraction} of the droplets have no"
        message = (
            f"{subject} cell count. There is no cell stain, and the bright-field counter abstains on bacteria, "
            "cultures and images unlike its training data. Name a `stain`, or train your own counter."
        )
        yield QualityWarning(code="few_counts", message=message, values=values)
        return
    message = "There is no cell stain, so cells were counted in bright-field, which is less reliable."
    if uncounted_fraction > 0:
        message += f" For {format_percent(uncounted_fraction)} of the droplets no count is given."
    yield QualityWarning(code="label_free_counts", message=message, severity="note", values=values)
