"""The loading of a sample: the fraction of its droplets that hold cells, with an interval.

A classifier's probabilities assume the class frequencies of its training, so their mean is biased towards those. The
sample's own frequencies are estimated by expectation-maximisation (Saerens, Latinne and Decaestecker 2002).

That amplifies any miscalibration, and the bundled counter is miscalibrated wherever empty droplets look unlike its
simulations. Its bias is therefore first estimated from the valley between the two modes of the sample's log odds.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd
import scipy  # It loads `scipy.optimize`, which most runs do not need, on first use.
from scipy.ndimage import gaussian_filter1d
from scipy.special import expit, logit

from dropscope.core.errors import DropscopeError
from dropscope.core.types import FloatArray
from dropscope.counting.counts import BUNDLED_PRIOR, is_bundled_counter
from dropscope.models.classification import get_probability_columns
from dropscope.models.model import ModelSource, load_model
from dropscope.tracks.validity import get_flag, is_valid_droplet

MAX_ITERATIONS = 500
TOLERANCE = 1e-5
MIN_PROBABILITY = 1e-6
LOG_LIKELIHOOD_DROP = 1.92
"""Half the 95th percentile of chi-squared with one degree of freedom."""
EMPTY_LOG_ODDS_BIASES = (0, -0.5, 1)
"""The first gives the estimate. The others widen the interval by the bias that a model has on another microscope, which
is more often towards cells, since debris resembles them."""
MIN_COUNTED_FRACTION = 0.5
MIN_VISIBLE_FRACTION = 0.01
"""Below this loading nothing shows that the counter can see the sample's cells."""

# The valley. All are in nats of the log odds for "occupied".
VALLEY_RANGE = (-1.0, 2.5)
DENSITY_BIN_WIDTH = 0.05
DENSITY_BANDWIDTH = 0.5
TAIL_LENGTH = 1.0
"""Of each class beyond the valley. Times the density there, it bounds the fraction that lies on the wrong side."""
MAX_BIAS = 3.0


class Loading(NamedTuple):
    """The fraction of droplets that hold at least one cell, and its 95% interval."""

    occupied_fraction: float
    low: float
    high: float
    class_fractions: dict[str, float]
    """The estimated frequency of each of the model's classes."""

    def describe(self) -> str:
        """State the occupied fraction and its interval in words."""
        caveat = (
            "; very faint or small cells would not be seen" if self.occupied_fraction < MIN_VISIBLE_FRACTION else ""
        )
        return f"{self.occupied_fraction:.0%} with cells (95% interval {self.low:.0%} to {self.high:.0%}{caveat})"


def estimate_loading(counts: pd.DataFrame, model: ModelSource = None) -> Loading | None:
    """Estimate the fraction of occupied droplets, or return None if the model abstained on most of them.

    The interval covers sampling error, a moderate bias of the model, and any content of the droplets that have no
    probabilities. Giant drops, and droplets that are flagged as cut by the border or excluded, are left out. A count
    that was corrected in a run is taken as certain.

    Parameters
    ----------
    counts
        The result of `count`, or the droplets of a run with no stain. The frames of a movie count as one sample.
    model
        The counter that gave the probabilities. By default the bundled one.
    """
    model = load_model(model, "counter")
    columns = get_probability_columns(model)
    if columns[0] != "p_empty" or not set(columns) <= set(counts):
        raise DropscopeError(f"A loading needs counts from {model.path}, with the column p_empty and its others.")
    counts = counts[is_valid_droplet(counts)]
    probabilities = _read_probabilities(counts, columns)
    counted_fraction = len(probabilities) / max(len(counts), 1)
    if counted_fraction < MIN_COUNTED_FRACTION:
        return None
    likelihoods = probabilities / (
        BUNDLED_PRIOR if is_bundled_counter(model) else np.add(model.card.training["examples"], 1)
    )
    row_weight = 1 / counts.frame.nunique() if "frame" in counts and "image" not in counts else 1
    is_empty_class = np.arange(len(columns)) == 0
    if is_bundled_counter(model):
        likelihoods *= np.exp(_estimate_bias(probabilities, likelihoods) * is_empty_class)
    biased = [likelihoods * np.exp(bias * is_empty_class) for bias in EMPTY_LOG_ODDS_BIASES]
    priors = [_estimate_prior(values) for values in biased]
    intervals = [_compute_interval(values, prior, row_weight) for values, prior in zip(biased, priors, strict=True)]
    return Loading(
        occupied_fraction=float(1 - priors[0][0]),
        low=float(counted_fraction * np.min(intervals)),
        high=float(1 - counted_fraction * (1 - np.max(intervals))),
        class_fractions=dict(zip(model.card.classes, priors[0].tolist(), strict=True)),
    )


