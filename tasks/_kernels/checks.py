"""Checks on kernel values that come from the user."""

from typing import Any

import numpy as np
from scipy import linalg

from marginbench.tasks._common.errors import InputError
from marginbench.tasks._common.types import Floats

# A relative error that a kernel computed in single precision stays within: about 16 units in its last place.
_ROUNDING = 2e-6
# How far K[i, j] may be from K[j, i], as a share of the largest entry. Both are rounded, and the rest is a margin.
_ASYMMETRY = 10 * _ROUNDING


def checked_block(name: str, values: Any, shape: tuple[int, ...]) -> Floats:
    """``values`` as finite numbers of that shape."""
    block = np.asarray(values)
    if block.dtype.kind not in "biuf":
        raise InputError(f"kernel {name!r} must be a dense array of real numbers, not of {block.dtype}")
    if block.shape != shape:
        raise InputError(f"kernel {name!r}: expected shape {shape}, received {block.shape}")
    if not np.isfinite(block).all():
        row, column = np.argwhere(~np.isfinite(block))[0]
        value = "NaN" if np.isnan(block[row, column]) else block[row, column]
        raise InputError(f"kernel {name!r} has {value} at [{row}, {column}]; every entry must be finite")
    return block.astype(np.float64, copy=False)


def checked_kernel(name: str, values: Any, order: int) -> Floats:
    """A symmetric copy of ``values``, which must be symmetric and positive semidefinite up to rounding."""
    matrix = checked_block(name, values, (order, order))
    work = np.subtract(matrix, matrix.T, order="C")
    row, column = np.unravel_index(work.argmax(), work.shape)
    if work[row, column] > _ASYMMETRY * max(matrix.max(), -matrix.min()):
        raise InputError(
            f"kernel {name!r} is not symmetric: [{row}, {column}] is {matrix[row, column]:.6g} "
            f"and [{column}, {row}] is {matrix[column, row]:.6g}"
        )
    symmetric = np.add(matrix, matrix.T, order="C")
    symmetric /= 2
    # Relative errors of e in the entries move no eigenvalue by more than e times the Frobenius norm.
    slack = _ROUNDING * np.linalg.norm(symmetric) + np.finfo(float).tiny
    np.copyto(work, symmetric)
    work.flat[:: order + 1] += slack
    try:  # Cholesky succeeds just if no eigenvalue is below -slack, and is far quicker than finding the least
        linalg.cholesky(work.T, overwrite_a=True, check_finite=False)
    except linalg.LinAlgError:
        least = linalg.eigvalsh(symmetric, subset_by_index=(0, 0))[0]
        raise InputError(
            f"kernel {name!r} is not positive semidefinite: it has the eigenvalue {least:.4g}, and rounding explains "
            f"at most {-slack:.2g}; clip its negative eigenvalues or add {-least:.4g} to its diagonal"
        ) from None
    return symmetric
