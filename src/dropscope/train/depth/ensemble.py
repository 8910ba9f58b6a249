"""Training of the default depth model: an ensemble whose out-of-fold predictions calibrate its scale and its error."""

from itertools import pairwise
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from torch.nn import functional

from dropscope.core.errors import DropscopeError
from dropscope.core.types import BoolArray, FloatArray, IntArray
from dropscope.models.model import load_model
from dropscope.swimmers.dataset import DepthDataset
from dropscope.train.depth.augmentation import DepthAugmentation
from dropscope.train.depth.label_noise import DepthCalibration, SlabLoss, fit_depth_calibration
from dropscope.train.depth.networks import INFERENCE_BATCH_SIZE, MEMBER_COUNT, NOVELTY_BIN_COUNT, Ensemble
from dropscope.train.engine.export import load_weights
from dropscope.train.engine.layers import compute_whitening_matrix, move_to_device
from dropscope.train.engine.loop import TrainingSettings, fit_network, initialise_torch, predict_in_batches
from dropscope.train.engine.splits import assign_folds

BATCH_SIZE = 48  # for each member
LABEL_QUANTILES = np.linspace(0.004, 0.996, 128)
INITIAL_HALF_GAP = 0.5  # labels are scaled to the range from -1 to 1
HUBER_WEIGHT = 5
HUBER_BETA = 0.1

DEPTH_BIN_COUNT = 12
MIN_BIN_FRACTION = 0.01
FOCUS_OVERSAMPLING = 5
FOCUS_DECAY = 6  # per range of the labels

NOVELTY_SAMPLE_SIZE = 1500
NOVELTY_BIN_OVERLAP = 0.03  # of the sample, on each side of a bin
NOVELTY_QUANTILE = 0.97
NOVELTY_MARGIN = 1.05
MIN_LABEL_CORRELATION = 0.5

# The test for cells on the other side of focus. Its limit is a quantile of the scores of the crops nearest that side.
NEAR_SIDE_FRACTION = 0.1  # of the labels' range
TILTED_SIDE_QUANTILE = 0.7  # about a third of those cells lie beyond the last label
EXACT_SIDE_QUANTILE = 0.98
MIN_SIDE_LIMIT = 0.25  # cells in exact focus score up to this
MIN_FAR_SIDE_SCORE = 0.6
SIDE_SAMPLE_SIZE = 1000


def fit_ensemble(
    dataset: DepthDataset, is_tilted: bool, settings: TrainingSettings, checkpoint: Path | None
) -> tuple[Ensemble, DepthCalibration]:
    """Train and calibrate the ensemble. Each member leaves out one fold of the tracks.

    Parameters
    ----------
    dataset
        Labelled crops.
    is_tilted
        Whether the labels come from a tilted slide, and so have the noise that `SlabLoss` models.
    settings
        Settings of the loop.
    checkpoint
        File to resume from and save to.
    """
    device = initialise_torch(settings)
    table = dataset.table
    size = dataset.crops.shape[-1]
    network = move_to_device(build_pretrained_ensemble(size), device)
    augment = DepthAugmentation(size, device)
    crops = torch.from_numpy(dataset.crops).to(device)[:, None]
    scaled_labels = np.interp(table.label, (table.label.min(), table.label.max()), (-1, 1))
    labels = torch.tensor(scaled_labels, dtype=torch.float32, device=device)

    weights = _compute_sampling_weights(table, is_tilted)
    groups = table.track if table.track.nunique() >= 2 * MEMBER_COUNT else table.index
    fold = assign_folds(groups, MEMBER_COUNT, seed=settings.seed)
    cumulative_weights = [np.cumsum(weights * (fold != member)) for member in range(MEMBER_COUNT)]
    quantiles = np.quantile(scaled_labels, LABEL_QUANTILES, weights=weights, method="inverted_cdf")
    slab_loss = SlabLoss(torch.tensor(quantiles, dtype=torch.float32, device=device))
    # A buffer, so that checkpoints save it.
    half_gap = torch.tensor(INITIAL_HALF_GAP, device=device)
    network.register_buffer("half_gap", half_gap)

    def sample_batch(member: int, rng: np.random.Generator) -> tuple[torch.Tensor, torch.Tensor]:
        draws = (1 - rng.random(BATCH_SIZE)) * cumulative_weights[member][-1]
        rows = torch.as_tensor(np.searchsorted(cumulative_weights[member], draws))
        return augment(crops[rows].float()), labels[rows]

    def compute_batch_loss(rng: np.random.Generator) -> torch.Tensor:
        batches = [sample_batch(member, rng) for member in range(MEMBER_COUNT)]
        predicted = torch.cat([network.get_member(member)(pixels) for member, (pixels, _) in enumerate(batches)])
        targets = torch.cat([member_labels for _, member_labels in batches])
        if is_tilted:
            return slab_loss(predicted, targets, half_gap)
        return HUBER_WEIGHT * functional.smooth_l1_loss(predicted, targets, beta=HUBER_BETA)

    fit_network(network, compute_batch_loss, None, settings, checkpoint)
    calibration = _calibrate_ensemble(network, dataset, fold, is_tilted)
    _fit_novelty(network, dataset, augment)
    fit_side_limit(network, dataset, is_tilted)
    return network, calibration


def build_pretrained_ensemble(size: int) -> Ensemble:
    """Build an ensemble whose members start from the bundled network's features.

    Parameters
    ----------
    size
        Side of a crop in pixels.
    """
    network = Ensemble(size)
    load_weights(network.focus_side, load_model(None, "defocus"))
    for texture in network.textures:
        texture.load_state_dict(network.focus_side.texture.state_dict())
    return network


