"""Pictures of a forward pass and its backward pass.

In reading order: `picture` is `draw` itself. `repeats` finds the loops, `boxes` decides what gets
a box, and `layers` groups the boxes. `readings` and `captions` supply the numbers and words.
`cards` and `blocks` are the two kinds of picture, written as DOT through `canvas` and `markup`,
within `limits`. `rendering` makes images of them, and `stepper` the page.
"""

from tinygrad_edu.drawing.picture import Picture, draw

__all__ = ["Picture", "draw"]
