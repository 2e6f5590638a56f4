"""What the examples share: the command line, reading users' files, and showing the plot."""

import argparse
from pathlib import Path

import matplotlib.pyplot as plt


def command_line(description, data=None):
    """A parser with --save, and with --data if `data` says what that takes."""
    parser = argparse.ArgumentParser(description=description.splitlines()[0])
    parser.add_argument("--save", type=Path, help="write the plot to this file, and open no window")
    if data:
        parser.add_argument("--data", type=Path, help=data)
    return parser


def show(path):
    plt.tight_layout()
    if path:
        plt.savefig(path, dpi=110)
        plt.close()
    else:
        plt.show()
