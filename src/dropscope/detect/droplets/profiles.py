"""Radii from radial intensity profiles.

A profile is the mean of a circle's rays (see `rays` and `rims`). Radii are measured in two stages:

1. `locate_rim` decides once per movie where the droplet ends in the typical profile. That profile, resampled with the
   rim at `RIM_INDEX`, becomes the template.
2. `match_template` measures the shift of each droplet's profile against the template.

Any error of the first stage is therefore common to all droplets, and differences between radii stay precise. Gradient
i is the difference of samples i + 1 and i, so it lies at sample i + 0.5.
"""

from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from dropscope.core.types import FloatArray, IntArray
from dropscope.detect.droplets.rays import RIM_INDEX, SAMPLES_PER_RAY
from dropscope.detect.droplets.rims import MAX_SHIFT

type Template = tuple[float, ...]
"""A profile of `SAMPLES_PER_RAY` values with the rim at `RIM_INDEX`, or an empty tuple while none is known."""

MATCHED_GRADIENTS = slice(RIM_INDEX - 4, RIM_INDEX + 2)
EDGE_SEARCH_GRADIENTS = slice(RIM_INDEX - MAX_SHIFT, RIM_INDEX + MAX_SHIFT)
RIM_SAMPLES = slice(RIM_INDEX - 4, RIM_INDEX + 4)
MAX_FLANK_STEPS = 4
FLANK_LEVEL = 0.3
"""A line's centre is the midpoint of the two points at this fraction of the weaker flank's gradient."""
DARK_LINE_PREFERENCE = 0.3
"""Most rims are dark lines. A bright fringe is taken for the rim only if its asymmetry is lower by this much."""
OUTER_EDGE_ASYMMETRY = (0, 0.75)
INNER_EDGE_ASYMMETRY = (0.4, 0.7)
"""Over these ranges of asymmetry, the rim moves from a line's centre to its steeper flank. The range of an inner flank
starts later, since neighbouring droplets flatten the outer flank of a symmetric line too."""


class TemplateMatch(NamedTuple):
    """The alignment of n profiles with a template."""

    shift: FloatArray
    """Position of each rim relative to `RIM_INDEX`, in steps and positive outwards, shape (n,)."""
    similarity: FloatArray
    """Cosine similarity of the gradients at the nearest integer shift, shape (n,)."""


class _Line(NamedTuple):
    """A dark or bright line in a profile: two flanks with opposite gradients."""

    asymmetry: float
    """0 if the flanks are equally steep, and 1 for a step edge, which has only one flank."""
    position: float
    """Position of the rim as a fractional gradient index."""


def compute_rim_gradients(profiles: FloatArray) -> FloatArray:
    """Compute each profile's gradients around the rim, normalised to unit length.

    Parameters
    ----------
    profiles
        Shape (..., SAMPLES_PER_RAY).
    """
    gradients = np.diff(profiles)[..., MATCHED_GRADIENTS]
    return gradients / (np.linalg.norm(gradients, axis=-1, keepdims=True) + 1e-30)


def compute_rim_contrast(profiles: FloatArray) -> FloatArray:
    """Compute the range of each profile's gradient around the rim. It is 0 for a linear ramp, such as a halo.

    Parameters
    ----------
    profiles
        Shape (n, SAMPLES_PER_RAY).
    """
    return np.ptp(np.diff(profiles[:, RIM_SAMPLES]), axis=1)


def compute_rim_sharpness(profiles: FloatArray) -> FloatArray:
    """Compute the steepest gradient at each rim, relative to a linear ramp of equal range. A Gaussian blob has 1.3.

    Parameters
    ----------
    profiles
        Shape (n, SAMPLES_PER_RAY).
    """
    max_gradient = np.abs(np.diff(profiles[:, RIM_SAMPLES])).max(axis=1)
    return SAMPLES_PER_RAY * max_gradient / (np.ptp(profiles, axis=1) + 1e-30)


