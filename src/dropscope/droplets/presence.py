"""Asks the image whether a droplet that seems to jump away from its neighbours is still among them, undetected.

A linker sees only detections, so it may pair two similar droplets whose true partners were both missed. Where the
neighbours' flow predicts a position precisely and nothing was detected there, template matching decides.
"""

from collections.abc import Callable, Collection
from functools import lru_cache

import cv2
import numpy as np
import pandas as pd
from scipy.spatial import KDTree

from dropscope.core.checksums import compute_digest
from dropscope.core.types import BoolArray, FloatArray, IntArray, PixelArray
from dropscope.droplets.store.cache import StageCache
from dropscope.droplets.store.run_directory import Run
from dropscope.imaging.crops import crop
from dropscope.io.movie.movie import Movie
from dropscope.link.result import LinkResult

type Verdicts = dict[str, IntArray]
"""For the digest of a frame pair's links and detections, the indices of its refuted links."""

TABLE_NAME = "refuted_links"
KEY_COLUMNS = ["position", "frame", "x", "y"]

MIN_LINK_COUNT = 20
NEIGHBOUR_COUNT = 8
# Lengths are in droplet radii.
MAX_FLOW_SPREAD = 0.25
MIN_JUMP = 1.0
MIN_VACANCY_DISTANCE = 0.5
TEMPLATE_SIZE_PX = 20
"""The template is the droplet's bounding square."""
SEARCH_MARGIN_PX = 3
REFERENCE_COUNT = 100
REFERENCE_QUANTILE = 0.05


def remove_refuted_links(
    measured: pd.DataFrame,
    links: LinkResult,
    pinned: Collection[tuple[int, int]],
    previous: Run,
    movie: Movie | None,
    cache: StageCache | None = None,
) -> tuple[LinkResult, dict[str, pd.DataFrame]]:
    """Cut the links that the image refutes.

    Parameters
    ----------
    measured
        The linked droplets, sorted by position and frame.
    links
        Their links.
    pinned
        The pairs of earlier and later rows that the user has confirmed. They are never cut.
    previous
        The run so far. Without `movie`, the links that it lists as refuted are cut again.
    movie
        The open movie, or None.
    cache
        Holds the verdicts on frame pairs whose links have not changed.

    Returns
    -------
    links : LinkResult
        With a probability of 0 for the refuted links, and their tracks split.
    tables : dict
        The list of those links, to be stored in the run, if there are any.
    """
    if previous.manifest.settings.link.method == "paper":  # A baseline, which must stay as published.
        return links, {}
    if movie is not None:
        channel = previous.manifest.roles.brightfield
        source = previous.manifest.movie
        key = (channel, source.first_image_digest if previous.manifest.is_live else source.fingerprint)
        stored = cache.get("presence", key) if cache else None
        known = {} if stored is None else dict(zip(stored.digest, stored.refuted, strict=True))
        refuted, verdicts = _find_refuted_links(
            measured, links, lambda position, frame: movie.read(frame, channel, position=position), known
        )
        if cache and verdicts.keys() - known.keys():
            cache.put("presence", key, pd.DataFrame({"digest": list(verdicts), "refuted": list(verdicts.values())}))
    else:
        refuted = previous.table(TABLE_NAME) if TABLE_NAME in previous.table_names else pd.DataFrame()
    if refuted.empty:
        return links, {}
    return _cut_links(measured, links, refuted, pinned), {TABLE_NAME: refuted}


def _find_refuted_links(
    measured: pd.DataFrame, links: LinkResult, read_plane: Callable[[int, int], PixelArray], known: Verdicts
) -> tuple[pd.DataFrame, Verdicts]:
    """List the links of which one end is still visible among its neighbours in the other end's frame.

    `read_plane` takes a position and a frame. It is called only for frames with a suspect link, whose pair is not
    `known`.
    """
    read_plane = lru_cache(2)(read_plane)
    table = _locate_links(measured, links.candidates[links.candidates.chosen])
    rows_by_image = measured.groupby(["position", "frame"]).indices
    xy = measured[["x", "y"]].to_numpy(float)
    radius = measured.radius.to_numpy(float)
    refuted_labels = []
    verdicts: Verdicts = {}
    all_ends = links.candidates.loc[table.index, ["previous_row", "row"]].to_numpy()
    for key, group in sorted(table.groupby(["position", "previous_frame", "frame"]).indices.items()):
        if len(group) < MIN_LINK_COUNT:
            continue
        position, *frames = map(int, key)
        group = group[np.argsort(all_ends[group, 1])]
        ends = all_ends[group].T
        displacements = xy[ends[1]] - xy[ends[0]]
        if np.hypot(*np.ptp(displacements, axis=0)) < MIN_JUMP * radius[ends].min():  # No link can be a jump.
            continue
        images = (xy[rows_by_image[position, frame]] for frame in frames)
        digest = compute_digest(key, *(array.tobytes() for array in (xy[ends], radius[ends], *images)))
        is_refuted = np.isin(np.arange(len(group)), known.get(digest, []))
        for own, other in () if digest in known else ((0, 1), (1, 0)):
            circles = np.column_stack([xy[ends[own]], radius[ends[own]]])
            detections = xy[rows_by_image[position, frames[other]]]
            predicted, is_suspect, is_regular = _predict_positions(circles, xy[ends[other]], detections)
            if is_suspect.any() and is_regular.any():
                planes = read_plane(position, frames[own]), read_plane(position, frames[other])
                is_refuted[is_suspect] |= _test_presence(*planes, circles, predicted, is_suspect, is_regular)
        verdicts[digest] = np.flatnonzero(is_refuted)
        refuted_labels += table.index[group[is_refuted]].tolist()
    return table.loc[refuted_labels].reset_index(drop=True), verdicts


