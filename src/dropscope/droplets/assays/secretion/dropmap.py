"""The call and the rate of the published DropMap protocol, for comparison with earlier papers.

It follows Portmann, Linder and Eyer 2024 (eLife 89781, "Data analysis"), on the column ratio of DropMap's script. None
of dropscope's corrections for spillover, carry-over or defocus applies. The blank is the first frame's empty droplets.
"""

import numpy as np
import pandas as pd

from dropscope.core.types import BoolArray
from dropscope.droplets.assays.secretion.curve import StandardCurve
from dropscope.droplets.assays.secretion.kinetics import MOLECULES_PER_NM_PL
from dropscope.droplets.assays.secretion.time_course import PROTOCOL_MARGIN_SD, fit_slopes
from dropscope.droplets.assays.table import AssayTable


def apply_dropmap_protocol(table: AssayTable, channel: str, is_empty: BoolArray, curve: StandardCurve | None) -> None:
    """Store each track's call by the protocol's four criteria and, with a curve, its rate.

    Parameters
    ----------
    table
        The shared table.
    channel
        A beadline channel.
    is_empty
        The rows that define the blank, shape (n,).
    curve
        The channel's standard curve. A rate needs its `column_ratio_curve`.
    """
    segments = table.segments
    first_segments = table.first_segments
    ratio = np.where(table.is_valid, table.get_values(f"{channel}_column_ratio"), np.nan)
    is_measured = np.isfinite(ratio)
    in_first_frame = table.frame == table.frame[is_measured].min(initial=table.frame.max(initial=0))
    margin = PROTOCOL_MARGIN_SD * pd.Series(ratio[in_first_frame & is_empty]).std()
    threshold = pd.Series(ratio[in_first_frame]).mean() + margin
    peak = segments.max(ratio)
    slope = fit_slopes(segments, table.frame.astype(float), ratio, np.ones(len(ratio)))
    has_signal = (peak > threshold) & (peak - segments.min(ratio) > margin) & (slope > 0)
    cells = table.get_track_column("cells").to_numpy(float, na_value=np.nan)
    is_secretor = (cells > 0) & has_signal[first_segments]
    is_unknown = np.isnan(slope[first_segments] + cells + threshold)
    table.set_track_column(f"{channel}_secretor_protocol", pd.arrays.BooleanArray(is_secretor, is_unknown))
    if curve is None:
        return

    rate = np.full(len(peak), np.nan)
    if (ratio_curve := curve.column_ratio_curve) is not None:
        concentration_nm = ratio_curve.concentration_nm(ratio)
        is_clamped = pd.Series(concentration_nm >= ratio_curve.limit_nm).groupby(segments.ids).cummax().to_numpy()
        change_nm = np.where(segments.get_previous(is_clamped) == 0, concentration_nm, np.nan)
        change_nm -= segments.get_previous(concentration_nm)
        time_s = table.get_values("time_s")
        molecules_per_nm = MOLECULES_PER_NM_PL * segments.mean(table.get_values("volume_pl"))
        rate = segments.mean(change_nm / (time_s - segments.get_previous(time_s))) * molecules_per_nm
    table.set_track_column(f"{channel}_rate_protocol_per_s", np.where(is_secretor, rate[first_segments], np.nan))
