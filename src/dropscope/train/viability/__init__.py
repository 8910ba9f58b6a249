"""Training of the single-cell viability classifier."""

from dropscope.train.viability.trainer import train_viability

__all__ = ["train_viability"]
