"""Pictures of a forward pass and its backward pass."""

from tinygrad_edu.drawing.picture import Picture, draw

__all__ = ["Picture", "draw"]
