"""Splitting of a clump, a blob of touching swimmers, among the tracks that are predicted to lie in it."""

from typing import cast

import numpy as np

from dropscope.core.types import BoolArray, ComplexArray, IntArray, RecordArray
from dropscope.detect.blobs import BlobPixels
from dropscope.link.sequential.neighbours import find_nearest_neighbour

EM_ITERATIONS = 8
PRIOR_WEIGHT = 0.1
"""Of a swimmer's predicted position and axis, which decide where the pixels are ambiguous."""
MIN_PART_MASS_FRACTION = 0.2
MIN_RESPONSIBILITY = 0.05


def split_clumps(
    pixels: BlobPixels, predicted: ComplexArray, templates: RecordArray, typical_mass: float
) -> tuple[BlobPixels, BoolArray]:
    """Split each blob that holds several tracked swimmers.

    Parameters
    ----------
    pixels
        The segmented frame.
    predicted
        Where each tracked swimmer should be, as x + iy. Shape (n,).
    templates
        Their `BLOB_DTYPE` records, in order of priority. Shape (n,).
    typical_mass
        Of a single swimmer.

    Returns
    -------
    pixels : BlobPixels
        With the blobs renumbered.
    is_overlapping : BoolArray
        Whether each of those blobs is part of a clump.
    """
    blob_mass = np.bincount(pixels.blob, pixels.value)
    is_clump = np.zeros(len(blob_mass), bool)
    if not len(blob_mass) or len(templates) < 2:
        return pixels, is_clump
    # Every second pixel suffices to find the blob under each prediction.
    distance, nearest_pixel = find_nearest_neighbour(predicted, (pixels.x + 1j * pixels.y)[::2])
    nearest_blob = pixels.blob[::2][nearest_pixel]
    members = np.flatnonzero(distance < templates["width"] / 2)
    members = members[np.argsort(nearest_blob[members], kind="stable")]
    host = nearest_blob[members]

    # A blob takes another swimmer only if it has enough mass left after those of higher priority.
    member_mass = templates["mass"][members]
    claimed_mass = np.cumsum(member_mass) - member_mass
    claimed_mass -= claimed_mass[np.searchsorted(host, host)]
    fits = (blob_mass[host] > 0.8 * claimed_mass + 0.45 * member_mass) & (blob_mass[host] > 0.8 * typical_mass)
    is_in_clump = fits & (np.bincount(host, fits, len(blob_mass))[host] > 1)
    if not is_in_clump.any():
        return pixels, is_clump
    members, host = members[is_in_clump], host[is_in_clump]
    is_clump[host] = True
    parts = _fit_gaussian_mixtures(pixels, host, predicted[members], templates[members])
    min_part_mass = MIN_PART_MASS_FRACTION * templates["mass"][members][: parts.blob.max() + 1]
    parts = parts.select_blobs(np.bincount(parts.blob, parts.value) > min_part_mass)
    single_count = int((~is_clump).sum())
    parts = parts._replace(blob=parts.blob + single_count)
    joined = BlobPixels._make(map(np.concatenate, zip(pixels.select_blobs(~is_clump), parts, strict=True)))
    return joined, np.arange(joined.blob.max(initial=-1) + 1) >= single_count


def _fit_gaussian_mixtures(
    pixels: BlobPixels, host: IntArray, predicted: ComplexArray, templates: RecordArray
) -> BlobPixels:
    """Fit one Gaussian for each swimmer to its `host` blob, by expectation-maximisation over all clumps at once.

    A component keeps its template's size, and may move and rotate. The long arrays have one entry for each pair of a
    component and a pixel of its host.
    """
    order = np.argsort(pixels.blob, kind="stable")
    starts, stops = np.searchsorted(pixels.blob[order], [host, host + 1])
    pixel = np.concatenate([order[start:stop] for start, stop in zip(starts, stops, strict=True)])
    component = np.repeat(np.arange(len(host)), stops - starts)
    component_starts = np.searchsorted(component, np.arange(len(host)))
    points = pixels.x[pixel] + 1j * pixels.y[pixel]
    intensity = pixels.value[pixel]
    major_std = templates["length"][component] / 4
    minor_std = templates["width"][component] / 4
    amplitude = templates["mass"][component] / (major_std * minor_std)
    centres = predicted
    axis = np.exp(1j * np.radians(templates["heading_deg"]))
    prior_anisotropy = axis**2 * (templates["length"] ** 2 - templates["width"] ** 2) / 16

    def average_by_component(values: ComplexArray) -> ComplexArray:
        total = np.add.reduceat(weight * values, component_starts)
        return cast(ComplexArray, total / np.add.reduceat(weight, component_starts))

    for _ in range(EM_ITERATIONS):
        offset = (points - centres[component]) * axis.conj()[component]
        squared_mahalanobis = (offset.real / major_std) ** 2 + (offset.imag / minor_std) ** 2
        density = amplitude * np.exp(-np.minimum(squared_mahalanobis, 200) / 2)
        weight = intensity * density / np.bincount(pixel, density)[pixel]
        centres = cast(ComplexArray, (average_by_component(points) + PRIOR_WEIGHT * predicted) / (1 + PRIOR_WEIGHT))
        anisotropy = average_by_component((points - centres[component]) ** 2) + PRIOR_WEIGHT * prior_anisotropy
        axis = np.exp(0.5j * np.angle(anisotropy))
    is_kept = weight > MIN_RESPONSIBILITY * intensity
    return BlobPixels(component[is_kept], pixels.x[pixel[is_kept]], pixels.y[pixel[is_kept]], weight[is_kept])
