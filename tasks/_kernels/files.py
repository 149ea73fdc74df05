"""Precomputed kernels from NPY, NPZ and LIBSVM files."""

import math
import re
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO

import numpy as np
from numpy.lib import format as npy

from marginbench.tasks._common import memory
from marginbench.tasks._common.errors import InputError
from marginbench.tasks._common.types import Floats
from marginbench.tasks._data.formats.files import read_head, read_npy_header, read_text
from marginbench.tasks._data.formats.options import Dialect
from marginbench.tasks._kernels.checks import checked_kernel

_LIBSVM_START = re.compile(r"\s*+(#.*+\s*+)*+[-+0-9.eE]++\s++[0-9]++:")


def read_kernels(name: str, path: Path, order: int) -> list[tuple[str, Floats]]:
    """Each checked matrix in the file, with its name. Shapes and sizes are checked before any values are read."""
    if _is_libsvm(path):
        return [(name, _libsvm_kernel(name, path, order))]
    try:
        shapes = [_shape(f"{name}_{key}" if key else name, stream, order) for key, stream in _arrays(path)]
        if not shapes:
            raise InputError(f"kernel {name!r}: {path} holds no arrays")
        # The file's matrices, and the two that checked_kernel works in.
        entries = sum(map(math.prod, shapes)) + 2 * order**2
        memory.require(memory.FLOAT_BYTES * entries, f"reading kernel {name!r} from {path}")
        kernels = []
        for key, stream in _arrays(path):
            stem = name if len(shapes) == 1 else key
            layers = npy.read_array(stream, allow_pickle=False).reshape(-1, order, order)
            for k, layer in enumerate(layers):
                label = stem if len(layers) == 1 else f"{stem}_{k}"
                kernels.append((label, checked_kernel(label, layer, order)))
        return kernels
    except InputError:
        raise
    except (OSError, ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"kernel {name!r}: cannot read {path} as an NPY or NPZ file: {error}") from error


def _is_libsvm(path: Path) -> bool:
    """By its content, since neither it nor an NPY file need have a certain suffix."""
    return path.is_file() and _LIBSVM_START.match(read_head(path, Dialect.encoding)) is not None


def _libsvm_kernel(name: str, path: Path, order: int) -> Floats:
    from marginbench.tasks._data.formats.libsvm import read_libsvm_kernel  # slow to import, and no worker needs it

    matrix, shift = read_libsvm_kernel(read_text(path, Dialect.encoding), path)
    _check_shape(name, matrix.shape, order)
    try:
        return checked_kernel(name, matrix, order)
    except InputError:
        # The shift follows from the file alone. One from a computed eigenvalue would give each machine its own keys.
        matrix[np.diag_indices(order)] += shift
        return checked_kernel(name, matrix, order)


def _arrays(path: Path) -> Iterator[tuple[str, IO[bytes]]]:
    """An open stream for each array in the file, with its name; an NPY file's one array has none."""
    if path.suffix.lower() != ".npz":
        with path.open("rb") as stream:
            yield "", stream
        return
    with zipfile.ZipFile(path) as archive:
        for member in archive.namelist():
            with archive.open(member) as entry:
                yield member.removesuffix(".npy"), entry


def _shape(name: str, stream: IO[bytes], order: int) -> tuple[int, ...]:
    shape, dtype = read_npy_header(stream)
    if dtype.kind not in "biuf":
        raise InputError(f"kernel {name!r} must hold real numbers, not {dtype}")
    _check_shape(name, shape, order)
    return shape


def _check_shape(name: str, shape: tuple[int, ...], order: int) -> None:
    if len(shape) > 3 or shape[-2:] != (order, order) or 0 in shape:
        raise InputError(
            f"kernel {name!r}: expected shape {(order, order)} or (p, {order}, {order}), received {shape}; "
            "it needs a row and a column for each row of the dataset, test rows included and unlabelled ones not"
        )