def _read_probabilities(counts: pd.DataFrame, columns: list[str]) -> FloatArray:
    """Get the probabilities of the rows that have any, shape (droplets, classes). A corrected count is one-hot."""
    probabilities = counts[columns].to_numpy(float, na_value=np.nan, copy=True)
    if (is_corrected := get_flag(counts, "cells_corrected")).any():
        is_corrected = is_corrected & counts.cells.notna().to_numpy()
        probabilities[is_corrected] = np.eye(len(columns))[counts.cells[is_corrected].clip(upper=len(columns) - 1)]
    return probabilities[~np.isnan(probabilities).any(axis=1)].clip(MIN_PROBABILITY, 1 - MIN_PROBABILITY)


def _estimate_bias(probabilities: FloatArray, likelihoods: FloatArray) -> float:
    """Find the smallest addition to the log odds for "empty" that brings the estimate within the valley's bounds."""
    prior = _estimate_prior(likelihoods)
    unbounded = prior[1:].sum()
    fraction = np.clip(unbounded, *_compute_valley_bounds(-logit(probabilities[:, 0])))
    if fraction == unbounded:
        return 0.0
    log_odds = np.log(_compute_occupancy_ratio(likelihoods, prior)) + logit(fraction)

    def compute_excess(bias: float) -> float:  # Zero where `fraction` is the fixed point of expectation-maximisation.
        return float(expit(log_odds - bias).mean() - fraction)

    has_root = compute_excess(-MAX_BIAS) > 0 > compute_excess(MAX_BIAS)
    return scipy.optimize.brentq(compute_excess, -MAX_BIAS, MAX_BIAS) if has_root else 0.0


def _compute_valley_bounds(log_odds: FloatArray) -> tuple[float, float]:
    """Bound the occupied fraction by the fraction above the minimum of the density, tightly if that is deep."""
    limit = 1 - logit(MIN_PROBABILITY)
    histogram, edges = np.histogram(log_odds, np.arange(-limit, limit, DENSITY_BIN_WIDTH), density=True)
    density = gaussian_filter1d(histogram, DENSITY_BANDWIDTH / DENSITY_BIN_WIDTH)
    candidates = np.arange(*np.searchsorted(edges, VALLEY_RANGE))
    valley = candidates[density[candidates].argmin()]
    fraction_above = float(np.mean(log_odds > edges[valley]))
    margin = TAIL_LENGTH * density[valley]
    # A minimum at an end of the range shows no mode beyond that end, so that class may be absent.
    return (
        0 if valley == candidates[-1] else fraction_above - margin,
        1 if valley == candidates[0] else fraction_above + margin,
    )


def _compute_occupancy_ratio(likelihoods: FloatArray, prior: FloatArray) -> FloatArray:
    """Compute each droplet's likelihood ratio for occupied against empty, given the occupied classes' frequencies."""
    return likelihoods[:, 1:] @ prior[1:] / prior[1:].sum() / likelihoods[:, 0]


def _estimate_prior(likelihoods: FloatArray) -> FloatArray:
    """Find the class frequencies that maximise the likelihood. `likelihoods` has shape (droplets, classes)."""
    prior: FloatArray = np.full(likelihoods.shape[1], 1 / likelihoods.shape[1])
    for _ in range(MAX_ITERATIONS):
        previous = prior
        prior = previous * (1 / (likelihoods @ previous) @ likelihoods) / len(likelihoods)
        if np.abs(prior - previous).max() < TOLERANCE:
            break
    return prior


def _compute_interval(likelihoods: FloatArray, prior: FloatArray, row_weight: float) -> list[float]:
    """Compute the likelihood-ratio interval of the occupied fraction, with the ratios of the occupied classes fixed."""
    estimate = prior[1:].sum()
    ratio = _compute_occupancy_ratio(likelihoods, prior)

    def compute_log_likelihood(fraction: float) -> float:
        return row_weight * float(np.log(1 - fraction + fraction * ratio).sum())

    cutoff = compute_log_likelihood(float(estimate)) - LOG_LIKELIHOOD_DROP
    return [
        limit
        if compute_log_likelihood(limit) >= cutoff
        else scipy.optimize.brentq(lambda fraction: compute_log_likelihood(fraction) - cutoff, estimate, limit)
        for limit in (0.0, 1.0)
    ]
