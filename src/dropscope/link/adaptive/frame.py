"""The geometry of one frame: nearest neighbours, spatial averages and descriptors of the point pattern."""

from collections.abc import Callable

import numpy as np
from scipy.sparse import csr_array
from scipy.spatial import KDTree

from dropscope.core.parallel import compile_kernel
from dropscope.core.types import FloatArray, IntArray
from dropscope.link.objects import Objects

type AverageLookup = Callable[[IntArray], FloatArray]
"""Maps object indices to precomputed averages, one row per index."""

NEIGHBOUR_COUNT = 12
_CLUSTER_SIZE = 12
_CLUSTERS_PER_NEIGHBOURHOOD = 7
_DISTANCE_RANGE = (0.05, 8)  # Spacings. Neighbour distances are clipped to this, so that their logarithms are finite.

_SPACING_FRAME_COUNT = 4
_SPACING_SAMPLE_SIZE = 500
_SPACING_NEIGHBOUR_RANK = 6
_SINGLE_OBJECT_STEPS_PER_SPACING = 20

CONSTELLATION_FEATURE_NAMES = ("constellation_similarity", "constellation_residual")
_CONSTELLATION_FLOOR = np.array([[0.01], [1e-4]], np.float32)  # One row per feature.
_CONSTELLATION_GAIN = np.array([[1], [-0.5]], np.float32)
_CONSTELLATION_OFFSET = np.array([[2], [-2]], np.float32)
_SOURCE_CONSTELLATION_SIZE = 6
_TARGET_CONSTELLATION_SIZE = 8  # Larger, since motion reorders the neighbours.
_MAX_SQUARED_RESIDUAL = np.float32(0.3)  # Square spacings.
_SIMILARITY_PRECISION = np.float32(600)  # Per square spacing: a tolerance of 0.04 spacings.

FREE_SPACE_FEATURE_NAMES = ("free_space_3", "free_space_6", "free_space_12")
_FREE_SPACE_RANKS = np.array([3, 6, 12])
_MAX_Z_SCORE = 2.5

PACKING_FEATURE_NAMES = (
    "neighbour_gap_1",
    "neighbour_gap_3",
    "neighbour_gap_6",
    *(f"lattice_{name}" for name in CONSTELLATION_FEATURE_NAMES),
)
_GAP_RANKS = np.array([1, 3, 6])
_GAP_SCALES = (0.02, 0.04, 0.1)
_LATTICE_SLIP_RANKS = (1, 4)


