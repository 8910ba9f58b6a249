"""Training of the appearance encoder."""

from dropscope.train.encoder.trainer import train_encoder

__all__ = ["train_encoder"]
