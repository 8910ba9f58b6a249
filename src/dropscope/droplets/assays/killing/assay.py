"""The steps of the killing assay, in order. It applies to a run with several cell stains and a death stain."""

from collections.abc import Iterator, Sequence
from typing import override

import numpy as np
import pandas as pd

from dropscope.core.text import format_list, format_percent
from dropscope.droplets.assays.fate.assay import select_initial_tracks
from dropscope.droplets.assays.killing.report import ALONE, EXPOSED, build_killing_blocks
from dropscope.droplets.assays.killing.survival import compute_specific_killing, estimate_survival, get_final_survival
from dropscope.droplets.assays.metrics import Estimate, Interval, Metric, TimeCourse
from dropscope.droplets.assays.protocol import Assay, AssayInputs
from dropscope.droplets.assays.table import AssayTable
from dropscope.droplets.report.context import ReportContext
from dropscope.droplets.report.gallery import Gallery
from dropscope.droplets.schema import Declaration, SummaryTable
from dropscope.droplets.store.run_directory import Run
from dropscope.report.page import Section

MAX_COUNT_CLASS = 3
MIN_CONTROL_COUNT = 10

DECLARATION = Declaration(
    group="Killing",
    droplet_inputs=("time_s",),
    track_inputs=(
        "initial_cell_count",
        "<channel>_cells",
        "<channel>_deaths",
        "<channel>_death_frame",
        "<channel>_initial_dead_count",
    ),
    summary_tables=(
        SummaryTable("killing", "Deaths of targets, by the numbers of live effectors and of targets in the droplet."),
        SummaryTable("survival", "Kaplan-Meier curves of single targets, by the number of live effectors."),
    ),
    warning_codes=("few_targets_alone",),
)


class KillingAssay(Assay):
    """Compares the survival of targets with and without effectors. The last cell stain marks the targets."""

    declaration = DECLARATION

    @override
    def get_channels(self, inputs: AssayInputs) -> Sequence[str]:
        stains = inputs.stains
        return stains.types[-1:] if len(stains.types) > 1 and stains.death else ()

    @override
    def summarise(self, table: AssayTable, inputs: AssayInputs) -> None:
        times_s = pd.Series(table.get_values("time_s")).groupby(table.frame).median()
        if len(times_s) < 2:
            return
        droplets = _select_droplets(table, inputs.stains.types, times_s.index)
        if droplets.empty:
            return
        table.add_summary("killing", _tabulate_outcomes(droplets, len(times_s)))
        singles = droplets[droplets.targets == "1"]
        groups = dict(list(singles.groupby("effectors"))) | {EXPOSED: singles[singles.effectors != ALONE]}
        for effectors, group in groups.items():
            if len(group):
                keys = pd.DataFrame({"effectors": effectors, "frame": times_s.index, "time_s": times_s.to_numpy()})
                table.add_summary("survival", keys.join(_estimate_group_survival(group, len(times_s))))
        if (control_count := len(groups.get(ALONE, ()))) < MIN_CONTROL_COUNT:
            table.add_warning(
                "few_targets_alone",
                f"Only {control_count} droplets hold one live {inputs.stains.types[-1]} cell and no effector, so "
                "killing can hardly be told from spontaneous death. The last `stain` must be the targets'.",
                control_count=control_count,
            )

    @override
    def describe_results(self, run: Run) -> Iterator[str]:
        final = {effectors: get_final_survival(curve) for effectors, curve in _read_curves(run).items()}
        clauses = [
            f"{format_percent(1 - final[effectors].value)} {phrase}"
            for effectors, phrase in [(EXPOSED, "with effectors"), (ALONE, "alone")]
            if effectors in final and not np.isnan(final[effectors].value)
        ]
        if clauses:
            yield f"Of single {run.manifest.stains.types[-1]} targets, these died: {format_list(clauses)}."
        value, low, high = measure_killing(run)
        if not np.isnan(value):
            yield f"Specific killing is {value:.0%} (95% interval {low:.0%} to {high:.0%})."

    @override
    def describe_methods(self, run: Run) -> Iterator[str]:
        yield (
            f"Survival of {run.manifest.stains.types[-1]} targets that were alive in the first frame was estimated by "
            "the Kaplan-Meier method, censored where a droplet left the field or its identity became uncertain. "
            "Specific killing is one minus the ratio of the final survival with effectors to that without."
        )

    @override
    def build_report_sections(self, context: ReportContext, gallery: Gallery | None) -> list[Section]:
        return [Section("Killing", list(build_killing_blocks(context)))]

    @override
    def collect_metrics(self, run: Run) -> list[Metric]:
        target = run.manifest.stains.types[-1]
        curves = _read_curves(run)
        counts = {effectors: curve.at_risk_count.iat[0] for effectors, curve in curves.items()}
        metrics: list[Metric] = [
            Estimate(
                table="killing",
                channel=target,
                name="specific_killing",
                label="Specific killing",
                is_fraction=True,
                interval=measure_killing(run),
                sample=f"{counts.get(EXPOSED, 0):,} single targets with effectors, {counts.get(ALONE, 0):,} alone",
            )
        ]
        for effectors, label in [(EXPOSED, "Survival with effectors"), (ALONE, "Survival alone")]:
            if (curve := curves.get(effectors)) is not None:
                time_course = TimeCourse(
                    table="killing",
                    channel=target,
                    name=label.lower().replace(" ", "_"),
                    label=label,
                    is_fraction=True,
                    interval=get_final_survival(curve),
                    sample=f"{counts[effectors]:,} single targets",
                    times_s=(curve.time_s - curve.time_s.iat[0]).to_numpy(),
                    values=curve.survival.to_numpy(),
                )
                metrics.append(time_course)
        return metrics


