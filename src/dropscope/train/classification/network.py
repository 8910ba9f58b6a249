"""A classifier with calibrated probabilities and a novelty score for out-of-distribution detection."""

import torch
from torch import nn

from dropscope.models.classification import MAX_NOVELTY
from dropscope.train.engine.layers import compute_whitening_matrix

NOVELTY_QUANTILE = 0.99


class Classifier(nn.Module):
    """A network from raw pixels to class probabilities and novelty.

    Parameters
    ----------
    body
        Backbone from pixels to features.
    feature_count
        Number of features.
    class_count
        Number of classes.
    """

    # These names are stored in model files.
    scale: torch.Tensor  # inverse temperature of the calibration
    offset: torch.Tensor  # calibration bias of each class
    centre: torch.Tensor  # mean of the training features
    whiten: torch.Tensor  # whitening matrix of the training features

    def __init__(self, body: nn.Module, feature_count: int, class_count: int) -> None:
        super().__init__()
        self.body = body
        self.strange: nn.Linear | None = None  # head of the outlier class; the name is stored in model files
        self.register_buffer("centre", torch.zeros(feature_count))
        self.register_buffer("whiten", torch.zeros(feature_count, feature_count))
        self.reset_head(class_count)

    def reset_head(self, class_count: int) -> None:
        """Replace the classification head by a random, uncalibrated one.

        Parameters
        ----------
        class_count
            Number of classes.
        """
        self.head = nn.Linear(len(self.centre), class_count)
        self.register_buffer("scale", torch.ones(1))
        self.register_buffer("offset", torch.zeros(class_count))

    def compute_logits(self, pixels: torch.Tensor) -> torch.Tensor:
        """Compute uncalibrated logits, which assume a uniform class prior.

        Parameters
        ----------
        pixels
            Shape (crops, channels, height, width).
        """
        return self.head(self.body(pixels))

    def forward(self, pixels: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """Compute the probabilities, shape (crops, classes), and the novelty, shape (crops,).

        Parameters
        ----------
        pixels
            Shape (crops, channels, height, width).
        """
        features = self.body(pixels)
        logits = self.head(features)
        whitened = (features - self.centre) @ self.whiten
        novelty = (whitened * whitened).sum(1).sqrt()
        if self.strange is not None:
            # An outlier probability of 0.5 reaches the threshold of abstention.
            outlier_probability = torch.cat([logits, self.strange(features)], 1).softmax(1)[:, -1]
            novelty = torch.maximum(novelty, 2 * MAX_NOVELTY * outlier_probability)
        return (logits * self.scale + self.offset).softmax(1), novelty

    def split_outlier_head(self) -> None:
        """Move the last class out of the probabilities, so that it contributes to novelty instead."""
        weights = self.head.state_dict()
        class_count = self.head.out_features - 1
        self.reset_head(class_count)
        self.strange = nn.Linear(self.head.in_features, 1)
        self.head.load_state_dict({name: value[:class_count] for name, value in weights.items()})
        self.strange.load_state_dict({name: value[class_count:] for name, value in weights.items()})

    def fit_novelty(self, features: torch.Tensor) -> None:
        """Define novelty as the Mahalanobis distance from the training features, in units of its 99th percentile.

        Parameters
        ----------
        features
            The backbone's output for training crops, shape (crops, features).
        """
        features = features.cpu().double()
        whitening = compute_whitening_matrix(features)
        distances = ((features - features.mean(0)) @ whitening).norm(dim=1)
        self.centre.copy_(features.mean(0))
        self.whiten.copy_(whitening / distances.quantile(NOVELTY_QUANTILE).clamp(min=1))


class MeanMaxPool(nn.Module):
    """Global average pooling, which counts objects, concatenated with global max pooling, which detects small ones."""

    def forward(self, feature_maps: torch.Tensor) -> torch.Tensor:
        """Pool to shape (crops, 2 * channels).

        Parameters
        ----------
        feature_maps
            Shape (crops, channels, height, width).
        """
        return torch.cat([feature_maps.mean((2, 3)), feature_maps.amax((2, 3))], 1)
