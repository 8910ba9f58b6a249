"""Registration of all frames by nearest neighbours, and the scale of the steps that remain."""

import numpy as np
import pandas as pd
from scipy.spatial import KDTree

from dropscope.core.types import BoolArray, FloatArray, IntArray
from dropscope.link.adaptive.frame import estimate_spacing
from dropscope.link.adaptive.volume import fills_volume
from dropscope.link.objects import MIN_FIT_PROBABILITY, Links, Objects

_MAX_NEIGHBOUR_DISTANCE = 1.5  # Spacings, within a frame.
_MAX_DISTANCE = 0.75  # Spacings, between frames.
_FRAME_SEPARATION = 1e6  # Spacings, along the search tree's time axis. Its splits then separate the frames first.
_REGISTRATION_ITERATIONS = 2
_MIN_OBJECTS_FOR_PAIR_STATISTICS = 10
_MAX_MEDIAN_STEP = 0.13  # Spacings. Unrelated patterns give 0.4 to 0.5.
_MAX_CONFIRMABLE_MEDIAN_STEP = 0.3
_MIN_STEP_SCALE = 0.002  # Spacings.
_MIN_AXIS_SCALE = 0.3  # Against the mean over the axes.
_DENSITY_NEIGHBOUR_RANK = 6
_FLOW_NEIGHBOUR_COUNT = 6
_FLOW_PSEUDOCOUNT = 0.3
_MAX_LATTICE_SPREAD = 0.25  # Interquartile range of the nearest-neighbour distance, over its median. Random: 0.7.
_MAX_LATTICE_SHIFT = 0.03  # Spacings. The aliases of a shorter shift have a prior of 0.5% at most.
_MAX_PACKING_SHIFT = 0.15  # Spacings. The limit where disorder rules the aliases out.
_MIN_DISORDER_RATIO = 3  # Against the median step. An aliased shift gives at most the square root of 3.


