"""A second pass over the occupied droplets alone, which their cells identify.

Among many identical empty droplets, the evidence models are fitted mostly to noise, and the few distinctive droplets
are lost. On their own they are fewer, and all of them have the features of a cell.
"""

import logging
from dataclasses import replace

import numpy as np

from dropscope.core.types import BoolArray
from dropscope.link.adaptive.decoys import LinkFunction
from dropscope.link.objects import LinkConstraints, Links, Objects

logger = logging.getLogger(__name__)

_SETTLED_PROBABILITY = 0.99  # Links above this are kept, and train the second pass.
_MIN_UNSETTLED_FRACTION = 0.1  # Of the occupied droplets. With fewer, the first pass has done well enough.
_MIN_UNSETTLED_FRACTION_OF_SUBSET = 0.02  # Lower, since other pairs may have caused a second pass of the whole movie.
_MIN_OCCUPIED_PER_FRAME = 20
_DROPLET_FEATURE_SD = 2  # A cell feature is in units of its expected noise, and varies several times as much.


def relink_occupied(
    objects: Objects,
    constraints: LinkConstraints,
    links: Links,
    link_objects: LinkFunction,
    pair_mask: BoolArray | None = None,
) -> Links:
    """Replace the uncertain links of occupied droplets by those that their cells' features give.

    Parameters
    ----------
    objects, constraints
        See `Linker`.
    links
        The candidates of the first pass, including the pinned links.
    link_objects
        Links a set of objects, given its constraints and known links.
    pair_mask
        The frame pairs whose links the caller will use, if not all of them.
    """
    is_occupied = np.isfinite(objects.cell_features).any(axis=1)
    settled = links[links.probability > _SETTLED_PROBABILITY]
    source_allowed = constraints.source_allowed & is_occupied
    source_allowed[settled.source] = False
    target_allowed = constraints.target_allowed & is_occupied
    target_allowed[settled.target] = False
    is_counted = (is_occupied & ~objects.at_border)[objects.starts[1] :]
    if is_counted.sum() < _MIN_OCCUPIED_PER_FRAME * max(len(objects.starts) - 2, 1):
        return links
    min_fraction = _MIN_UNSETTLED_FRACTION
    if pair_mask is not None:
        is_counted &= pair_mask.repeat(np.diff(objects.starts)[1:])
        min_fraction = _MIN_UNSETTLED_FRACTION_OF_SUBSET
    if target_allowed[objects.starts[1] :][is_counted].sum() < max(min_fraction * is_counted.sum(), 1):
        return links

    rows = np.flatnonzero(is_occupied)
    logger.info("Linking %d occupied droplets by their cells", len(rows))
    index = np.cumsum(is_occupied) - 1
    known = settled[is_occupied[settled.source] & is_occupied[settled.target]]
    forbidden = constraints.forbidden[(constraints.forbidden >= 0).all(axis=1)]
    forbidden = forbidden[is_occupied[forbidden].all(axis=1)]
    relinked = link_objects(
        _join_features(objects.select(is_occupied)),
        LinkConstraints(source_allowed[rows], target_allowed[rows], index[forbidden]),
        Links(index[known.source], index[known.target], known.probability),
    )
    relinked = Links(rows[relinked.source], rows[relinked.target], relinked.probability)
    relinked = relinked[source_allowed[relinked.source]]

    # The second pass cannot see a link to a droplet whose cell went undetected, so the first keeps what it leaves.
    source_remainder, target_remainder = (
        (1 - np.bincount(nodes, relinked.probability, len(is_occupied))).clip(0)
        for nodes in (relinked.source, relinked.target)
    )
    links = links[~(source_allowed[links.source] & target_allowed[links.target])]
    remainder = np.minimum(source_remainder[links.source], target_remainder[links.target])
    return Links.join([Links(links.source, links.target, np.minimum(links.probability, remainder)), relinked])


def _join_features(objects: Objects) -> Objects:
    """Append the cells' features to the droplets', at a scale that makes them lead until a metric is learned."""
    features = objects.features
    if features.size:
        features = features * _DROPLET_FEATURE_SD / (np.nanmedian(np.nanstd(features, axis=0)) + 1e-12)
    return replace(objects, features=np.hstack([objects.cell_features, features]))
