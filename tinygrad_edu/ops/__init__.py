"""The ops, one file per family, each forward beside its rule. Nothing here knows of Tensor."""

import numpy as np

# glibc returns freed arrays to the kernel, and faults their pages in again at every training step,
# until it has seen a block this large freed. The block is never touched, so it costs nothing.
np.empty(31 << 20, np.uint8)
