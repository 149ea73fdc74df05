"""Checks on kernel values that come from the user."""

from collections.abc import Sequence
from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray
from scipy import linalg

from marginbench.tasks._common import memory
from marginbench.tasks._common.errors import InputError
from marginbench.tasks._common.jit import jit
from marginbench.tasks._common.types import Floats

# A relative error that a kernel computed in single precision stays within: about 16 units in its last place.
_ROUNDING = 2e-6
# How far K[i, j] may be from K[j, i], as a share of the largest entry. Both are rounded, and the rest is a margin.
_ASYMMETRY = 10 * _ROUNDING
# Entries below this share of the norm cannot affect the test, and their products would be subnormal, which is slow.
_NEGLIGIBLE = 1e-15
# A norm below this may have lost squares to underflow.
_LEAST_PLAIN_NORM = 1e-140
# A matrix and its transpose are read in squares of this size, which stay in the processor's cache.
_TILE = 32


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
    return checked_kernels([name], checked_block(name, values, (order, order))[:, :, None])[0]


def checked_kernels(names: Sequence[str], layers: Floats) -> Floats:
    """The same for each kernel of an array of shape (n, n, p). The result has shape (p, n, n)."""
    order, _, count = layers.shape
    # The copies, and the matrix that a factorisation overwrites.
    memory.require(memory.FLOAT_BYTES * (count + 1) * order**2, f"checking {count} kernels on {order:,} examples")
    symmetric, asymmetries, largest = np.empty((count, order, order)), np.zeros(count), np.zeros(count)
    _symmetrise(layers, symmetric, asymmetries, largest)
    single = np.empty((order, order), dtype=np.float32)
    for k, name in enumerate(names):
        size = _frobenius_norm(symmetric[k])
        if not np.isfinite(size):
            checked_block(name, layers[:, :, k], (order, order))
            raise InputError(f"kernel {name!r} has values so large that their squares overflow; scale it down")
        if asymmetries[k] > _ASYMMETRY * largest[k]:
            _refuse_asymmetry(name, layers[:, :, k])
        if size > 0 and not _factors_in_single_precision(symmetric[k], size, single):
            _check_semidefinite(name, symmetric[k], size)
    return symmetric


def _frobenius_norm(matrix: Floats) -> float:
    with np.errstate(over="ignore", invalid="ignore"):
        plain = float(np.linalg.norm(matrix))
    # BLAS's own norm is slower, but its squares do not underflow.
    return float(linalg.blas.dnrm2(matrix.ravel())) if plain < _LEAST_PLAIN_NORM else plain


def _refuse_asymmetry(name: str, matrix: Floats) -> NoReturn:
    row, column = np.unravel_index((matrix - matrix.T).argmax(), matrix.shape)
    raise InputError(
        f"kernel {name!r} is not symmetric: [{row}, {column}] is {matrix[row, column]:.6g} "
        f"and [{column}, {row}] is {matrix[column, row]:.6g}"
    )


def _factors_in_single_precision(symmetric: Floats, size: float, work: NDArray[np.float32]) -> bool:
    """A test that takes half the time of ``_check_semidefinite``, and passes nearly all that it would.

    It uses half of the slack, which leaves the other half for its own rounding.
    """
    _upper_triangle(symmetric, size, work)
    work.flat[:: len(work) + 1] += _ROUNDING / 2
    # The transpose is in Fortran's order, so LAPACK works in place. An overflow leaves NaN, and no report of failure.
    factor, failed = linalg.lapack.spotrf(work.T, lower=True, clean=False, overwrite_a=True)
    return not failed and bool(np.isfinite(factor.diagonal()).all())


def _check_semidefinite(name: str, symmetric: Floats, size: float) -> None:
    # Relative errors of e in the entries move no eigenvalue by more than e times the Frobenius norm.
    slack = _ROUNDING * size + np.finfo(float).tiny
    work = symmetric.copy()
    work.flat[:: len(work) + 1] += slack
    try:  # Cholesky succeeds just if no eigenvalue is below -slack, and is far quicker than finding the least
        linalg.cholesky(work.T, overwrite_a=True, check_finite=False)
    except linalg.LinAlgError:
        least = linalg.eigvalsh(symmetric, subset_by_index=(0, 0))[0]
        raise InputError(
            f"kernel {name!r} is not positive semidefinite: it has the eigenvalue {least:.4g}, and rounding explains "
            f"at most {-slack:.2g}; clip its negative eigenvalues or add {-least:.4g} to its diagonal"
        ) from None


@jit
def _symmetrise(layers: Floats, out: Floats, asymmetries: Floats, largest: Floats) -> None:
    """Average each layer with its transpose, and find the most that the two differ by and the largest magnitude."""
    order = len(layers)
    for top in range(0, order, _TILE):
        for left in range(0, top + 1, _TILE):
            for k in range(len(out)):
                asymmetry, magnitude = asymmetries[k], largest[k]
                for i in range(np.uintp(top), np.uintp(min(top + _TILE, order))):
                    for j in range(np.uintp(left), np.uintp(min(left + _TILE, order))):
                        one, other = layers[i, j, k], layers[j, i, k]
                        out[k, i, j] = out[k, j, i] = one / 2 + other / 2
                        asymmetry, magnitude = max(asymmetry, abs(one - other)), max(magnitude, abs(one))
                asymmetries[k], largest[k] = asymmetry, magnitude


@jit
def _upper_triangle(matrix: Floats, size: float, out: NDArray[np.float32]) -> None:
    """Write the upper triangle of ``matrix / size`` to ``out``."""
    for i in range(np.uintp(len(matrix))):
        for j in range(i, np.uintp(len(matrix))):
            value = matrix[i, j] / size
            out[i, j] = value if abs(value) > _NEGLIGIBLE else 0.0