def estimate_spacing(objects: Objects) -> float:
    """Estimate the side of the square that a typical object has to itself, in the unit of the coordinates.

    Parameters
    ----------
    objects
        The objects of one position.
    """
    estimates = []
    for rows in objects.frames[:: 1 + len(objects.frames) // _SPACING_FRAME_COUNT]:
        xy = objects.xy[rows]
        if rank := min(_SPACING_NEIGHBOUR_RANK, len(xy) - 1):
            sample = xy[:: 1 + len(xy) // _SPACING_SAMPLE_SIZE]
            distance, _ = KDTree(xy, balanced_tree=False).query(sample, [rank + 1])
            # The disc out to the neighbour of this rank holds `rank` objects.
            estimates.append(distance[:, 0] * np.sqrt(np.pi / rank))
    if estimates:
        spacings = np.concatenate(estimates)
    else:  # With one object per frame no candidates compete, so every displacement counts as small.
        spacings = _SINGLE_OBJECT_STEPS_PER_SPACING * np.linalg.norm(np.diff(objects.xy, axis=0), axis=1)
    return float(np.median(spacings[spacings > 0])) if spacings.any() else 1.0


class Frame:
    """The objects of one frame and their spatial relations.

    Parameters
    ----------
    rows
        The frame's rows within its position.
    xy
        Coordinates in spacings, shape (object_count, 2).
    z
        Depths in spacings, shape (object_count,), if the objects fill a volume.

    Attributes
    ----------
    neighbours, neighbour_weights
        Indices of the nearest objects, nearest first, and their normalised weights, shape
        (object_count, NEIGHBOUR_COUNT). Small frames are padded with the object itself, at weight 0.
    neighbour_offsets
        Vectors to those neighbours, shape (object_count, 2, NEIGHBOUR_COUNT).
    contact_distance
        Median distance to the nearest neighbour.
    packing, free_space
        The columns of `PACKING_FEATURE_NAMES` and `FREE_SPACE_FEATURE_NAMES`, one row per object.
    """

    def __init__(self, rows: slice, xy: FloatArray, z: FloatArray | None = None) -> None:
        self.rows = rows
        self.z = z
        self.xy = xy.astype(np.float32)
        self.tree = KDTree(xy, balanced_tree=False)
        object_count = len(xy)

        distance, neighbours = self.tree.query(xy, range(2, NEIGHBOUR_COUNT + 2))  # Rank 1 is the object itself.
        self.neighbours = np.where(neighbours < object_count, neighbours, np.arange(object_count)[:, None])
        weights = 1 / (1 + distance**2) ** 2
        self.neighbour_weights = (weights / (weights.sum(axis=1, keepdims=True) + 1e-12)).astype(np.float32)
        offsets = self.xy[self.neighbours] - self.xy[:, None]
        self.neighbour_offsets = np.ascontiguousarray(offsets.transpose(0, 2, 1))
        distance = distance.clip(*_DISTANCE_RANGE)
        self.contact_distance = float(np.median(distance[:, 0]))

        # A neighbourhood is the union of the nearest clusters, so its sums cost two sparse products.
        centres = KDTree(xy[self.tree.indices[::_CLUSTER_SIZE]])
        _, self._cluster = centres.query(xy)
        _, adjacent = centres.query(centres.data, range(1, min(_CLUSTERS_PER_NEIGHBOURHOOD, centres.n) + 1))
        membership = np.ones((object_count, 1), np.float32)
        self._cluster_members = _build_sparse_rows(self._cluster[:, None], membership, centres.n).T
        self._cluster_adjacency = _build_sparse_rows(adjacent, np.ones(adjacent.shape, np.float32), centres.n)
        neighbourhood_size = self._cluster_adjacency @ self._cluster_members.sum(axis=1)
        self._other_count = np.maximum(neighbourhood_size[self._cluster, None] - 1, 1)

        self.packing = self._compute_packing(distance)
        self.free_space = self._compute_free_space(distance)

    def __len__(self) -> int:
        return len(self.xy)

    def build_local_average(self, indices: IntArray | slice = slice(None)) -> csr_array:
        """Build the matrix that averages per-object values over the nearest neighbours.

        Parameters
        ----------
        indices
            The objects around which to average, one for each row of the matrix.
        """
        return _build_sparse_rows(self.neighbours[indices], self.neighbour_weights[indices], len(self))

    def prepare_neighbourhood_average(self, values: FloatArray) -> AverageLookup:
        """Prepare leave-one-out means over each object's neighbourhood, to be read for a few objects at a time.

        Parameters
        ----------
        values
            Shape (object_count, column_count).
        """
        sums = self._cluster_adjacency @ (self._cluster_members @ values)

        def get_average(indices: IntArray) -> FloatArray:
            others = sums.take(self._cluster[indices], axis=0) - values.take(indices, axis=0)
            return others / self._other_count[indices]

        return get_average

    def average_over_neighbourhood(self, values: FloatArray) -> FloatArray:
        """Compute the leave-one-out mean over every object's neighbourhood.

        Parameters
        ----------
        values
            Shape (object_count, column_count).
        """
        return self.prepare_neighbourhood_average(values)(np.arange(len(self)))

    def compare_constellations(self, other: Frame, source: IntArray, target: IntArray) -> FloatArray:
        """Measure how well the pattern of neighbours around each source recurs around its target.

        Parameters
        ----------
        other
            The targets' frame.
        source, target
            Object indices, shape (pair_count,).

        Returns
        -------
        FloatArray
            One row for each of `CONSTELLATION_FEATURE_NAMES`, shape (2, pair_count). Higher is more similar.
        """
        sums = np.empty((len(CONSTELLATION_FEATURE_NAMES), len(source)), np.float32)
        _match_constellations(source, target, self.neighbour_offsets, other.neighbour_offsets, sums)
        means = sums / _SOURCE_CONSTELLATION_SIZE
        return np.log(means + _CONSTELLATION_FLOOR) * _CONSTELLATION_GAIN + _CONSTELLATION_OFFSET

    def _compute_free_space(self, distance: FloatArray) -> FloatArray:
        """Compute neighbourhood z-scores of the log distance to neighbours. Voids persist under small motions."""
        log_distance = np.log(distance[:, _FREE_SPACE_RANKS - 1]).astype(np.float32)
        deviation = log_distance - self.average_over_neighbourhood(log_distance)
        z_score = deviation / np.sqrt(self.average_over_neighbourhood(deviation**2) + 1e-4)
        return z_score.clip(-_MAX_Z_SCORE, _MAX_Z_SCORE).astype(np.float32)

    def _compute_packing(self, distance: FloatArray) -> FloatArray:
        """Compute the gaps to neighbours, and the similarity to neighbours' constellations, which marks a lattice."""
        indices = np.arange(len(self))
        similarities = [
            self.compare_constellations(self, indices, self.neighbours[:, rank - 1].copy())
            for rank in _LATTICE_SLIP_RANKS
        ]
        log_gap = np.log(distance[:, _GAP_RANKS - 1] / self.contact_distance)
        return np.column_stack([np.arcsinh(log_gap / _GAP_SCALES) / 2, np.maximum(*similarities).T]).astype(np.float32)


def _build_sparse_rows(columns: IntArray, values: FloatArray, column_count: int) -> csr_array:
    """Build a sparse matrix whose row i holds `values[i]` in `columns[i]`."""
    row_starts = np.arange(len(columns) + 1) * columns.shape[1]
    return csr_array((values.ravel(), columns.ravel(), row_starts), shape=(len(columns), column_count))


@compile_kernel
def _match_constellations(
    source: IntArray, target: IntArray, source_offsets: FloatArray, target_offsets: FloatArray, sums: FloatArray
) -> None:
    """Match each neighbour of a source to the closest of the target's, and write the summed scores to `sums`."""
    one = np.float32(1)
    for pair in range(len(source)):
        source_index = source[pair]
        target_index = target[pair]
        similarity = residual_sum = np.float32(0)
        for source_rank in range(_SOURCE_CONSTELLATION_SIZE):
            squared_residual = _MAX_SQUARED_RESIDUAL
            for target_rank in range(_TARGET_CONSTELLATION_SIZE):
                dx = source_offsets[source_index, 0, source_rank] - target_offsets[target_index, 0, target_rank]
                dy = source_offsets[source_index, 1, source_rank] - target_offsets[target_index, 1, target_rank]
                squared_residual = min(squared_residual, dx * dx + dy * dy)
            similarity += one / (one + squared_residual * _SIMILARITY_PRECISION)
            residual_sum += squared_residual
        sums[0, pair] = similarity
        sums[1, pair] = residual_sum
