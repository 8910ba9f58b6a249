"""The linker of Schlotheuber et al. (2025): unbalanced optimal transport on a fixed blend of two distances."""

from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np

from dropscope.core.parallel import map_in_threads
from dropscope.core.progress import track_progress
from dropscope.core.types import FloatArray, IntArray
from dropscope.link.assignment import solve_sinkhorn
from dropscope.link.objects import LinkConstraints, Links, Objects
from dropscope.link.protocol import LinkerOutput
from dropscope.link.search import find_best_partners
from dropscope.link.settings import LinkSettings

CALIBRATION_PATH = Path(__file__).with_name("paper_calibration.csv")
CANDIDATE_COUNT = 24
SINKHORN_ITERATIONS = 300
SCALE_QUANTILE = 0.95
SCALE_SAMPLE_SIZE = 500


class FrameObjects(NamedTuple):
    """The n detections of one frame."""

    xy: FloatArray
    """Shape (n, 2)."""
    features: FloatArray
    """Shape (n, feature_count), without NaN."""


class PaperCost:
    """The cost alpha x spatial distance + (1 - alpha) x feature distance, scaled to equal 95% quantiles.

    Parameters
    ----------
    sources, targets
        The detections of the earlier and of the later frame.
    settings
        Gives `alpha` and `distance`.
    """

    def __init__(self, sources: FrameObjects, targets: FrameObjects, settings: LinkSettings) -> None:
        self._is_cosine = settings.distance == "cosine"
        self._sources = _normalise_features(sources) if self._is_cosine else sources
        self._targets = _normalise_features(targets) if self._is_cosine else targets
        rows = _subsample_indices(len(sources.xy))
        columns = _subsample_indices(len(targets.xy))
        spatial_distance, feature_distance = self._compute_block_distances(rows, columns)
        spatial_scale = np.quantile(spatial_distance, SCALE_QUANTILE) or 1
        feature_scale = np.quantile(feature_distance, SCALE_QUANTILE)
        self._spatial_weight = settings.alpha * feature_scale / spatial_scale if feature_scale else 1 / spatial_scale
        self._feature_weight = 1 - settings.alpha if feature_scale else 0
        self.mean = float(self.compute_block(rows, columns).mean()) or 1.0

    def compute_block(self, rows: IntArray, columns: IntArray) -> FloatArray:
        """Compute a dense block of the cost matrix.

        Parameters
        ----------
        rows, columns
            Indices of sources and of targets.
        """
        return self._blend_distances(*self._compute_block_distances(rows, columns))

    def compute_edges(self, source: IntArray, target: IntArray) -> FloatArray:
        """Compute the cost of individual edges.

        Parameters
        ----------
        source, target
            Indices of each edge's ends, shape (k,).
        """
        spatial_squares = ((self._sources.xy[source] - self._targets.xy[target]) ** 2).sum(axis=1)
        feature_squares = ((self._sources.features[source] - self._targets.features[target]) ** 2).sum(axis=1)
        return self._blend_distances(*self._convert_squares(spatial_squares, feature_squares))

    def _blend_distances(self, spatial_distance: FloatArray, feature_distance: FloatArray) -> FloatArray:
        return self._spatial_weight * spatial_distance + self._feature_weight * feature_distance

    def _compute_block_distances(self, rows: IntArray, columns: IntArray) -> tuple[FloatArray, FloatArray]:
        return self._convert_squares(
            _compute_squared_distances(self._sources.xy[rows], self._targets.xy[columns]),
            _compute_squared_distances(self._sources.features[rows], self._targets.features[columns]),
        )

    def _convert_squares(self, spatial: FloatArray, feature: FloatArray) -> tuple[FloatArray, FloatArray]:
        # The cosine distance of unit vectors is half their squared Euclidean distance.
        return np.sqrt(spatial), feature / 2 if self._is_cosine else np.sqrt(feature)


def link_by_transport(
    objects: Objects, constraints: LinkConstraints, pinned: Links, settings: LinkSettings
) -> LinkerOutput:
    """Link each object to the one in the next frame that receives most of its mass.

    Parameters
    ----------
    objects, constraints, pinned, settings
        See `Linker`.
    """
    frame_pairs = list(pairwise(objects.frames))
    matches = map_in_threads(lambda frames: _match_frames(objects, *frames, constraints, settings), frame_pairs)
    links = Links.join(list(track_progress(matches, "Linking", len(frame_pairs))))
    if settings.calibrated:
        scores, probabilities = np.loadtxt(CALIBRATION_PATH, delimiter=",", skiprows=1).T
        links = Links(links.source, links.target, np.interp(links.probability, scores, probabilities))
    return LinkerOutput(Links.join([pinned, links]))


def get_frame_objects(objects: Objects, rows: slice) -> FrameObjects:
    """Get one frame's coordinates and features, with unknown features as 0.

    Parameters
    ----------
    objects
        The detections of one position.
    rows
        The frame's rows.
    """
    return FrameObjects(objects.xy[rows], np.nan_to_num(objects.features[rows].astype(float)))


def _match_frames(
    objects: Objects, before: slice, after: slice, constraints: LinkConstraints, settings: LinkSettings
) -> Links:
    """Find each source's best target. Its score is the transported mass, relative to the frame pair's maximum."""
    sources = get_frame_objects(objects, before)
    targets = get_frame_objects(objects, after)
    cost = PaperCost(sources, targets, settings)
    search_by_features = settings.alpha == 0 and sources.features.size > 0
    source, target = find_best_partners(
        sources.features if search_by_features else sources.xy,
        targets.features if search_by_features else targets.xy,
        lambda rows, columns: -cost.compute_block(rows, columns).astype(np.float32),
        CANDIDATE_COUNT,
    )
    is_allowed = constraints.get_allowed_mask(source + before.start, target + after.start)
    source, target = source[is_allowed], target[is_allowed]
    epsilon = settings.epsilon * cost.mean
    rho = epsilon * settings.balance / (1 - settings.balance)
    source_mass = np.full(len(sources.xy), 1 / len(sources.xy))
    target_mass = np.full(len(targets.xy), 1 / len(targets.xy))
    edge_cost = cost.compute_edges(source, target)
    plan = solve_sinkhorn(source, target, edge_cost, source_mass, target_mass, epsilon, rho, SINKHORN_ITERATIONS)
    order = np.argsort(-plan, kind="stable")
    best_edges = order[np.unique(source[order], return_index=True)[1]]
    return Links(source + before.start, target + after.start, plan / plan.max(initial=1e-300))[best_edges]


def _normalise_features(frame: FrameObjects) -> FrameObjects:
    return FrameObjects(frame.xy, frame.features / (np.linalg.norm(frame.features, axis=1, keepdims=True) + 1e-30))


def _subsample_indices(count: int) -> IntArray:
    return np.arange(0, count, 1 + count // SCALE_SAMPLE_SIZE)


def _compute_squared_distances(first: FloatArray, second: FloatArray) -> FloatArray:
    return np.abs((first**2).sum(axis=1)[:, None] + (second**2).sum(axis=1) - 2 * first @ second.T)