def _select_droplets(table: AssayTable, stains: Sequence[str], frames: pd.Index) -> pd.DataFrame:
    """Tabulate the first frame's droplets whose targets are all alive in it."""

    def get_values(name: str) -> pd.Series:
        return table.get_track_column(name).astype(float)

    *effector_stains, target = stains
    target_count = get_values(f"{target}_cells")
    effector_count = (get_values("initial_cell_count") - target_count).clip(lower=0)
    live_effector_count = effector_count - sum(get_values(f"{stain}_initial_dead_count") for stain in effector_stains)
    death_frame = get_values(f"{target}_death_frame")
    last_frame = table.segments.get_last(table.frame, table.is_valid)[table.first_segments]
    droplets = pd.DataFrame(
        {
            "effectors": live_effector_count,
            "targets": target_count,
            "death_count": get_values(f"{target}_deaths"),
            "end_index": frames.searchsorted(np.fmin(death_frame, last_frame)),
            "has_died": death_frame <= last_frame,
        }
    )
    # A droplet whose effectors are all dead is neither exposed nor a control.
    has_known_exposure = (effector_count == 0) | (live_effector_count > 0)
    has_live_targets = (target_count > 0) & (get_values(f"{target}_initial_dead_count") == 0)
    droplets = droplets[select_initial_tracks(table) & has_live_targets & has_known_exposure]
    classes = np.array([*map(str, range(MAX_COUNT_CLASS)), f"{MAX_COUNT_CLASS}+"])
    return droplets.assign(
        **{name: classes[droplets[name].clip(upper=MAX_COUNT_CLASS).astype(int)] for name in ("effectors", "targets")}
    )


def _estimate_group_survival(droplets: pd.DataFrame, frame_count: int) -> pd.DataFrame:
    return estimate_survival(droplets.end_index.to_numpy(), droplets.has_died.to_numpy(), frame_count)


def _tabulate_outcomes(droplets: pd.DataFrame, frame_count: int) -> pd.DataFrame:
    rows = []
    for (targets, effectors), group in droplets.groupby(["targets", "effectors"]):
        survival = get_final_survival(_estimate_group_survival(group, frame_count))
        row = {
            "effectors": effectors,
            "targets": targets,
            "droplet_count": len(group),
            "censored_count": int((~group.has_died & (group.end_index < frame_count - 1)).sum()),
            "one_death_count": int((group.has_died & (group.death_count == 1)).sum()),
            "several_deaths_count": int((group.has_died & (group.death_count > 1)).sum()),
            "death_fraction": 1 - survival.value,
            "death_fraction_low": 1 - survival.high,
            "death_fraction_high": 1 - survival.low,
        }
        rows.append(row)
    return pd.DataFrame(rows)


def _read_curves(run: Run) -> dict[object, pd.DataFrame]:
    return dict(list(run.table("survival").groupby("effectors"))) if "survival" in run.table_names else {}


def measure_killing(run: Run) -> Interval:
    """Measure the specific killing: the fraction killed, of the targets that would have survived on their own.

    Parameters
    ----------
    run
        A run with several stains and a death stain.

    Returns
    -------
    Interval
        The estimate and its 95% limits. They are NaN without both exposed targets and targets alone.
    """
    curves = _read_curves(run)
    if EXPOSED not in curves or ALONE not in curves:
        return Interval(np.nan, np.nan, np.nan)
    return compute_specific_killing(get_final_survival(curves[EXPOSED]), get_final_survival(curves[ALONE]))
