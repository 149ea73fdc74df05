"""LIBSVM's sparse text format."""

import math
from collections.abc import Collection
from dataclasses import replace
from io import BytesIO
from pathlib import Path

import numpy as np
from scipy.sparse import csr_array, csr_matrix

from marginbench.tasks._common import memory
from marginbench.tasks._common.errors import InputError
from marginbench.tasks._common.types import Floats, Ints
from marginbench.tasks._data.formats import limits
from marginbench.tasks._data.formats.cells import as_column
from marginbench.tasks._data.formats.options import Column
from marginbench.tasks._data.formats.table import DataTable

# A kernel among some of its examples is told from features by its symmetry, to this share of its largest value.
_ASYMMETRY = 1e-3
# Values with fewer decimals are taken as exact. With more, the check of any kernel allows for their rounding.
_DECIMALS = range(2, 9)


def read_libsvm(text: str, path: Path, drop: Collection[Column], *, keep_sparse: bool | None) -> DataTable:
    """Features are named by their indices, and the label comes last. ``keep_sparse`` is ``Dialect.sparse``."""
    lines = _content(text, path)
    matrix, labels = _parse(list(lines.items()), path)
    if matrix.shape[1] > limits.MAX_COLUMNS:
        row = np.searchsorted(matrix.indptr, matrix.indices.argmax(), side="right") - 1
        raise InputError(
            f"{path}, line {list(lines)[row]}: index {matrix.shape[1] - 1:,} is past the limit of "
            f"{limits.MAX_COLUMNS:,} columns"
        )
    only_labels = DataTable(source=str(path), names=("label",), columns=(as_column(labels),), lines=list(lines))
    if _kernel_columns(matrix) is not None:
        note = "the file's values are a precomputed kernel, and no features"
        if shift := _rounding_shift(matrix):
            note += f"; its diagonal gets {shift:.2g} more only if their rounding makes it fail the check"
        return replace(only_labels, holds_kernel=True, notes=(note,))
    if keep_sparse or (keep_sparse is None and len(lines) * matrix.shape[1] > limits.MAX_CELLS):
        return replace(only_labels, sparse_features=csr_array(matrix))
    if _serials(matrix) is not None and {0, "0", 1}.isdisjoint(drop):
        raise InputError(
            f"{path}: index 0 holds serial numbers, as in a precomputed kernel's test file; give the kernel's "
            "training file, or set drop: ['0'] if the other values are features"
        )
    limits.check_shape(len(lines), matrix.shape[1], path)
    indices = range(0 if 0 in matrix.indices else 1, matrix.shape[1])
    dense = matrix.toarray(order="F")
    return DataTable(
        source=str(path),
        names=(*map(str, indices), "label"),
        columns=(*(as_column(dense[:, index]) for index in indices), as_column(labels)),
        lines=list(lines),
        sparse=True,
    )


def read_libsvm_kernel(text: str, path: Path) -> tuple[Floats, float]:
    """The precomputed kernel among the file's rows, and how far its rounding may have moved an eigenvalue."""
    matrix, _ = _parse(list(_content(text, path).items()), path)
    if matrix.shape[1] > limits.MAX_COLUMNS or (columns := _kernel_columns(matrix)) is None:
        raise InputError(
            f"{path} holds no precomputed kernel: each row needs 0:N with its serial number, then a value for each row"
        )
    memory.require(3 * memory.FLOAT_BYTES * len(columns) ** 2, f"reading the kernel in {path}")  # with its check
    return matrix[:, columns].toarray(), _rounding_shift(matrix)


def _rounding_shift(matrix: csr_matrix) -> float:
    """Rounding to steps of h moves the eigenvalues of an n x n matrix by about 0.6 h sqrt(n). This leaves some room."""
    values = matrix.data[matrix.data != matrix.data.round()]  # whole numbers tell nothing, and may be huge
    decimals = next((count for count in range(_DECIMALS.stop) if (values.round(count) == values).all()), None)
    return math.sqrt(matrix.shape[0]) / 10**decimals if decimals is not None and decimals in _DECIMALS else 0.0


def _kernel_columns(matrix: csr_matrix) -> Ints | None:
    """Each row's own column, if this is a precomputed kernel: index 0 holds a serial number, and index j K(row, j)."""
    if (columns := _serials(matrix)) is None:
        return None
    square = matrix[:, columns]
    is_whole = len(columns) == matrix.shape[1] - 1
    return columns if is_whole or abs(square - square.T).max() < _ASYMMETRY * abs(square).max() else None


def _serials(matrix: csr_matrix) -> Ints | None:
    """The values at index 0, if each is a different one of the other indices."""
    rows, width = matrix.shape
    if not 2 < rows < width:
        return None
    serials = matrix[:, 0].toarray().ravel()
    return serials.astype(np.intp) if len(np.intersect1d(serials, np.arange(1, width))) == rows else None


def _content(text: str, path: Path) -> dict[int, str]:
    """The lines that hold more than a comment, by number."""
    lines = {number: line for number, line in enumerate(text.split("\n"), 1) if line.partition("#")[0].strip()}
    if not lines:
        raise InputError(f"{path} has no rows of data")
    return lines


def _parse(lines: list[tuple[int, str]], path: Path) -> tuple[csr_matrix, Floats]:
    from sklearn.datasets import load_svmlight_file  # slow to import

    try:
        return load_svmlight_file(BytesIO("\n".join(line for _, line in lines).encode()), zero_based=True)
    except (ValueError, OverflowError) as error:
        problem = str(error)
        if isinstance(error, OverflowError):
            problem = f"an index is past the limit of {limits.MAX_COLUMNS:,} columns"
    if len(lines) > 1:  # scikit-learn does not say where, so halve until one line is left
        _parse(lines[: len(lines) // 2], path)
        _parse(lines[len(lines) // 2 :], path)
    raise InputError(f"{path}, line {lines[0][0]}: {problem[:200]}; expected a numeric label, then index:value pairs")
