"""Quality warnings about a table of swimmers."""

from collections.abc import Iterator

import pandas as pd

from dropscope.core.warnings import QualityWarning
from dropscope.swimmers.behaviour import DRIFT_COLUMNS

CONFIDENT_PROBABILITY = 0.9
MIN_CONFIDENT_FRACTION = 0.6
MAX_OVERLAPPING_FRACTION = 0.25
MAX_OUT_OF_RANGE_FRACTION = 0.1

NOISE_WARNING = QualityWarning(
    code="mostly_noise",
    message="Most detections were faint and did not travel, like compression artefacts, and were left out. Little or "
    "nothing swims in this movie, and any tracks that remain may be drifting debris: check them with `video`.",
)
SMALL_OBJECTS_WARNING = QualityWarning(
    code="small_objects_ignored",
    message="Most moving objects were left out as too small. If those are the swimmers, give their `length`.",
)


def check_quality(table: pd.DataFrame) -> Iterator[QualityWarning]:
    """Yield the warnings that apply to a finished table.

    Parameters
    ----------
    table
        One row for each swimmer in each frame. A check is skipped if its column is absent.
    """
    if table.empty:
        yield QualityWarning(code="no_swimmers", message="No swimmers were found. Only moving objects are detected.")
        return
    if "link_probability" in table:
        fraction = float((table.link_probability >= CONFIDENT_PROBABILITY).mean())
        if fraction < MIN_CONFIDENT_FRACTION:
            yield QualityWarning(
                code="few_confident_links",
                message="Many links are uncertain, so tracks are short. The swimmers may be too crowded, or may move "
                "too far between frames: dilute them, or record faster.",
                values={"confident_fraction": fraction},
            )
    if set(DRIFT_COLUMNS) <= set(table):
        max_drift_px = float(table[DRIFT_COLUMNS].abs().max().max())
        yield QualityWarning(
            code="field_drift",
            message=f"The field moved by up to {max_drift_px:g} px. Speeds are corrected for it; x and y are not.",
            severity="note",
            values={"max_drift_px": max_drift_px},
        )
    if "overlapping" in table and (fraction := float(table.overlapping.mean())) > MAX_OVERLAPPING_FRACTION:
        yield QualityWarning(
            code="many_overlaps",
            message=f"{fraction:.0%} of the detections touch another swimmer, where tracks may swap.",
            values={"overlapping_fraction": fraction},
        )
    if "out_of_range" in table and (fraction := float(table.out_of_range.mean())) > MAX_OUT_OF_RANGE_FRACTION:
        yield QualityWarning(
            code="depth_out_of_range",
            message=f"{fraction:.0%} of the detections have no depth, as they lie outside the trained range or are "
            "unlike the training movie. If the optics or the cells differ, the other depths are unreliable too.",
            values={"out_of_range_fraction": fraction},
        )
