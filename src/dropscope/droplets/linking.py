"""Link a run's droplets, position by position. Assay channels are withheld, so that they cannot bias the links."""

import logging
from collections.abc import Sequence
from functools import partial
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np
import pandas as pd

from dropscope.core.checksums import compute_digest
from dropscope.core.parallel import map_in_threads
from dropscope.core.progress import track_progress
from dropscope.droplets.cell_features import compute_cell_features
from dropscope.droplets.store.cache import StageCache
from dropscope.droplets.store.corrections import ANY_ROW, ResolvedCorrections, RowPair, match_centres
from dropscope.droplets.store.run_directory import RunManifest
from dropscope.droplets.workers import Mapper
from dropscope.link.relink import PatchJob, extend_links, relink_rows
from dropscope.link.result import LinkResult
from dropscope.link.settings import LinkSettings
from dropscope.link.table import link_rows
from dropscope.tracks.rows import get_feature_columns

logger = logging.getLogger(__name__)


class _LinkJob(NamedTuple):
    """The arguments of `link_rows` for one position, with rows numbered within that position."""

    table: pd.DataFrame
    settings: LinkSettings
    pinned: Sequence[RowPair] = ()
    forbidden: Sequence[RowPair] = ()

    def compute_cache_key(self) -> str:
        row_hashes = pd.util.hash_pandas_object(self.table).to_numpy()
        return compute_digest(row_hashes.data, self.settings, self.pinned, self.forbidden)

    def link(self) -> LinkResult:
        return link_rows(*self)


def link_droplets(
    measured: pd.DataFrame,
    manifest: RunManifest,
    corrections: ResolvedCorrections,
    cache: StageCache,
    mapper: Mapper,
    detected: pd.DataFrame | None = None,
) -> LinkResult:
    """Link each position that is not cached, and number the tracks across positions.

    The adaptive linker's uncorrected links are cached, and corrections only patch them. During an acquisition they
    are extended by the new frames.

    Parameters
    ----------
    measured
        One row per droplet per frame, sorted by position and frame.
    manifest
        The run's settings and channel roles.
    corrections
        The pinned and forbidden links, as rows of `measured`.
    cache
        Holds the result of each position.
    mapper
        Runs the jobs.
    detected
        `measured` as it was before droplets were added or removed, if any were.
    """
    settings = manifest.settings.link
    positions = measured.position.unique().tolist() or [0]
    starts = measured.position.searchsorted(positions).tolist()
    tables = _split_positions(select_linker_columns(measured, manifest), measured, positions)
    jobs = [
        _LinkJob(
            table,
            settings,
            _select_pairs(corrections.pinned, start, start + len(table)),
            _select_pairs(corrections.forbidden, start, start + len(table)),
        )
        for table, start in zip(tables, starts, strict=True)
    ]
    if settings.method != "adaptive":
        return _concatenate_results(_run_cached_jobs(jobs, cache, mapper), starts)

    if detected is not None:
        tables = _split_positions(select_linker_columns(detected, manifest), detected, positions)
    uncorrected_jobs = [_LinkJob(table, settings) for table in tables]
    if manifest.is_live:
        results = list(map_in_threads(partial(_link_new_frames, cache=cache), uncorrected_jobs))
    else:
        results = _run_cached_jobs(uncorrected_jobs, cache, mapper)
    run_patch_jobs = partial(_run_cached_jobs, cache=cache, mapper=map_in_threads)
    for index, (job, table) in enumerate(zip(jobs, tables, strict=True)):
        is_edited = detected is not None and not table[["frame", "x", "y"]].equals(job.table[["frame", "x", "y"]])
        if is_edited or job.pinned or job.forbidden:
            new_rows = match_centres(table.assign(position=0), job.table.assign(position=0), 0) if is_edited else None
            results[index] = relink_rows(*job, results[index], new_rows, run_patch_jobs)
    return _concatenate_results(results, starts)


