"""The graph on which the edge scorer passes messages. Its nodes are the candidates.

A candidate receives messages from candidates of its source's neighbours that have a similar displacement or are
probable, and from the probable link into each of its target's neighbours. Competing candidates, which share an object,
exchange none. Each message has a discrete type that describes the relative motion of the two neighbours if both links
were true, and the network has a filter for each type.
"""

from functools import cache
from typing import NamedTuple

import numpy as np

from dropscope.core.parallel import compile_kernel
from dropscope.core.types import FloatArray, IntArray
from dropscope.link.adaptive.frame import Frame
from dropscope.link.objects import Links

_SENDER_NEIGHBOUR_COUNT = 8  # Of the source, and of the target.
_SIMILAR_DISPLACEMENT = 0.7  # Spacings.
_PROBABLE = 0.2
_INITIAL_MESSAGES_PER_CANDIDATE = 24
_NO_CANDIDATE = -1
_BUFFER_FULL = -1

# Bin boundaries: in contact distances for the first two, otherwise in spacings.
_TOUCHING_DISTANCE = 1.06
_NEAR_DISTANCE = 1.45
_STRETCH_BOUNDARIES = (-0.5, -0.2, -0.08, -0.025, 0.025, 0.08, 0.2, 0.5, 1.2)
_DIFFERENCE_BOUNDARIES = (0.03, 0.07, 0.15, 0.28, 0.45, 0.7, 1.2, 2, 4)
_TABLE_RESOLUTION = 200  # Entries per spacing in the lookup tables, which start at -1 and at 0 spacings.
_STRETCH_TABLE = np.digitize(np.arange(-200, 800) / _TABLE_RESOLUTION, _STRETCH_BOUNDARIES)
_DIFFERENCE_TABLE = np.digitize(np.arange(1000) / _TABLE_RESOLUTION, _DIFFERENCE_BOUNDARIES)

_BEARING_LEVELS = 3
_DISTANCE_LEVELS = 3
_LEAD_LEVELS = 3
_STRETCH_LEVELS = len(_STRETCH_BOUNDARIES) + 1
_DIFFERENCE_LEVELS = len(_DIFFERENCE_BOUNDARIES) + 1
_LEVEL_COUNTS = {
    "endpoint": 2,  # The sender belongs to a neighbour of the receiver's source, or of its target.
    "bearing": _BEARING_LEVELS,  # That neighbour is behind, beside or ahead, in the direction of motion.
    "distance": _DISTANCE_LEVELS,  # It is touching, near or far.
    "lead": _LEAD_LEVELS,  # It falls behind, keeps pace or pulls ahead.
    "stretch": _STRETCH_LEVELS,  # The change in the distance between the two.
    "difference": _DIFFERENCE_LEVELS,  # The length of the difference between their displacements.
}
"""A message type is the row-major index into an array with these dimensions."""

MESSAGE_TYPE_FEATURE_NAMES = tuple(
    f"{name}_at_least_{level}" for name, count in _LEVEL_COUNTS.items() for level in range(1, count)
)


@cache
def encode_message_types() -> FloatArray:
    """Compute the thermometer code of every message type, so that similar types have similar codes.

    Returns
    -------
    FloatArray
        Values of -0.5 and 0.5, shape (type_count, len(MESSAGE_TYPE_FEATURE_NAMES)).
    """
    counts = tuple(_LEVEL_COUNTS.values())
    levels = np.indices(counts).reshape(len(counts), -1, 1)
    return np.hstack([level >= np.arange(1, count) for level, count in zip(levels, counts, strict=True)]) - 0.5


class MessageEdges(NamedTuple):
    """Directed edges between candidates. Each array has one entry per message."""

    receiver: IntArray
    sender: IntArray
    message_type: IntArray


class _GraphArrays(NamedTuple):
    """The inputs of `_write_edges`."""

    source: IntArray
    target: IntArray
    probability: FloatArray
    displacement: FloatArray  # Without the bulk shift.
    source_spans: IntArray  # Each source's start and stop among the candidates.
    probable_link: IntArray  # Each target's best candidate if it is probable, otherwise _NO_CANDIDATE.
    source_neighbours: IntArray
    source_offsets: FloatArray
    target_neighbours: IntArray
    target_offsets: FloatArray
    contact_distance: float


