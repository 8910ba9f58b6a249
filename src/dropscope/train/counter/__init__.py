"""Training of the label-free cell counter."""

from dropscope.train.counter.trainer import train_counter

__all__ = ["train_counter"]
