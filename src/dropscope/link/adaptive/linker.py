"""The outer loop: alternate between solving each frame pair and refitting the evidence models, then close gaps."""

import logging
from collections.abc import Callable
from functools import cache, partial
from itertools import compress

import numpy as np

from dropscope.core.parallel import map_in_threads
from dropscope.core.progress import track_progress
from dropscope.core.types import BoolArray, IntArray
from dropscope.link.adaptive.appearance.attributes import AttributeLikelihoodRatio, fit_attribute_models
from dropscope.link.adaptive.appearance.likelihood_ratio import AppearanceLikelihoodRatio
from dropscope.link.adaptive.appearance.model import (
    TrackAverages,
    average_along_tracks,
    fit_embeddings,
    select_training_links,
)
from dropscope.link.adaptive.appearance.normalisation import normalise_features
from dropscope.link.adaptive.appearance.spatial_bias import remove_spatial_bias
from dropscope.link.adaptive.frame import Frame, estimate_spacing
from dropscope.link.adaptive.frame_pair import FramePairSolver
from dropscope.link.adaptive.missed_detections import bound_probabilities
from dropscope.link.adaptive.motion.lattice import compute_shift_probability
from dropscope.link.adaptive.motion.shift import estimate_bulk_shift
from dropscope.link.adaptive.network.edge_scorer import EdgeScorer
from dropscope.link.adaptive.small_steps.linker import SolvedPairs
from dropscope.link.adaptive.volume import fills_volume
from dropscope.link.objects import LINKED_PROBABILITY, MIN_FIT_PROBABILITY, LinkConstraints, Links, Objects

logger = logging.getLogger(__name__)

_MAX_ITERATIONS_BY_ROUND = (3, 3, 4, 40)
_LAST_ROUND_INDEX = len(_MAX_ITERATIONS_BY_ROUND) - 1
_MAX_GAP_ITERATIONS = 3
_WARM_UP_ITERATIONS = 2
_MIN_PAIRS_FOR_AMBIGUITY = 3  # With fewer, a single bad frame can spoil them all.
_MIN_CONFIDENCE_FOR_GAPS = 0.4
_MIN_FRAME_SIZE_FOR_THREADS = 200  # Smaller pairs mostly hold the interpreter lock, so threads would slow them.