class MessageGraph:
    """Finds the message edges of a frame pair, one batch at a time.

    Parameters
    ----------
    before, after
        The frames of the sources and of the targets.
    shift
        Bulk shift from `before` to `after`, in spacings, shape (2,).
    candidates
        All candidates, with those of one source contiguous.
    """

    def __init__(self, before: Frame, after: Frame, shift: FloatArray, candidates: Links) -> None:
        boundaries = np.flatnonzero(np.diff(candidates.source, prepend=-1, append=-1))
        source_spans = np.zeros((len(before), 2), int)
        source_spans[candidates.source[boundaries[:-1]]] = np.column_stack([boundaries[:-1], boundaries[1:]])
        probable = np.flatnonzero(candidates.probability > _PROBABLE)
        probable = probable[np.argsort(candidates.probability[probable], kind="stable")]  # The best is written last.
        probable_link = np.full(len(after), _NO_CANDIDATE)
        probable_link[candidates.target[probable]] = probable
        self._arrays = _GraphArrays(
            source=candidates.source,
            target=candidates.target,
            probability=candidates.probability,
            displacement=after.xy.take(candidates.target, axis=0) - before.xy.take(candidates.source, axis=0) - shift,
            source_spans=source_spans,
            probable_link=probable_link,
            source_neighbours=before.neighbours,
            source_offsets=before.neighbour_offsets,
            target_neighbours=after.neighbours,
            target_offsets=after.neighbour_offsets,
            contact_distance=before.contact_distance,
        )

    def find_incoming_edges(self, span: slice) -> tuple[MessageEdges, MessageEdges]:
        """Find the edges into a batch of candidates.

        Parameters
        ----------
        span
            The batch's candidates.

        Returns
        -------
        internal, external : MessageEdges
            The edges from senders inside and outside `span`. External senders are indexed among all candidates, and
            everything else from `span.start`.
        """
        capacity = _INITIAL_MESSAGES_PER_CANDIDATE * (span.stop - span.start) + 64
        while True:
            buffer = np.empty((len(MessageEdges._fields), capacity), np.int32)
            internal_count, external_count = _write_edges(span.start, span.stop, self._arrays, buffer)
            if internal_count != _BUFFER_FULL:
                return MessageEdges(*buffer[:, :internal_count]), MessageEdges(*buffer[:, capacity - external_count :])
            capacity *= 2


@compile_kernel
def _write_edges(start: int, stop: int, graph: _GraphArrays, buffer: IntArray) -> tuple[int, int]:
    """Fill `buffer` with internal edges from the front and external ones from the back, and return their counts."""
    capacity = buffer.shape[1]
    internal_count = external_count = 0
    for receiver in range(start, stop):
        source = graph.source[receiver]
        target = graph.target[receiver]
        # (u, v) is the receiver's displacement, (x, y) the offset of a neighbour, and (du, dv) its relative motion.
        u = graph.displacement[receiver, 0]
        v = graph.displacement[receiver, 1]
        length = np.sqrt(u * u + v * v)
        for slot in range(2 * _SENDER_NEIGHBOUR_COUNT):
            is_target_neighbour = slot >= _SENDER_NEIGHBOUR_COUNT
            if is_target_neighbour:
                rank = slot - _SENDER_NEIGHBOUR_COUNT
                x = -graph.target_offsets[target, 0, rank]  # Negated, since time runs backwards from the target.
                y = -graph.target_offsets[target, 1, rank]
                first_sender = graph.probable_link[graph.target_neighbours[target, rank]]
                sender_stop = first_sender + (first_sender != _NO_CANDIDATE)
            else:
                neighbour = graph.source_neighbours[source, slot]
                x = graph.source_offsets[source, 0, slot]
                y = graph.source_offsets[source, 1, slot]
                first_sender = graph.source_spans[neighbour, 0]
                sender_stop = graph.source_spans[neighbour, 1]
            if internal_count + external_count + sender_stop - first_sender > capacity:
                return _BUFFER_FULL, _BUFFER_FULL

            distance = np.sqrt(x * x + y * y)
            ahead = x * u + y * v
            ahead_threshold = distance * (np.float32(0.5) * length + np.float32(0.1))
            bearing_level = 1 + (ahead > ahead_threshold) - (ahead < -ahead_threshold)
            neighbour_type = is_target_neighbour * _BEARING_LEVELS + bearing_level
            is_apart = distance > _TOUCHING_DISTANCE * graph.contact_distance
            is_far = distance > _NEAR_DISTANCE * graph.contact_distance
            neighbour_type = neighbour_type * _DISTANCE_LEVELS + is_apart + is_far

            for sender in range(first_sender, sender_stop):
                du = graph.displacement[sender, 0] - u
                dv = graph.displacement[sender, 1] - v
                squared_difference = du * du + dv * dv
                if squared_difference > _SIMILAR_DISPLACEMENT**2 and graph.probability[sender] <= _PROBABLE:
                    continue
                if graph.target[sender] == target or graph.source[sender] == source:
                    continue
                stretch_entry = (np.sqrt((x + du) ** 2 + (y + dv) ** 2) - distance + 1) * _TABLE_RESOLUTION
                difference = np.sqrt(squared_difference)
                lead = du * u + dv * v
                lead_threshold = (difference + np.float32(0.03)) * (np.float32(0.7) * length + np.float32(0.05))
                lead_level = 1 + (lead > lead_threshold) - (lead < -lead_threshold)
                stretch_level = _STRETCH_TABLE[int(min(max(stretch_entry, 0), len(_STRETCH_TABLE) - 1))]
                difference_entry = min(difference * _TABLE_RESOLUTION, len(_DIFFERENCE_TABLE) - 1)
                message_type = neighbour_type * _LEAD_LEVELS + lead_level
                message_type = message_type * _STRETCH_LEVELS + stretch_level
                message_type = message_type * _DIFFERENCE_LEVELS + _DIFFERENCE_TABLE[int(difference_entry)]

                if start <= sender < stop:
                    column = internal_count
                    sender_index = sender - start
                    internal_count += 1
                else:
                    column = capacity - 1 - external_count
                    sender_index = sender
                    external_count += 1
                buffer[0, column] = receiver - start
                buffer[1, column] = sender_index
                buffer[2, column] = message_type
    return internal_count, external_count
