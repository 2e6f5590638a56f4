"""Pictures of a forward pass and its backward pass.

picture                       `draw` itself, and `limits` on what it takes
repeats, boxes, layers        the loops, what gets a box, and the boxes of each layer
readings, troubles            the numbers, and what is wrong with them
captions, layer_text          the words on a card and on a block
cards, blocks                 the two kinds of picture
canvas, markup, palette       DOT, its labels and its colours
rendering                     images from DOT
stepper                       the page that steps through both passes
"""

from tinygrad_edu.drawing.picture import Picture, draw

__all__ = ["Picture", "draw"]