class RegisteredMovie:
    """The coordinates of a position's objects in spacings, without the bulk shift of each frame pair.

    Pair i consists of frames i and i + 1.

    Parameters
    ----------
    objects
        The position's objects.
    is_confirmable
        Whether appearance will confirm the links, so that steps may be longer and a lattice's aliases need no test.
    """

    def __init__(self, objects: Objects, is_confirmable: bool = False) -> None:
        self.sizes = np.diff(objects.starts)
        self.frame_index = np.repeat(np.arange(len(self.sizes)), self.sizes)
        self.points = _convert_to_spacings(objects)
        self._build_tree()
        sources = np.arange(objects.starts[-2])
        is_populated = np.minimum(self.sizes[:-1], self.sizes[1:]) >= _MIN_OBJECTS_FOR_PAIR_STATISTICS
        shift = np.zeros((len(self.sizes) - 1, self.points.shape[1]))
        for _ in range(_REGISTRATION_ITERATIONS):
            steps = self._find_steps(sources)
            update = np.nan_to_num(self._compute_pair_medians(steps)) * is_populated[:, None]
            steps -= update.repeat(self.sizes[:-1], axis=0)
            shift += update
            self.points[objects.starts[1] :] -= update.cumsum(axis=0).repeat(self.sizes[1:], axis=0)
            self._build_tree()
        lengths = np.nan_to_num(np.linalg.norm(steps, axis=1, keepdims=True), nan=_MAX_DISTANCE)
        median_step = self._compute_pair_medians(lengths)[:, 0]
        self.neighbour = self.find_nearest(np.arange(len(self.points)), 0, 2)[:, 1]
        """The nearest other row of the same frame, or -1."""
        max_step = _MAX_CONFIRMABLE_MEDIAN_STEP if is_confirmable else _MAX_MEDIAN_STEP
        self.has_small_steps: BoolArray = median_step < max_step
        """For each pair, whether nearest neighbours are mostly the same object, and the shift has no likely alias."""
        if not is_confirmable and self._is_lattice():
            is_disordered = self._estimate_disorder() > _MIN_DISORDER_RATIO * (median_step + _MIN_STEP_SCALE)
            max_shift = np.where(is_disordered, _MAX_PACKING_SHIFT, _MAX_LATTICE_SHIFT)
            self.has_small_steps &= np.linalg.norm(shift, axis=1) < max_shift
        self.step_scale = np.ones(len(median_step))
        """The typical step of each pair."""
        self.axis_scale = np.ones(steps.shape[1])
        """The relative size of steps along each axis, with a product of 1."""
        if self.has_small_steps.any():
            typical_step = max(float(np.median(median_step[self.has_small_steps])), _MIN_STEP_SCALE)
            self.step_scale = np.maximum(median_step * is_populated, typical_step)
            is_used = self.has_small_steps[self.frame_index[sources]]
            axis_scale = np.nanmedian(np.abs(steps[is_used]), axis=0) + _MIN_STEP_SCALE
            axis_scale = np.maximum(axis_scale, _MIN_AXIS_SCALE * axis_scale.mean())
            self.axis_scale = axis_scale / np.exp(np.log(axis_scale).mean())

    def find_nearest(self, rows: IntArray, frame_offset: int, count: int) -> IntArray:
        """Find the nearest rows in a frame, with shape (len(rows), count). Missing neighbours are -1.

        Parameters
        ----------
        rows
            The rows to search around.
        frame_offset
            How many frames later to search; negative for earlier frames.
        count
            The number of neighbours of each row.
        """
        queries = np.column_stack([self.points[rows], (self.frame_index[rows] + frame_offset) * _FRAME_SEPARATION])
        max_distance = _MAX_DISTANCE if frame_offset else _MAX_NEIGHBOUR_DISTANCE
        _, nearest = self._tree.query(queries, range(1, count + 1), distance_upper_bound=max_distance)
        return np.where(nearest < len(self.points), nearest, -1)

    def compute_steps(self, links: Links) -> FloatArray:
        """Compute each row's displacement along its link, or 0 if it has none.

        Parameters
        ----------
        links
            At most one for each source.
        """
        steps = np.zeros(self.points.shape)
        steps[links.source] = self.points[links.target] - self.points[links.source]
        return steps

    def estimate_flow(self, links: Links) -> FloatArray:
        """Predict each row's step from those of its neighbours, as far as neighbours move together.

        Parameters
        ----------
        links
            Candidate links, of which the probable ones between adjacent frames are used.
        """
        is_adjacent = self.frame_index[links.target] == self.frame_index[links.source] + 1
        links = links[is_adjacent & (links.probability > MIN_FIT_PROBABILITY)]
        steps = self.compute_steps(links)
        neighbours = self.find_nearest(np.arange(len(steps)), 0, _FLOW_NEIGHBOUR_COUNT + 1)[:, 1:]
        is_linked = np.isin(neighbours, links.source)[..., None]
        flow = steps[neighbours].sum(axis=1, where=is_linked) / (is_linked.sum(axis=1) + _FLOW_PSEUDOCOUNT)
        slope = (flow * steps).sum() / ((flow[links.source] ** 2).sum() + _MIN_STEP_SCALE**2)
        return np.asarray(slope * flow)

    def _build_tree(self) -> None:
        coordinates = np.column_stack([self.points, self.frame_index * _FRAME_SEPARATION])
        self._tree = KDTree(coordinates, balanced_tree=False, compact_nodes=False)

    def _find_steps(self, sources: IntArray) -> FloatArray:
        """Find each source's displacement to its nearest target, or NaN."""
        nearest = self.find_nearest(sources, 1, 1)
        return np.where(nearest >= 0, self.points[nearest[:, 0]] - self.points[sources], np.nan)

    def _compute_pair_medians(self, values: FloatArray) -> FloatArray:
        return np.asarray(pd.DataFrame(values).groupby(self.frame_index[: len(values)]).median())

    def _estimate_disorder(self) -> float:
        """Estimate the median distance to any object from each nearest neighbour's reflection: 0 on a lattice."""
        rows = np.flatnonzero(self.neighbour >= 0)
        reflections = 2 * self.points[rows] - self.points[self.neighbour[rows]]
        queries = np.column_stack([reflections, self.frame_index[rows] * _FRAME_SEPARATION])
        return float(np.median(self._tree.query(queries)[0]))

    def _is_lattice(self) -> bool:
        distance = np.linalg.norm(self.points[self.neighbour] - self.points, axis=1)[self.neighbour >= 0]
        if len(distance) < _MIN_OBJECTS_FOR_PAIR_STATISTICS * len(self.sizes):
            return False
        lower, median, upper = np.quantile(distance, [0.25, 0.5, 0.75])
        return bool(upper - lower < _MAX_LATTICE_SPREAD * median)


def _convert_to_spacings(objects: Objects) -> FloatArray:
    """Scale the coordinates to one object per unit of area, or of volume if the objects fill one."""
    spacing = estimate_spacing(objects)
    if not fills_volume(objects.z / spacing):
        return objects.xy / spacing
    points = np.column_stack([objects.xy, objects.z])
    largest_frame = points[max(objects.frames, key=lambda rows: rows.stop - rows.start)]
    if rank := min(_DENSITY_NEIGHBOUR_RANK, len(largest_frame) - 1):
        radius = np.median(KDTree(largest_frame).query(largest_frame, [rank + 1])[0])
        spacing = radius * np.cbrt(4 / 3 * np.pi / rank) or spacing
    return points / spacing
