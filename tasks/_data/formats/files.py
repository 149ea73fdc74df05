"""The bytes and the text of a user's file, within the size limit."""

import codecs
import re
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from io import BytesIO
from pathlib import Path
from typing import IO

import numpy as np
import webencodings
from numpy.lib import format as npy

from marginbench.tasks._common.errors import InputError, MarginbenchError
from marginbench.tasks._data.formats import limits
from marginbench.tasks._data.formats.options import COMPRESSIONS

# Formats that cannot be read, by suffix, so that a message can name them.
_FOREIGN = {".mat": "MATLAB", ".h5": "HDF5", ".rds": "R", ".sav": "SPSS", ".dta": "Stata", ".ods": "OpenDocument"}
# The bytes at a file's start that show its format.
_HEAD_BYTES = 1 << 20


@contextmanager
def reading(path: Path, kind: str) -> Iterator[None]:
    """Report a library's failure on ``path`` as bad input. On a damaged file they raise almost anything."""
    try:
        yield
    except (MarginbenchError, MemoryError):
        raise
    except Exception as error:
        raise InputError(f"{path} cannot be read as {kind}: {error}") from error


@contextmanager
def _opened(path: Path) -> Iterator[IO[bytes]]:
    """The file's content as a stream, unpacked if its suffix is that of a compression."""
    module = COMPRESSIONS.get(path.suffix.lower())
    kind = f"a {path.suffix} file" if module else "a file"
    # Imported only now, since Python can be built without lzma.
    with reading(path, kind), import_module(module or "io").open(path, "rb") as stream:
        yield stream


def read_bytes(path: Path) -> bytes:
    """The file's content, unpacked."""
    with _opened(path) as stream:
        limits.check_bytes(path.stat().st_size, path)
        # A packed file's size is known only once it is unpacked, so it is measured before it is held.
        while path.suffix.lower() in COMPRESSIONS and stream.read(_HEAD_BYTES):
            limits.check_bytes(stream.tell(), path)
        stream.seek(0)
        return stream.read()


def read_head(path: Path, encoding: str) -> str:
    """The start of a file's text, to tell its format by. Faults in it are left for ``read_text`` to report."""
    with _opened(path) as stream:
        return _decoded(stream.read(_HEAD_BYTES), encoding, "replace")


def open_archive(content: bytes, path: Path) -> zipfile.ZipFile:
    """Open a ZIP archive, unless it would pass the size limit when unpacked."""
    archive = zipfile.ZipFile(BytesIO(content))
    limits.check_bytes(sum(member.file_size for member in archive.infolist()), path)
    return archive


def read_npy_header(stream: IO[bytes]) -> tuple[tuple[int, ...], np.dtype]:
    """The shape and type of an NPY array, without reading its values."""
    read_header = npy.read_array_header_1_0 if npy.read_magic(stream) == (1, 0) else npy.read_array_header_2_0
    shape, _, dtype = read_header(stream)
    return shape, dtype


def read_text(path: Path, encoding: str) -> str:
    """The file's text, with a line feed at the end of each line."""
    try:
        text = _decoded(read_bytes(path), encoding, "strict")
    except UnicodeError as error:
        before = error.object[: error.start] if isinstance(error, UnicodeDecodeError) else b""
        line = before.count(b"\n") + 1
        raise _not_text(path, f"{path}, line {line}: not {encoding.removesuffix('-sig')} text") from None
    if "\0" in text:
        raise _not_text(path, f"{path} holds NUL characters")
    text = re.sub(r"\r(?:\r?\n)?", "\n", text) if "\r" in text else text
    limits.check_shape(text.count("\n"), 1, path)
    for number, content in enumerate(text.split("\n") if len(text) > limits.MAX_LINE else (), 1):
        if len(content) > limits.MAX_LINE:
            raise InputError(f"{path}, line {number}: longer than the limit of {limits.MAX_LINE:,} characters")
    return text


def _decoded(content: bytes, encoding: str, errors: str) -> str:
    """A byte-order mark wins over ``encoding``."""
    return webencodings.decode(content, webencodings.Encoding(encoding, codecs.lookup(encoding)), errors)[0]


def _not_text(path: Path, problem: str) -> InputError:
    advice = "save the table as CSV, Excel, Parquet or NPZ"
    if name := _FOREIGN.get(path.suffix.lower()):
        return InputError(f"{path}: {name} files cannot be read; {advice}")
    return InputError(
        f"{problem}; save the file as UTF-8, or set encoding, for example to cp1252 or utf-16. "
        f"If it is not text, set format, or {advice}"
    )
