"""Calibration on the movie itself, by the target-decoy method.

The partners of a sample of confidently linked objects are hidden, and those objects, the *decoys*, are linked again.
Any link that a decoy gets is false, so their rate estimates how often an object whose partner was missed gets one. That
gives every link a q-value: the least false discovery rate at which it is accepted. Its probability is at most 1 - q.
"""

import logging
from collections.abc import Callable

import numpy as np

from dropscope.core.types import BoolArray, FloatArray
from dropscope.link.objects import CONFIDENT_PROBABILITY, LINKED_PROBABILITY, LinkConstraints, Links, Objects

logger = logging.getLogger(__name__)

type LinkFunction = Callable[[Objects, LinkConstraints, Links], Links]
"""From objects, constraints and pinned links to candidate links."""

_MIN_UNMATCHED_FRACTION = 0.05  # With fewer unmatched objects, their false links cannot matter.
_MIN_DECOY_COUNT = 20
_MAX_DECOY_COUNT = 500
_MAX_DECOY_FRACTION = 0.2  # Of the confident links, so that the rest still show the flow.
_FRAMES_PER_TRIAL = 4
_MAX_TRIAL_COUNT = 5


def calibrate_with_decoys(
    objects: Objects, constraints: LinkConstraints, links: Links, link_objects: LinkFunction
) -> Links:
    """Lower the probabilities of links, as far as decoys show that they understate the errors.

    Parameters
    ----------
    objects, constraints
        The position's objects, and which links may be made.
    links
        The candidate links, including the pinned ones.
    link_objects
        The linker that computed them.
    """
    if not objects.features.size:  # Only appearance can pair objects against the flow.
        return links
    frame_count = len(objects.frames)
    frame_index = np.repeat(np.arange(frame_count), np.diff(objects.starts))
    adjacent = links[frame_index[links.target] == frame_index[links.source] + 1]
    linked = adjacent[adjacent.probability > LINKED_PROBABILITY]
    confident = linked[linked.probability > CONFIDENT_PROBABILITY]
    sizes = np.diff(objects.starts)
    link_counts = np.bincount(frame_index[adjacent.source], adjacent.probability, frame_count)[:-1]
    unmatched_counts = sizes[:-1] - link_counts
    confident_counts = np.bincount(frame_index[confident.source], minlength=frame_count)[:-1]
    decoy_counts = np.minimum(_MAX_DECOY_FRACTION * confident_counts, _MAX_DECOY_COUNT).astype(int)
    is_eligible = np.minimum(sizes[:-1], sizes[1:]) * (1 - _MIN_UNMATCHED_FRACTION) > link_counts
    eligible_pairs = np.flatnonzero(is_eligible & (decoy_counts >= _MIN_DECOY_COUNT))
    if not len(eligible_pairs):
        return links

    rng = np.random.default_rng(0)
    trial_count = min(1 + (len(eligible_pairs) - 1) // _FRAMES_PER_TRIAL, _MAX_TRIAL_COUNT)
    tested_pairs = [part[len(part) // 2] for part in np.array_split(eligible_pairs, trial_count)]
    false_links = []
    for pair in tested_pairs:
        decoys = confident[rng.permutation(np.flatnonzero(frame_index[confident.source] == pair))[: decoy_counts[pair]]]
        is_in_pair = (frame_index == pair) | (frame_index == pair + 1)
        known = linked[(frame_index[linked.source] == pair) & ~np.isin(linked.source, decoys.source)]
        false_links.append(_link_decoys(objects, is_in_pair, decoys, known, link_objects))

    is_calibrated = np.isin(frame_index[links.source], eligible_pairs) & constraints.source_allowed[links.source]
    is_calibrated &= links.probability > LINKED_PROBABILITY
    unmatched_per_decoy = unmatched_counts[eligible_pairs].sum() / decoy_counts[tested_pairs].sum()
    probability = links.probability.copy()
    q_values = _compute_q_values(probability[is_calibrated], Links.join(false_links).probability, unmatched_per_decoy)
    logger.debug("Decoys give a false discovery rate of %.4f", q_values.max(initial=0))
    probability[is_calibrated] = np.minimum(probability[is_calibrated], 1 - q_values)
    return Links(links.source, links.target, probability)


def _compute_q_values(probability: FloatArray, decoy_probability: FloatArray, unmatched_per_decoy: float) -> FloatArray:
    """Compute the least false discovery rate over the thresholds that accept each link."""
    thresholds, threshold_index, counts = np.unique(probability, return_inverse=True, return_counts=True)
    decoy_count = len(decoy_probability) - np.searchsorted(np.sort(decoy_probability), thresholds)
    # One standard error is subtracted, so that a single chance link changes nothing.
    false_count = (decoy_count - np.sqrt(decoy_count)) * unmatched_per_decoy
    false_discovery_rate = (false_count / counts[::-1].cumsum()[::-1]).clip(max=1)
    return np.minimum.accumulate(false_discovery_rate)[threshold_index]


def _link_decoys(objects: Objects, mask: BoolArray, decoys: Links, known: Links, link_objects: LinkFunction) -> Links:
    """Link the sources of `decoys` among the objects of `mask`, without their targets and with `known` links fixed."""
    mask = mask.copy()
    mask[decoys.target] = False
    index = np.cumsum(mask) - 1
    source_allowed = np.zeros(mask.sum(), bool)
    source_allowed[index[decoys.source]] = True
    target_allowed = np.ones(mask.sum(), bool)
    target_allowed[index[known.target]] = False
    constraints = LinkConstraints(source_allowed, target_allowed, np.zeros((0, 2), int))
    fixed = Links(index[known.source], index[known.target], known.probability)
    links = link_objects(objects.select(mask), constraints, fixed)
    return links[source_allowed[links.source]]
