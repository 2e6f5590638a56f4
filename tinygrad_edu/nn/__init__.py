"""Layers and losses, spelt as in PyTorch."""

from tinygrad_edu.nn import functional

__all__ = ["functional"]
