"""Optimizers, learning-rate schedules and gradient clipping, with PyTorch's names and defaults."""

from tinygrad_edu.optim.algorithms import SGD, Adam
from tinygrad_edu.optim.optimizer import Optimizer

__all__ = ["SGD", "Adam", "Optimizer"]
