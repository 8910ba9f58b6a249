"""The adaptive linker, followed by fusion detection, as a `Linker`."""

from statistics import median_low

import numpy as np

from dropscope.link.adaptive.decoys import calibrate_with_decoys
from dropscope.link.adaptive.linker import AdaptiveLinker
from dropscope.link.adaptive.occupied import relink_occupied
from dropscope.link.adaptive.small_steps.linker import SolvedPairs, link_small_steps
from dropscope.link.fusion import find_fusions
from dropscope.link.objects import LINKED_PROBABILITY, LinkConstraints, Links, Objects
from dropscope.link.protocol import LinkerOutput
from dropscope.link.settings import LinkSettings
from dropscope.tracks.matching import match_greedily


def link_adaptively(
    objects: Objects,
    constraints: LinkConstraints,
    pinned: Links,
    settings: LinkSettings,
    previous: SolvedPairs | None = None,
) -> LinkerOutput:
    """Link with the adaptive linker, then remove the links out of fusing droplets and into fused ones.

    Parameters
    ----------
    objects, constraints, pinned, settings
        See `Linker`.
    previous
        Frame pairs whose final links are known from an earlier call, and are kept.
    """
    frame_step = max(median_low(np.diff(objects.frame_numbers[objects.starts[:-1]]).tolist() or [1]), 1)

    def link_objects(objects: Objects, constraints: LinkConstraints, pinned: Links) -> Links:
        return AdaptiveLinker(objects, constraints, pinned).link(settings.max_gap, frame_step)

    solved = link_small_steps(objects, constraints, settings.max_gap, frame_step)
    if previous is not None and not solved.mask.all():
        solved = previous
    if solved.mask.all():
        links = Links.join([pinned, solved.links])
    else:
        links = AdaptiveLinker(objects, constraints, pinned, solved=solved).link(settings.max_gap, frame_step)
    links = calibrate_with_decoys(objects, constraints, links, link_objects)
    links = relink_occupied(objects, constraints, links, link_objects, None if previous is None else ~previous.mask)
    if previous is not None:
        links = Links.join([previous.links, links[~previous.contains(objects, links)]])
    is_matched = match_greedily(links.source, links.target, links.probability)
    parents, children = find_fusions(objects, links[is_matched & (links.probability > LINKED_PROBABILITY)])
    is_allowed = constraints.source_allowed[parents].all(axis=1) & ~np.isin(children, pinned.target)
    is_superseded = np.isin(links.source, parents[is_allowed]) | np.isin(links.target, children[is_allowed])
    return LinkerOutput(links[~is_superseded], children[is_allowed])