def _compute_sampling_weights(table: pd.DataFrame, is_tilted: bool) -> FloatArray:
    """Sample depths uniformly, but oversample near focus, where appearance changes fastest and few cells pass."""
    weights = (table.weight * ~table.held_out).to_numpy()
    span = np.ptp(table.label)
    bins = np.minimum(DEPTH_BIN_COUNT * (table.label - table.label.min()) / span, DEPTH_BIN_COUNT - 1).astype(int)
    density = np.bincount(bins, weights)[bins] + MIN_BIN_FRACTION * weights.sum()
    oversampling = FOCUS_OVERSAMPLING if is_tilted else 0
    return weights / density * (1 + oversampling * np.exp(-FOCUS_DECAY * table.label.abs().to_numpy() / span))


@torch.no_grad()
def _fit_novelty(network: Ensemble, dataset: DepthDataset, augment: DepthAugmentation) -> None:
    """Fit a Gaussian to the training features of each depth bin, and scale novelty so that few held-out crops exceed 1.

    A cell outside the range may resemble some training crop, but not those at the depth that it is mistaken for.
    """

    def sample_features(mask: pd.Series, is_augmented: bool = False) -> torch.Tensor:
        rows = np.resize(np.random.default_rng(0).permutation(np.flatnonzero(mask)), NOVELTY_SAMPLE_SIZE)
        batches = torch.from_numpy(dataset.crops[rows]).to(network.line.device)[:, None].float().split(BATCH_SIZE)
        return torch.cat([network.extract_features(augment(batch) if is_augmented else batch) for batch in batches])

    network.eval()
    is_held_out = dataset.table.held_out
    features = torch.cat([sample_features(~is_held_out), sample_features(~is_held_out, is_augmented=True)])
    depths, order = network.predict_depth(features)[0].sort()
    starts = np.linspace(0, len(order), NOVELTY_BIN_COUNT + 1).astype(int).tolist()
    overlap = int(NOVELTY_BIN_OVERLAP * len(order))
    network.bin_edges.copy_(depths[starts[1:-1]])
    for index, (start, stop) in enumerate(pairwise(starts)):
        bin_features = features[order[max(start - overlap, 0) : stop + overlap]].cpu().double()
        network.centre[index].copy_(bin_features.mean(0))
        network.whiten[index].copy_(compute_whitening_matrix(bin_features))
    held_out_features = sample_features(is_held_out)
    distances = network.compute_novelty(held_out_features, network.predict_depth(held_out_features)[0])
    network.whiten.div_(NOVELTY_MARGIN * distances.quantile(NOVELTY_QUANTILE))


@torch.no_grad()
def fit_side_limit(network: Ensemble, dataset: DepthDataset, is_tilted: bool) -> None:
    """Calibrate the test for cells on the other side of focus, whose depths would be mirrored.

    The sign comes from the data, since an inverted microscope exchanges the sides. It stays 0, which disables the test,
    if the training cells show no side.

    Parameters
    ----------
    network
        The ensemble to modify, in evaluation mode.
    dataset, is_tilted
        As in `fit_ensemble`.
    """
    label = dataset.table.label.to_numpy()
    height = label if label.mean() <= 0 else -label  # increases towards the other side

    def score_crops(mask: BoolArray) -> torch.Tensor:
        rows = np.random.default_rng(0).permutation(np.flatnonzero(mask))[:SIDE_SAMPLE_SIZE]
        batches = torch.from_numpy(dataset.crops[rows]).to(network.line.device)[:, None].float().split(BATCH_SIZE)
        return torch.cat([network.score_side(batch) for batch in batches])

    far_score = score_crops(height <= np.median(height)).median()
    if far_score.abs() >= MIN_FAR_SIDE_SCORE:
        network.side_sign.copy_(-far_score.sign())
        near_scores = network.side_sign * score_crops(height >= height.max() - NEAR_SIDE_FRACTION * np.ptp(height))
        limit = near_scores.quantile(TILTED_SIDE_QUANTILE if is_tilted else EXACT_SIDE_QUANTILE)
        network.side_limit.copy_(limit.clamp(min=MIN_SIDE_LIMIT))


def _calibrate_ensemble(network: Ensemble, dataset: DepthDataset, fold: IntArray, is_tilted: bool) -> DepthCalibration:
    table = dataset.table

    def predict_member(member: int, mask: BoolArray) -> FloatArray:
        predicted = predict_in_batches(network.get_member(member), dataset.crops[mask][:, None], INFERENCE_BATCH_SIZE)
        return predicted.cpu().numpy().astype(float)

    out_of_fold = np.zeros(len(table))
    for member in range(MEMBER_COUNT):
        out_of_fold[fold == member] = predict_member(member, fold == member)
    if not np.corrcoef(out_of_fold, table.label)[0, 1] > MIN_LABEL_CORRELATION:
        raise DropscopeError(
            "The cells' appearance hardly changes with their labels, so no depth could be learned. Check "
            "`focus_edge`, `tilt` or `depths`, and that the cells go visibly out of focus."
        )
    calibration = fit_depth_calibration(out_of_fold, table.label.to_numpy(), table.weight.to_numpy(), is_tilted)
    depths = [calibration.slope * predict_member(member, table.held_out.to_numpy()) for member in range(MEMBER_COUNT)]
    ensemble_variance = np.var(depths, axis=0, ddof=1).mean()
    # On average, half of the predicted variance is constant and half follows the members' disagreement.
    half_variance = calibration.error**2 / 2
    network.line.copy_(torch.tensor([calibration.offset, calibration.slope]))
    network.error.copy_(torch.tensor([half_variance, half_variance / ensemble_variance]))
    return calibration
