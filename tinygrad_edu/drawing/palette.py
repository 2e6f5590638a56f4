"""The colours."""

from typing import NamedTuple

INK, FAINT, PAPER = "#1c2430", "#5a6472", "#ffffff"
BACKWARD, BACKWARD_INK, BACKWARD_PAPER, BACKWARD_FRAME = "#d55e00", "#8f3a00", "#fff1e5", "#f3b183"


class Colours(NamedTuple):
    paper: str
    ink: str


# Grey, yellow and blue stay apart in every common colour blindness. Trouble is also put in words.
KINDS = {
    "input": Colours("#d4d4d4", INK),
    "parameter": Colours("#f7dc5c", INK),
    "result": Colours("#8ecbf5", INK),
    "cost": Colours("#0b4f86", PAPER),
}
TROUBLES = {
    "origin": Colours("#c8102e", PAPER),
    "spread": Colours("#ffd9de", "#a00c24"),
    "dead": Colours("#000000", PAPER),
    "extreme": Colours("#6a3fc8", PAPER),
}
