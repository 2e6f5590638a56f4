"""As `numpy.linalg`, for single matrices and stacks of them."""

from tinygrad_edu.ops.linalg import cholesky, det, inv, norm, slogdet, solve

__all__ = ["cholesky", "det", "inv", "norm", "slogdet", "solve"]
