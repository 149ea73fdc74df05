"""The bytes and the text of a user's file, within the size limit."""

import gzip
import re
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from io import BytesIO
from pathlib import Path
from typing import IO

import numpy as np
from numpy.lib import format as npy

from marginbench.tasks._common.errors import InputError, MarginbenchError
from marginbench.tasks._data.formats import limits

_LINE = re.compile(r"([^\r\n]*)(?:\r{0,2}\n|\r|$)")


@contextmanager
def reading(path: Path, kind: str) -> Iterator[None]:
    """Report a library's failure on ``path`` as bad input. On a damaged file they raise almost anything."""
    try:
        yield
    except (MarginbenchError, MemoryError):
        raise
    except Exception as error:
        raise InputError(f"{path} cannot be read as {kind}: {error}") from error


def read_bytes(path: Path) -> bytes:
    """The file's content, unpacked if its name ends in ``.gz``."""
    if path.suffix.lower() != ".gz":
        with reading(path, "a file"):
            limits.check_bytes(path.stat().st_size, path)
            return path.read_bytes()
    with reading(path, "gzip"), gzip.open(path) as packed:
        # The size that gzip records wraps around at 4 GB, so measure it by unpacking a megabyte at a time.
        while packed.read(1 << 20):
            limits.check_bytes(packed.tell(), path)
        packed.seek(0)
        return packed.read()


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
    try:
        text = read_bytes(path).decode(encoding)
    except UnicodeError as error:
        before = error.object[: error.start] if isinstance(error, UnicodeDecodeError) else b""
        line = before.count(b"\n") + 1
        raise InputError(
            f"{path}, line {line}: not {encoding.removesuffix('-sig')} text; "
            "save the file as UTF-8, or set encoding, for example to cp1252 or utf-16. "
            "If it is not text, unpack it or save it as Excel, Parquet or NPZ"
        ) from None
    if "\0" in text:
        raise InputError(f"{path} holds NUL characters; set encoding if it is UTF-16 text, or format if it is not text")
    limits.check_shape(count_lines(text), 1, path)
    return text.removeprefix("\ufeff")  # only utf-8-sig removes the mark itself


def count_lines(text: str) -> int:
    """About how many lines there are. It is quick, so a file can be refused before its cells are split."""
    return max(text.count("\n"), text.count("\r"))


def lines_of(text: str, path: Path) -> Iterator[str]:
    """The lines, without their ends. Unlike ``splitlines`` it counts them as an editor does, and makes no list."""
    for number, match in enumerate(_LINE.finditer(text), 1):
        if match.end() - match.start() > limits.MAX_LINE:
            raise InputError(f"{path}, line {number}: longer than the limit of {limits.MAX_LINE:,} characters")
        yield match[1]