class AdaptiveLinker:
    """Links the objects of one position. The package's docstring describes the method.

    Parameters
    ----------
    objects
        The position's objects.
    constraints
        Which links may be made.
    pinned
        Links that are known, between rows that `constraints` excludes.
    edge_scorer
        Replaces the bundled network, for training.
    create_solver
        Replaces `FramePairSolver`, so that training can record its inputs.
    solved
        Frame pairs that are already linked. They need no solver, but the evidence models learn from their links.
    """

    def __init__(
        self,
        objects: Objects,
        constraints: LinkConstraints,
        pinned: Links,
        edge_scorer: EdgeScorer | None = None,
        create_solver: Callable[..., FramePairSolver] = FramePairSolver,
        solved: SolvedPairs | None = None,
    ) -> None:
        self._objects = objects
        self._constraints = constraints
        self._pinned = pinned
        self._edge_scorer = edge_scorer
        self._create_solver = create_solver
        spacing = estimate_spacing(objects)
        xy = (objects.xy - np.median(objects.xy, axis=0)) / spacing
        z = objects.z / spacing
        is_volume = fills_volume(z)
        frame_rows = objects.frames
        self._max_workers = 1 if len(objects.xy) < _MIN_FRAME_SIZE_FOR_THREADS * len(frame_rows) else None
        self._solved = solved or SolvedPairs(np.zeros(len(frame_rows) - 1, bool), Links.join([]))

        @cache
        def get_frame(index: int) -> Frame:
            rows = frame_rows[index]
            return Frame(rows, xy[rows], z[rows] if is_volume else None)

        self._get_frame = get_frame
        self._features = normalise_features(objects)
        if self._features.size:
            frames = list(map_in_threads(get_frame, range(len(frame_rows))))
            self._features = remove_spatial_bias(self._features, frames)
        self._attribute_models: list[AttributeLikelihoodRatio] = []
        self._embeddings: TrackAverages | None = None
        self._unaveraged_embeddings: TrackAverages | None = None
        self._solvers: list[FramePairSolver] = []

    def link(self, max_gap: int, frame_step: int = 1) -> Links:
        """Compute every plausible candidate link and its probability.

        Parameters
        ----------
        max_gap
            Maximum number of consecutive frames that a link may skip.
        frame_step
            The usual difference between the numbers of consecutive frames, in which `max_gap` is counted.
        """
        build_solver = partial(self._build_solver, constraints=self._constraints, known=self._pinned)
        adjacent_pairs = self._list_frame_pairs(0, max_gap, frame_step)
        self._solvers = list(map_in_threads(lambda pair: build_solver(*pair), adjacent_pairs, self._max_workers))
        rounds = track_progress(_MAX_ITERATIONS_BY_ROUND, "Linking", len(_MAX_ITERATIONS_BY_ROUND))
        for round_index, max_iterations in enumerate(rounds):
            unresolved = self._list_unresolved_solvers()
            logger.debug("Round %d: %d of %d frame pairs unresolved", round_index, len(unresolved), len(self._solvers))
            if unresolved:
                self._fit_evidence_models(self._collect_adjacent_links())
                run_round = partial(self._run_round, max_iterations=max_iterations, round_index=round_index)
                list(map_in_threads(run_round, unresolved, self._max_workers))
        list(map_in_threads(lambda solver: solver.calibrate(), self._list_unresolved_solvers(), self._max_workers))
        links = Links.join([self._pinned, self._solved.links, bound_probabilities(self._solvers)])
        for gap in range(1, max_gap + 1) if self._can_close_gaps() else ():
            gap_links = self._close_gaps(links, gap, self._list_frame_pairs(gap, max_gap, frame_step))
            logger.debug("Closed %d gaps of %d frames", len(gap_links), gap)
            links = Links.join([links, gap_links])
        return self._discount_aliases(links)

    def _list_frame_pairs(self, gap: int, max_gap: int, frame_step: int) -> list[tuple[Frame, Frame]]:
        """List the unsolved pairs with `gap` frames between them, unless frames without rows exceed `max_gap`."""
        numbers = self._objects.frame_numbers[self._objects.starts[:-1]]
        pairs = [
            (index, index + gap + 1)
            for index in range(len(numbers) - gap - 1)
            if round((numbers[index + gap + 1] - numbers[index]) / frame_step) <= max_gap + 1
            and not self._solved.mask[index : index + gap + 1].all()
        ]
        indices = sorted({index for pair in pairs for index in pair})
        frames = dict(zip(indices, map_in_threads(self._get_frame, indices), strict=True))
        return [(frames[before], frames[after]) for before, after in pairs]

    def _can_close_gaps(self) -> bool:
        """Test that track ends mean missed detections. If all frame pairs link few objects, they mean ambiguity."""
        confidences = [
            float(solver.forward.confidence.mean()) for solver in self._solvers if not solver.uses_fallback_model
        ]
        best_probability = np.zeros(len(self._objects.xy))
        np.maximum.at(best_probability, self._solved.links.source, self._solved.links.probability)
        confidences += [best_probability[rows].mean() for rows in compress(self._objects.frames, self._solved.mask)]
        return len(confidences) < _MIN_PAIRS_FOR_AMBIGUITY or max(confidences) > _MIN_CONFIDENCE_FOR_GAPS

    def _discount_aliases(self, links: Links) -> Links:
        """Multiply each link's probability by that of the bulk shifts that it spans. Pinned links decide a shift."""
        log_probability = np.zeros(len(self._objects.xy))
        for solver in self._solvers:
            before, after = solver.before, solver.after
            if not (solver.uses_fallback_model or _is_in_frame(self._pinned.source, before).any()):
                probability = compute_shift_probability(solver.forward, solver.compute_evidence)
                log_probability[after.rows.start] = np.log(probability)
        cumulative = log_probability.cumsum()
        factor = np.exp(cumulative[links.target] - cumulative[links.source])
        factor[~self._constraints.source_allowed[links.source]] = 1
        return Links(links.source, links.target, links.probability * factor)

    def _list_unresolved_solvers(self) -> list[FramePairSolver]:
        return [solver for solver in self._solvers if not solver.is_resolved]

    def _collect_adjacent_links(self) -> Links:
        return Links.join([self._pinned, self._solved.links, *(solver.links for solver in self._solvers)])

    def _build_solver(self, before: Frame, after: Frame, constraints: LinkConstraints, known: Links) -> FramePairSolver:
        """Build the solver of two frames, with those of the `known` links that join them held fixed."""
        fixed = known[_is_in_frame(known.source, before) & _is_in_frame(known.target, after)]
        if len(fixed) > len(before) / 2:
            displacements = after.xy[fixed.target - after.rows.start] - before.xy[fixed.source - before.rows.start]
            shift = np.median(displacements, axis=0)
        else:
            shift = estimate_bulk_shift(before, after)
        return self._create_solver(before, after, shift, constraints, fixed, self._edge_scorer)

    def _fit_evidence_models(self, links: Links) -> None:
        """Refit the models of radius, cell count and appearance to the confident links of all frames."""
        objects = self._objects
        confident = links[links.probability > MIN_FIT_PROBABILITY]
        if len(confident):
            self._attribute_models = fit_attribute_models(objects, confident)
        if self._features.size:
            usable = select_training_links(links, self._features, objects.at_border)
            embeddings = fit_embeddings(self._features, usable)
            self._unaveraged_embeddings = TrackAverages(embeddings, embeddings)
            # An object without features would adopt those of its two neighbours in time, and confirm both links.
            is_averaged = np.ones(len(objects.xy), bool)
            for solver in self._solvers:
                is_averaged[solver.before.rows] = not solver.has_unrelated_features
            self._embeddings = average_along_tracks(embeddings, usable[is_averaged[usable.source]], objects.starts)

    def _run_round(self, solver: FramePairSolver, max_iterations: int, round_index: int) -> None:
        solver.update_evidence(self._attribute_models, self._fit_appearance_ratio(solver, self._embeddings))
        if round_index == 0:  # Link the objects that moved little first, so that fewer need the costly search.
            solver.iterate_until_converged(_WARM_UP_ITERATIONS)
            solver.restart_if_shuffled()
        elif round_index == 1:
            solver.restart_if_features_unrelated(self._fit_appearance_ratio(solver, self._unaveraged_embeddings))
        solver.search_by_appearance()
        solver.iterate_until_converged(max_iterations)

    def _fit_appearance_ratio(
        self, solver: FramePairSolver, embeddings: TrackAverages | None
    ) -> AppearanceLikelihoodRatio | None:
        if embeddings is None:
            return None
        return AppearanceLikelihoodRatio(
            before=embeddings.past[solver.before.rows],
            after=embeddings.future[solver.after.rows],
            source_at_border=self._objects.at_border[solver.before.rows],
            target_at_border=self._objects.at_border[solver.after.rows],
            links=solver.candidates,
        )

    def _close_gaps(self, links: Links, gap: int, frame_pairs: list[tuple[Frame, Frame]]) -> Links:
        """Link track ends to track starts across `gap` frames. Tracks that span the gap provide the flow."""
        row_count = len(self._objects.xy)
        is_track_end = np.bincount(links.source, links.probability, row_count) < LINKED_PROBABILITY
        is_track_start = np.bincount(links.target, links.probability, row_count) < LINKED_PROBABILITY
        source_allowed = self._constraints.source_allowed & is_track_end
        target_allowed = self._constraints.target_allowed & is_track_start
        constraints = LinkConstraints(source_allowed, target_allowed, self._constraints.forbidden)

        confident = links[links.probability > LINKED_PROBABILITY]
        successor = np.arange(row_count)  # A track's last row is its own successor.
        successor[confident.source] = confident.target
        successor_probability = np.ones(row_count)
        successor_probability[confident.source] = confident.probability

        def follow_tracks(before: Frame, after: Frame) -> Links:
            """Link each row of `before` to the first row of its track that is not earlier than `after`."""
            start = end = np.arange(before.rows.start, before.rows.stop)
            probability = np.ones(len(start))
            for _ in range(gap + 1):
                is_under_way = end < after.rows.start
                probability = probability * np.where(is_under_way, successor_probability[end], 1)
                end = np.where(is_under_way, successor[end], end)
            return Links(start, end, probability)

        def solve_pair(pair: tuple[Frame, Frame]) -> FramePairSolver:
            before, after = pair
            solver = self._build_solver(before, after, constraints, follow_tracks(before, after))
            # If no track spans the gap, its flow is unknown, so start with a first round as for adjacent frames.
            if not (solver.spans_gap and len(solver.candidates)):
                self._run_round(solver, _MAX_GAP_ITERATIONS, round_index=0)
            self._run_round(solver, _MAX_GAP_ITERATIONS, round_index=_LAST_ROUND_INDEX)
            if (solver.links.probability > LINKED_PROBABILITY).any():
                solver.calibrate()
            return solver

        open_pairs = [
            (before, after)
            for before, after in frame_pairs
            if source_allowed[before.rows].any() and target_allowed[after.rows].any()
        ]
        gap_links = bound_probabilities(list(map_in_threads(solve_pair, open_pairs, self._max_workers)))
        return gap_links[gap_links.probability > LINKED_PROBABILITY]


def _is_in_frame(rows: IntArray, frame: Frame) -> BoolArray:
    return (rows >= frame.rows.start) & (rows < frame.rows.stop)
