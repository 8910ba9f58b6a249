"""The test of an outline against the contrast of the distinct droplets near it."""

import numpy as np
from scipy.spatial import KDTree

from dropscope.core.types import BoolArray, RecordArray
from dropscope.detect.droplets.edges import is_fluorescent, measure_edge_contrast, sample_edges
from dropscope.imaging.outlines import get_discs
from dropscope.imaging.pyramid import Pyramid

CERTAIN_SCORE = 0.85
OPEN_OUTLINE_SCORE = 0.59
"""Below `suppression.CONFIDENT_SCORE`, so that a plug's ends do not displace it."""
MAX_TYPICAL_LOG_DEVIATION = 0.6
MIN_RELATIVE_CONTRAST = 0.45
SMALL_RELATIVE_RADIUS = 0.6
REFERENCE_COUNT = 3


def is_certain_outline(outlines: RecordArray, typical_radius: float) -> BoolArray:
    """Test whether each outline has a high score and about the typical size.

    Parameters
    ----------
    outlines
        `CIRCLE_DTYPE` records, shape (n,).
    typical_radius
        In pixels.
    """
    return (outlines["score"] >= CERTAIN_SCORE) & _is_typical(outlines, typical_radius)


class ContrastTest:
    """Compares outlines with their nearest references: the distinct circles and the best outlines, of typical size.

    Parameters
    ----------
    pyramid
        The image.
    circles, outlines
        The distinct circles, and all outlines, as `CIRCLE_DTYPE` records.
    typical_radius
        In pixels.
    """

    def __init__(self, pyramid: Pyramid, circles: RecordArray, outlines: RecordArray, typical_radius: float) -> None:
        min_score = min(CERTAIN_SCORE, outlines["score"].max(initial=0))
        references = np.concatenate([circles, outlines[outlines["score"] >= min_score]])
        is_typical = _is_typical(references, typical_radius)
        self._references = references[is_typical] if is_typical.any() else references
        self._pyramid = pyramid
        self._typical_radius = typical_radius

    def has_contrast(self, outlines: RecordArray) -> BoolArray:
        """Test whether each outline is an edge all around, about as strong as those of the nearest references.

        Parameters
        ----------
        outlines
            `CIRCLE_DTYPE` records, shape (n,).
        """
        references = self._references
        if not len(outlines) or not len(references):
            return np.zeros(len(outlines), bool)
        ranks = np.arange(min(REFERENCE_COUNT, len(references))) + 1
        _, nearest = KDTree(get_discs(references)[:, :2]).query(get_discs(outlines)[:, :2], ranks)
        used, nearest = np.unique(nearest, return_inverse=True)
        reference_samples = sample_edges(self._pyramid, references[used])
        # A giant's rim is no wider than a droplet's, so its coarser samples measure less contrast.
        relative_radii = outlines["radius"] / np.median(references["radius"])
        contrast = np.sqrt(np.maximum(relative_radii, 1)) * measure_edge_contrast(sample_edges(self._pyramid, outlines))
        reference_contrast = np.median(measure_edge_contrast(reference_samples)[nearest], axis=1)
        is_exempt = is_fluorescent(reference_samples) & (relative_radii > SMALL_RELATIVE_RADIUS)
        return (contrast > MIN_RELATIVE_CONTRAST * reference_contrast) | is_exempt

    def filter_outlines(self, outlines: RecordArray) -> RecordArray:
        """Drop the outlines that lack contrast. A certain one only gets a lower score.

        Parameters
        ----------
        outlines
            `CIRCLE_DTYPE` records, shape (n,).
        """
        has_contrast = self.has_contrast(outlines)
        is_kept = has_contrast | is_certain_outline(outlines, self._typical_radius)
        outlines = outlines[is_kept]
        outlines["score"][~has_contrast[is_kept]] = OPEN_OUTLINE_SCORE
        return outlines


def _is_typical(outlines: RecordArray, typical_radius: float) -> BoolArray:
    return np.abs(np.log(outlines["radius"] / typical_radius)) < MAX_TYPICAL_LOG_DEVIATION