def select_linker_columns(measured: pd.DataFrame, manifest: RunManifest) -> pd.DataFrame:
    """Build the linker's input, which has no assay channel.

    Parameters
    ----------
    measured, manifest
        As in `link_droplets`.
    """
    columns = ["frame", "x", "y", "radius", "at_border", "giant"]
    if manifest.roles.stain is not None:
        columns.append("cells")
    features = measured[get_feature_columns(measured)]
    table = measured[columns].join(features)
    barcodes = manifest.settings.readout.barcode if manifest.settings.link_by_barcode else ()
    for index, channel in enumerate(barcodes, len(features.columns)):
        # Ranks within a frame are invariant under bleaching.
        ranks = measured.groupby(["position", "frame"])[f"{channel}_median_raw"].rank(pct=True)
        table[f"feature_{index}"] = ranks.fillna(0.5)
    if manifest.roles.stain is not None:
        assay_channels = {name for _, names in manifest.settings.readout for name in names}
        stains = [name for name in manifest.stains.types if name not in assay_channels]
        table = table.join(compute_cell_features(measured, manifest.roles.brightfield, stains))
    return table


def _select_pairs(pairs: Sequence[RowPair], start: int, stop: int) -> list[RowPair]:
    """Select the pairs within a range of rows, and renumber them from its start."""
    return [
        (ANY_ROW if earlier == ANY_ROW else earlier - start, later - start)
        for earlier, later in pairs
        if start <= later < stop
    ]


def _split_positions(table: pd.DataFrame, measured: pd.DataFrame, positions: list[int]) -> list[pd.DataFrame]:
    starts, stops = (measured.position.searchsorted(positions, side) for side in ("left", "right"))
    return [table.iloc[start:stop].reset_index(drop=True) for start, stop in zip(starts, stops, strict=True)]


def _run_cached_jobs(jobs: Sequence[_LinkJob | PatchJob], cache: StageCache, mapper: Mapper) -> list[LinkResult]:
    keys = [job.compute_cache_key() for job in jobs]
    results = {key: result for key in keys if (result := _read_result(cache, key))}
    pending = {key: job for key, job in zip(keys, jobs, strict=True) if key not in results}
    logger.info("Linking %d of %d positions or patches; the others are cached", len(pending), len(jobs))
    computed = track_progress(mapper(_run_link_job, list(pending.values())), "Linking", len(pending))
    for key, result in zip(pending, computed, strict=True):
        results[key] = result
        _write_result(cache, key, result)
    return [results[key] for key in keys]


def _run_link_job(job: _LinkJob | PatchJob) -> LinkResult:
    return job.link()


def _link_new_frames(job: _LinkJob, cache: StageCache) -> LinkResult:
    """Extend the cached links of the longest run of first frames. No finished run has such keys, or uses such links."""
    # The keys cover only the centres, since some features are scaled over the whole movie.
    centres = job.table[["frame", "x", "y"]].to_numpy(float)
    bounds = [*np.unique(centres[:, 0], return_index=True)[1], len(centres)]
    frames = (centres[start:stop].tobytes() for start, stop in pairwise(bounds))
    keys = list(accumulate(frames, compute_digest, initial=compute_digest(job.settings, list(job.table.columns))))
    earlier = next(filter(None, (_read_result(cache, key) for key in reversed(keys))), None)
    if earlier and len(earlier.columns) == len(centres):
        return earlier
    result = extend_links(job.table, job.settings, earlier) if earlier and len(earlier.columns) else job.link()
    _write_result(cache, keys[-1], result)
    return result


def _read_result(cache: StageCache, key: str) -> LinkResult | None:
    columns = cache.get("links", key)
    candidates = cache.get("candidates", key)
    return None if columns is None or candidates is None else LinkResult(columns, candidates)


def _write_result(cache: StageCache, key: str, result: LinkResult) -> None:
    cache.put("links", key, result.columns)
    cache.put("candidates", key, result.candidates)


def _concatenate_results(results: list[LinkResult], starts: list[int]) -> LinkResult:
    columns = []
    candidates = []
    first_track = 0
    for result, start in zip(results, starts, strict=True):
        columns.append(result.columns.assign(track=result.columns.track + first_track))
        first_track += result.columns.track.to_numpy().max(initial=-1) + 1
        local = result.candidates
        candidates.append(local.assign(row=local.row + start, previous_row=local.previous_row + start))
    return LinkResult(pd.concat(columns, ignore_index=True), pd.concat(candidates, ignore_index=True))