def match_template(profiles: FloatArray, template: Template) -> TemplateMatch:
    """Align each profile with a template, by cross-correlation of their gradients.

    Parameters
    ----------
    profiles
        Shape (n, SAMPLES_PER_RAY).
    template
        If it is empty, the shift is that of the steepest edge, and the similarity is 1.
    """
    if not template:
        edge_positions, _ = _locate_maxima(np.abs(np.diff(profiles)[:, EDGE_SEARCH_GRADIENTS]))
        return TemplateMatch(edge_positions + 0.5 - MAX_SHIFT, np.ones(len(profiles)))

    # Row 0 is the template itself. Its measured shift is the estimator's bias, which is subtracted from the others.
    gradients = np.diff(np.asfortranarray(np.vstack([template, profiles])))
    template_gradients = compute_rim_gradients(np.array(template))
    searched = gradients[:, MATCHED_GRADIENTS.start - MAX_SHIFT : MATCHED_GRADIENTS.stop + MAX_SHIFT]
    windows = sliding_window_view(searched, len(template_gradients), axis=1)
    dot_products = np.einsum("nij,j", windows, template_gradients)  # Shape (shifts, n + 1), as are the norms.
    norms = np.sqrt(np.einsum("nij,nij->in", windows, windows)) + 1e-30
    # Dividing by the root of the norm keeps a faint ripple from winning by shape alone, and a strong edge by contrast.
    positions, best_indices = _locate_maxima((dot_products / np.sqrt(norms)).T)
    similarity = (dot_products / norms)[best_indices, np.arange(len(best_indices))]
    template_position = positions[0].clip(MAX_SHIFT - 1, MAX_SHIFT + 1)
    return TemplateMatch(positions[1:] - template_position, similarity[1:])


def locate_rim(profile: FloatArray) -> float:
    """Locate the droplet's boundary in a profile, without a template.

    The boundary is the centre of a symmetric line, and the steepest point of a step edge. For an asymmetric line, such
    as a shaded rim, it is interpolated between the centre and the steeper flank.

    Parameters
    ----------
    profile
        Shape (SAMPLES_PER_RAY,).

    Returns
    -------
    float
        Position relative to `RIM_INDEX`, in steps and positive outwards.
    """
    gradients = np.diff(profile)
    edge_index = EDGE_SEARCH_GRADIENTS.start + int(np.abs(gradients[EDGE_SEARCH_GRADIENTS]).argmax())
    sign = 1 if gradients[edge_index] > 0 else -1
    # The steepest edge is a flank of either a dark line on its darker side, or a bright line on its brighter side.
    dark_line = _measure_line(gradients * sign, edge_index, direction=-sign)
    bright_line = _measure_line(gradients * sign, edge_index, direction=sign)
    line = bright_line if bright_line.asymmetry + DARK_LINE_PREFERENCE < dark_line.asymmetry else dark_line
    return line.position + 0.5 - RIM_INDEX


def locate_falling_edge(profile: FloatArray) -> float:
    """Locate a fluorescent droplet's boundary, where its profile falls most steeply, as `locate_rim` returns it.

    Parameters
    ----------
    profile
        Shape (SAMPLES_PER_RAY,).
    """
    positions, _ = _locate_maxima(-np.diff(profile)[None, EDGE_SEARCH_GRADIENTS])
    return float(positions[0] + 0.5 - MAX_SHIFT)


def _measure_line(gradients: FloatArray, edge_index: int, direction: int) -> _Line:
    """Measure the line that has a positive flank at `edge_index`, and its other flank outwards (1) or inwards (-1)."""
    peak_positions, _ = _locate_maxima(gradients[None, edge_index - 1 : edge_index + 2])
    edge_position = edge_index - 1 + peak_positions[0]
    from_edge = gradients[edge_index::direction]
    zero_crossing = int(np.argmax(from_edge < 0))
    if zero_crossing == 0:  # The gradient never changes sign.
        return _Line(asymmetry=1, position=edge_position)
    opposite_flank = from_edge[zero_crossing : zero_crossing + MAX_FLANK_STEPS]
    edge_gradient = from_edge[0]
    opposite_gradient = -opposite_flank.min()
    asymmetry = max(edge_gradient - opposite_gradient, 0) / (edge_gradient + opposite_gradient)

    # A line may have a flat bottom, where the zero crossing is ill-defined, so its centre is taken between its flanks.
    between_flanks = from_edge[: zero_crossing + 1 + opposite_flank.argmin()]
    level = FLANK_LEVEL * min(opposite_gradient, edge_gradient)
    crossings = np.interp([-level, level], np.maximum.accumulate(-between_flanks), np.arange(len(between_flanks)))
    centre = edge_index + direction * crossings.mean()
    edge_weight = np.interp(asymmetry, OUTER_EDGE_ASYMMETRY if direction < 0 else INNER_EDGE_ASYMMETRY, (0, 1))
    return _Line(asymmetry, centre + edge_weight * (edge_position - centre))


def _locate_maxima(values: FloatArray) -> tuple[FloatArray, IntArray]:
    """Locate each row's maximum: its position by parabolic interpolation, and its index."""
    best_indices = values.argmax(axis=1)
    rows = np.arange(len(values))
    centres = best_indices.clip(1, values.shape[1] - 2)
    before = values[rows, centres - 1]
    peak = values[rows, centres]
    after = values[rows, centres + 1]
    vertex = (after - before) / np.maximum(4 * peak - 2 * (before + after), 1e-30)
    return centres + np.clip(vertex, -1, 1), best_indices
