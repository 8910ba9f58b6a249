"""Link error rates from barcodes.

A jump in a dye reveals a false link. A swap between droplets of one population shows no jump, so the observed rate is
divided by the fraction of neighbouring droplets that differ by a jump.
"""

import numpy as np
import pandas as pd

from dropscope.core.types import BoolArray, FloatArray, IntArray
from dropscope.droplets.assays.table import AssayTable, to_nullable_integers

PROBABILITY_BIN_EDGES = [0, 0.5, 0.7, 0.9, 0.99, 1]
BAND_HEIGHT_RADII = 4


def verify_links(table: AssayTable, dyes: FloatArray, min_jump: float) -> None:
    """Flag the links at which a dye jumps, and tabulate the error rates.

    Parameters
    ----------
    table
        The shared table, with n rows.
    dyes
        Intensities over each dye's range, shape (dye_count, n). NaN in rows that cannot be used.
    min_jump
        A larger change of any dye makes a link false.
    """
    change = np.abs(dyes - [table.tracks.get_previous(dye) for dye in dyes]).max(axis=0)
    is_verifiable = ~np.isnan(change)
    is_jump = change > min_jump
    table.set_column("barcode_jump", pd.arrays.BooleanArray(is_jump, ~is_verifiable))
    table.set_track_column("barcode_jumps", to_nullable_integers(table.tracks.sum(is_jump)))
    if not is_verifiable.any():
        return
    columns = {
        "jumps": is_jump,
        "stated_error": 1 - table.get_values("link_probability"),
        "visible_share": _estimate_swap_visibility(table, dyes, min_jump)[table.field_index],
    }
    links = pd.DataFrame(columns)[is_verifiable]

    by_field = table.fields.join(_aggregate_errors(links, table.field_index[is_verifiable]), how="inner")
    by_field["correct_tracks"] = (1 - by_field.error).groupby(by_field.position).cumprod()
    by_field["intact_tracks"] = _compute_intact_fraction(table, is_jump)
    table.add_summary("barcode_errors", by_field)

    by_probability = _aggregate_errors(links, np.digitize(1 - links.stated_error, PROBABILITY_BIN_EDGES[1:-1]))
    by_probability.insert(0, "probability_from", np.take(PROBABILITY_BIN_EDGES, by_probability.index))
    by_probability.insert(1, "probability_to", np.take(PROBABILITY_BIN_EDGES, by_probability.index + 1))
    table.add_summary("barcode_calibration", by_probability)


def _aggregate_errors(links: pd.DataFrame, keys: IntArray) -> pd.DataFrame:
    groups = links.groupby(keys)
    errors = pd.DataFrame({"links": groups.size(), "jumps": groups.jumps.sum(), "seen_error": groups.jumps.mean()})
    errors = errors.join(groups[["stated_error", "visible_share"]].mean())
    return errors.assign(error=(errors.seen_error / errors.visible_share).clip(upper=1))


def _compute_intact_fraction(table: AssayTable, is_jump: BoolArray) -> pd.Series:
    """Compute, for each field, the fraction of the first frame's tracks that reach it without a jump."""
    position = table.fields.position
    is_first_field = ~position.duplicated().to_numpy()
    starts = table.tracks.first_rows
    starts = starts[table.is_valid[starts] & is_first_field[table.field_index[starts]]]
    intact = table.tracks.split(is_jump)
    last_fields = table.field_index[intact.last_rows[intact.ids[starts]]]
    end_counts = pd.Series(np.bincount(last_fields, minlength=len(position)))
    ended_before = end_counts.groupby(position).cumsum() - end_counts
    return 1 - ended_before / end_counts.groupby(position).transform("sum")


def _estimate_swap_visibility(table: AssayTable, dyes: FloatArray, min_jump: float) -> FloatArray:
    """Estimate, for each field, the probability that two neighbouring droplets differ by a jump."""
    # Sorted by x within horizontal bands, consecutive rows are spatial neighbours.
    rows = np.flatnonzero(np.isfinite(dyes).all(axis=0))
    band_height = BAND_HEIGHT_RADII * np.median(table.get_values("radius", default=1)[rows])
    bands = table.get_values("y")[rows] // band_height
    rows = rows[np.lexsort((table.get_values("x")[rows], bands, table.field_index[rows]))]
    is_different = np.abs(np.diff(dyes[:, rows])).max(axis=0) > min_jump
    is_pair = np.diff(table.field_index[rows]) == 0
    pair_fields = table.field_index[rows[1:]]
    different_counts = np.bincount(pair_fields, is_different & is_pair, len(table.fields))
    return different_counts / np.bincount(pair_fields, is_pair, len(table.fields))
