"""Factorisations of symmetric matrices, in place, during which Ctrl-C is heard.

SciPy's wrappers of LAPACK hold Python's lock, and a call can take minutes. These call the same routines through
``scipy.linalg.cython_lapack``, and in another thread, which runs on to its end if the wait for it is interrupted.
Each reads only the lower triangle of a matrix in Fortran's order, which is the transpose of one in C's.
"""

import ctypes
from threading import Thread

import numpy as np
from numba.extending import get_cython_function_address

from marginbench.tasks._common.types import Floats

# A smaller matrix takes under half a second.
_LEAST_WAITED_ORDER = 1000


def cholesky_in_place(matrix: np.ndarray) -> bool:
    """Overwrite the lower triangle, in single or double precision, by its factor. False if it is not definite."""
    return not _call(
        "spotrf" if matrix.dtype == np.float32 else "dpotrf", matrix, b"L", len(matrix), matrix, len(matrix)
    )


def eigh_in_place(matrix: Floats) -> tuple[Floats, Floats]:
    """The eigenvalues in increasing order, and the matrix overwritten by their vectors."""
    order = len(matrix)
    values, work, indices = np.empty(order), np.empty(1 + 6 * order + 2 * order**2), np.empty(3 + 5 * order, np.intc)
    if _call("dsyevd", matrix, b"V", b"L", order, matrix, order, values, work, len(work), indices, len(indices)):
        raise np.linalg.LinAlgError("the eigenvalues did not converge")
    return values, matrix


def _call(routine: str, matrix: np.ndarray, *arguments: bytes | int | np.ndarray) -> int:
    """Call the routine with pointers to the arguments, and return its ``info``."""
    assert matrix.flags.f_contiguous
    arrays = [np.array(each, np.intc) if isinstance(each, int) else np.asarray(each) for each in (*arguments, 0)]
    address = get_cython_function_address("scipy.linalg.cython_lapack", routine)
    function = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * len(arrays))(address)

    def call() -> None:
        function(*(array.ctypes.data for array in arrays))

    if len(matrix) < _LEAST_WAITED_ORDER:
        call()
    else:
        (thread := Thread(target=call)).start()  # not a daemon, since BLAS can hang if Python exits beneath it
        thread.join()
    return int(arrays[-1])
