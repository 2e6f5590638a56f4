"""Gradient clipping, under the names that it has in `torch.nn.utils`."""

from tinygrad_edu.optim.clipping import clip_grad_norm_, clip_grad_value_

__all__ = ["clip_grad_norm_", "clip_grad_value_"]
