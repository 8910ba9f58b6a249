"""The summary table of a run, and its description for the terminal."""

from collections.abc import Iterator

import pandas as pd

from dropscope.core.text import format_list
from dropscope.counting.loading import estimate_loading
from dropscope.droplets.assays.occupancy import has_bundled_counts
from dropscope.droplets.assays.protocol import AssayInputs
from dropscope.droplets.assays.registry import select_assays
from dropscope.droplets.assays.table import Analysis
from dropscope.droplets.sizes import SizeDistribution
from dropscope.droplets.store.run_directory import Run, RunManifest
from dropscope.tracks.validity import is_valid_droplet


def summarise_positions(analysis: Analysis, frames: pd.DataFrame, manifest: RunManifest) -> pd.DataFrame:
    """Build the table of summary.csv, with one row per position.

    Cells are counted within frames, since one droplet may have several tracks. Each assay appends its own columns.

    Parameters
    ----------
    analysis
        The results of the assays.
    frames
        One row per position and frame, with its number of `droplets`.
    manifest
        The run's channels and settings.
    """
    tracks = analysis.tracks
    probabilities = analysis.droplets.groupby("position").link_probability
    summary = frames.groupby("position").agg(frames=("frame", "size"), droplets_per_frame=("droplets", "mean"))
    is_complete = tracks.last_frame - tracks.first_frame + 1 == tracks.position.map(summary.frames)
    counts = {
        "tracks": tracks.groupby("position").size(),
        "followed_throughout": is_complete.groupby(tracks.position).sum(),
        "links": probabilities.count(),
    }
    summary = summary.join(pd.DataFrame(counts)).fillna(0).round().astype(int)
    if "image" in frames and frames.position.is_unique:
        summary.insert(0, "image", frames.set_index("position").image)
    expected_wrong_links = probabilities.count() - probabilities.sum()
    summary["expected_wrong_links"] = expected_wrong_links.reindex(summary.index, fill_value=0).round(1)
    valid = analysis.droplets[is_valid_droplet(analysis.droplets)]
    summary["share_with_cells"] = _compute_occupied_fractions(valid, manifest).round(3)
    later = valid[valid.frame > valid.position.map(frames.groupby("position").frame.min())]
    cell_count = later.cells_consensus.astype(float)
    for name, rows in {"occupied": later[cell_count > 0], "empty": later[cell_count == 0]}.items():
        summary[f"linked_fraction_{name}"] = rows.link_probability.notna().groupby(rows.position).mean().round(3)
    inputs = AssayInputs.from_manifest(manifest)
    for assay in select_assays(inputs):
        summary = summary.join(assay.summarise_positions(analysis, inputs).reindex(summary.index))
    return summary.reset_index()


def describe_channels(manifest: RunManifest) -> str:
    """State the channels in which a run found droplets and cells.

    Parameters
    ----------
    manifest
        The run's manifest.
    """
    stains = manifest.stains
    cells = "from " + format_list([f"'{name}'" for name in stains.types]) if stains.types else "label-free"
    deaths = f", deaths from '{stains.death}'" if stains.death else ""
    return f"Droplets from '{manifest.roles.brightfield}', cells {cells}{deaths}."


def describe_linked_fractions(summary: pd.DataFrame) -> Iterator[str]:
    """Yield a sentence on how well occupied and empty droplets were linked, if the run has both.

    Parameters
    ----------
    summary
        The table of summary.csv. That of an older run lacks the fractions.
    """
    fractions = summary.reindex(columns=["linked_fraction_occupied", "linked_fraction_empty"]).mean()
    if fractions.notna().all():
        occupied, empty = fractions
        yield f"Linked to an earlier frame: {occupied:.0%} of the droplets with cells, {empty:.0%} of the empty ones."


def describe_run(run: Run) -> Iterator[str]:
    """Yield a few lines that state a run's main results.

    Parameters
    ----------
    run
        A finished run.
    """
    if run.tracks.empty:
        return
    summary = run.table("summary")
    total = summary.sum(numeric_only=True)
    yield describe_channels(run.manifest)
    scope = " over all positions" if len(summary) > 1 else ""
    yield f"{total.droplets_per_frame:,.0f} droplets a frame{scope}{_describe_occupancy(run, summary)}."
    if len((sizes := SizeDistribution(run)).diameters):
        flags = f" Flagged and in no assay: {text}." if (text := sizes.format_flags()) else ""
        yield f"Median diameter {sizes.format_median()}, CV {sizes.format_cv()}.{flags}"
    if summary.frames.max() > 1:
        yield (
            f"{total.followed_throughout:,.0f} were followed from first frame to last. Expect about "
            f"{total.expected_wrong_links:,.0f} of the {total.links:,.0f} links to be wrong."
        )
        yield from describe_linked_fractions(summary)
    yield from describe_assays(run)


def describe_assays(run: Run) -> Iterator[str]:
    """Yield a few lines that state the results of a run's assays.

    Parameters
    ----------
    run
        A finished run.
    """
    for assay in select_assays(AssayInputs.from_manifest(run.manifest)) if len(run.tracks) else ():
        yield from assay.describe_results(run)


def _compute_occupied_fractions(droplets: pd.DataFrame, manifest: RunManifest) -> pd.Series:
    """Compute each position's fraction with cells. The bundled counter's is corrected for its prior and its bias."""
    if not has_bundled_counts(droplets, manifest):
        return droplets.cells_consensus.astype(float).clip(upper=1).groupby(droplets.position).mean()
    loadings = {position: estimate_loading(rows) for position, rows in droplets.groupby("position")}
    return pd.Series(
        {position: loading and loading.occupied_fraction for position, loading in loadings.items()}, dtype=float
    )


def _describe_occupancy(run: Run, summary: pd.DataFrame) -> str:
    """State the fraction with cells. The bundled counter's is corrected for its prior and its abstentions."""
    if has_bundled_counts(run.droplets, run.manifest):
        loading = estimate_loading(run.droplets)
        return "" if loading is None else f", {loading.describe()}"
    occupied_fraction = summary.share_with_cells.mean()
    return "" if pd.isna(occupied_fraction) else f", {occupied_fraction:.0%} with cells"
