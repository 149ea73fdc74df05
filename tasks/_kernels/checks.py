"""Checks on kernel values that come from the user."""

from collections.abc import Sequence
from itertools import combinations_with_replacement
from typing import Any

import numpy as np
from scipy import linalg

from marginbench.tasks._common import memory
from marginbench.tasks._common.errors import InputError
from marginbench.tasks._common.factorisations import cholesky_in_place
from marginbench.tasks._common.jit import in_threads
from marginbench.tasks._common.types import Floats
from marginbench.tasks._kernels.pairwise import slices

# A relative error that a kernel computed in single precision stays within: about 16 units in its last place.
_ROUNDING = 2e-6
# How far K[i, j] may be from K[j, i], as a share of the largest entry. Both are rounded, and the rest is a margin.
_ASYMMETRY = 10 * _ROUNDING
# This share of the norm is added to every entry. It cannot affect the test, and prevents slow, subnormal products.
_NEGLIGIBLE = 1e-15
# A norm below this may have lost squares to underflow.
_LEAST_PLAIN_NORM = 1e-140
# A matrix and its transpose are read in squares of this size, which stay in the processor's cache.
_TILE = 240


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


def checked_kernels(names: Sequence[str], layers: Floats, *, trusted: bool = False) -> Floats:
    """The same for each kernel of an array of shape (n, n, p). The result has shape (p, n, n).

    ``trusted`` kernels need only be finite, and are not copied if each lies in memory as one piece.
    """
    matrices = _stacked(layers, copy=not trusted)
    sizes = np.empty(len(names))

    def prepare(k: int) -> None:
        sizes[k] = _frobenius_norm(matrices[k])
        if not np.isfinite(sizes[k]):
            checked_block(names[k], layers[:, :, k], layers.shape[:2])
            raise InputError(f"kernel {names[k]!r} has values so large that their squares overflow; scale it down")
        if not trusted:
            _symmetrise(names[k], layers[:, :, k], matrices[k])

    in_threads(prepare, range(len(names)), work=matrices.size)
    for name, matrix, size in zip(names, matrices, sizes, strict=True):
        if not trusted and size > 0 and not _factors_in_single_precision(matrix, size):
            _check_semidefinite(name, matrix, size)
    return matrices


def _stacked(layers: Floats, *, copy: bool) -> Floats:
    """The layers in C order, shape (p, n, n). One that lies in Fortran's order is transposed, which saves moving it."""
    view = layers.T if layers.strides[0] < layers.strides[1] else np.moveaxis(layers, 2, 0)
    if view.flags.carray and not copy:
        return view
    count, order, _ = view.shape
    # The copies, and the matrix that a factorisation overwrites.
    memory.require(memory.FLOAT_BYTES * (count + 1) * order**2, f"storing {count} kernels on {order:,} examples")
    stack = np.empty(view.shape)
    # A few rows at a time, so that interleaved layers are read from memory once and not p times.
    parts = slices(order, max(1, _TILE**2 // (count * order)))
    in_threads(lambda rows: np.copyto(stack[:, rows], view[:, rows]), parts, work=stack.size)
    return stack


def _frobenius_norm(matrix: Floats) -> float:
    with np.errstate(over="ignore", invalid="ignore"):
        plain = float(np.linalg.norm(matrix))
    # BLAS's own norm is slower, but its squares do not underflow.
    return float(linalg.blas.dnrm2(matrix.ravel())) if plain < _LEAST_PLAIN_NORM else plain


def _symmetrise(name: str, given: Floats, matrix: Floats) -> None:
    """Average ``matrix``, a copy of ``given``, with its transpose. The two may differ only by rounding."""
    asymmetry = 0.0
    for rows, columns in combinations_with_replacement(slices(len(matrix), _TILE), 2):
        tile, mean = matrix[rows, columns], matrix[columns, rows].T.copy()
        if gap := np.abs(step := mean - tile, out=step).max():
            asymmetry = max(asymmetry, gap)
            mean += tile
            matrix[columns, rows] = np.multiply(mean, 0.5, out=tile).T
    # A kernel's largest entry is on its diagonal, so the others seldom need reading.
    if asymmetry > _ASYMMETRY * given.diagonal().max() and asymmetry > _ASYMMETRY * np.abs(given).max():
        row, column = np.unravel_index((given - given.T).argmax(), given.shape)
        raise InputError(
            f"kernel {name!r} is not symmetric: [{row}, {column}] is {given[row, column]:.6g} "
            f"and [{column}, {row}] is {given[column, row]:.6g}"
        )


def _factors_in_single_precision(symmetric: Floats, size: float) -> bool:
    """A test that takes half the time of ``_check_semidefinite``, and passes nearly all that it would.

    It uses half of the slack, which leaves the other half for its own rounding.
    """
    work = np.empty(symmetric.shape, dtype=np.float32)
    for rows in slices(len(work), _TILE):
        part = work[rows, rows.start :]
        np.divide(symmetric[rows, rows.start :], size, out=part)
        part += _NEGLIGIBLE
    work.flat[:: len(work) + 1] += _ROUNDING / 2
    # An overflow leaves NaN, and no report of failure.
    return cholesky_in_place(work.T) and bool(np.isfinite(work.diagonal()).all())


def _check_semidefinite(name: str, symmetric: Floats, size: float) -> None:
    # Relative errors of e in the entries move no eigenvalue by more than e times the Frobenius norm.
    slack = _ROUNDING * size + np.finfo(float).tiny
    work = symmetric.copy()
    work.flat[:: len(work) + 1] += slack
    # Cholesky succeeds just if no eigenvalue is below -slack, and is far quicker than finding the least.
    if not cholesky_in_place(work.T):
        least = linalg.eigvalsh(symmetric, subset_by_index=(0, 0))[0]
        raise InputError(
            f"kernel {name!r} is not positive semidefinite: it has the eigenvalue {least:.4g}, and rounding explains "
            f"at most {-slack:.2g}; clip its negative eigenvalues or add {-least:.4g} to its diagonal"
        )
