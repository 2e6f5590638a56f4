"""Optimizers, learning-rate schedules and gradient clipping, with PyTorch's names and defaults.

Read `algorithms` for the maths, then `optimizer` for groups and saving, and `elementwise` for how
a rule is run. `bundles` is only about speed.
"""

from tinygrad_edu.optim import lr_scheduler
from tinygrad_edu.optim.algorithms import SGD, Adam, AdamW, RMSprop
from tinygrad_edu.optim.clipping import clip_grad_norm_, clip_grad_value_
from tinygrad_edu.optim.optimizer import Optimizer

__all__ = [
    "SGD", "Adam", "AdamW", "Optimizer", "RMSprop", "clip_grad_norm_", "clip_grad_value_",
    "lr_scheduler",
]  # fmt: skip