def _cut_links(
    measured: pd.DataFrame, links: LinkResult, refuted: pd.DataFrame, pinned: Collection[tuple[int, int]]
) -> LinkResult:
    candidates = links.candidates.copy()
    is_cut = pd.MultiIndex.from_frame(_locate_links(measured, candidates)).isin(pd.MultiIndex.from_frame(refuted))
    is_cut &= ~pd.MultiIndex.from_frame(candidates[["previous_row", "row"]]).isin(pinned)
    starts_track = pd.Series(measured.index.isin(candidates.row[is_cut & candidates.chosen]))
    candidates.loc[is_cut, ["probability", "chosen"]] = [0.0, False]
    columns = links.columns
    track = columns.groupby([columns.track, starts_track.groupby(columns.track).cumsum()]).ngroup()
    return LinkResult(
        columns.assign(track=track, link_probability=columns.link_probability.mask(starts_track)), candidates
    )


def _locate_links(measured: pd.DataFrame, candidates: pd.DataFrame) -> pd.DataFrame:
    """Identify links by their coordinates, which outlast row numbers when detections are edited."""
    keys = measured[KEY_COLUMNS]
    earlier = keys.drop(columns="position").iloc[candidates.previous_row].add_prefix("previous_")
    return keys.iloc[candidates.row].set_axis(candidates.index).join(earlier.set_axis(candidates.index))


def _predict_positions(
    circles: FloatArray, partners: FloatArray, detections: FloatArray
) -> tuple[FloatArray, BoolArray, BoolArray]:
    """Predict positions from the neighbours' links. Mask the links that jump from a vacancy, and those that comply."""
    xy, radius = circles[:, :2], circles[:, 2]
    _, neighbours = KDTree(xy).query(xy, range(2, NEIGHBOUR_COUNT + 2))
    displacements = (partners - xy)[neighbours]
    flow = np.median(displacements, axis=1)
    is_precise = np.median(np.linalg.norm(displacements - flow[:, None], axis=2), axis=1) < MAX_FLOW_SPREAD * radius
    residual = np.linalg.norm(partners - xy - flow, axis=1) / radius
    is_suspect = is_precise & (residual > MIN_JUMP)
    if is_suspect.any():
        is_suspect &= KDTree(detections).query(xy + flow)[0] > MIN_VACANCY_DISTANCE * radius
    return xy + flow, is_suspect, is_precise & (residual <= MIN_JUMP)


def _test_presence(
    own_plane: PixelArray,
    other_plane: PixelArray,
    circles: FloatArray,
    predicted: FloatArray,
    is_suspect: BoolArray,
    is_regular: BoolArray,
) -> BoolArray:
    """Test that each suspect matches at its predicted position as well as regular droplets do, and beyond chance."""

    def correlate_templates(mask: BoolArray, centres: FloatArray) -> FloatArray:
        x, y, radius = circles[mask].T
        window_size = TEMPLATE_SIZE_PX + 2 * SEARCH_MARGIN_PX
        templates = crop(own_plane, x, y, radius, TEMPLATE_SIZE_PX)
        windows = crop(other_plane, centres[:, 0], centres[:, 1], radius * window_size / TEMPLATE_SIZE_PX, window_size)
        pairs = zip(np.nan_to_num(windows), np.nan_to_num(templates), strict=True)
        return np.array([cv2.matchTemplate(*pair, cv2.TM_CCOEFF_NORMED).max() for pair in pairs])

    is_reference = is_regular & (is_regular.cumsum() % (1 + is_regular.sum() // REFERENCE_COUNT) == 0)
    matches = correlate_templates(is_reference, predicted[is_reference])
    mismatches = correlate_templates(is_reference, predicted[is_reference] + circles[is_reference, 2:] / np.sqrt(2))
    threshold = max(np.quantile(matches, REFERENCE_QUANTILE), np.quantile(mismatches, 1 - REFERENCE_QUANTILE))
    return np.asarray(correlate_templates(is_suspect, predicted[is_suspect]) > threshold)
