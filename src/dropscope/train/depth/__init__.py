"""Training of the depth-from-defocus model."""

from dropscope.train.depth.trainer import DepthTraining, train_depth

__all__ = ["DepthTraining", "train_depth"]
