"""The bytes and the text of a user's file, within the size limit."""

import re
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from io import BytesIO
from pathlib import Path
from typing import IO

import numpy as np
from numpy.lib import format as npy

from marginbench.tasks._common.errors import InputError, MarginbenchError
from marginbench.tasks._data.formats import limits
from marginbench.tasks._data.formats.options import COMPRESSIONS

_LINE = re.compile(r"([^\r\n]*)(?:\r{0,2}\n|\r|$)")
# A packed file's size is known only once it is unpacked. Past this many bytes it is measured before it is held.
_UNMEASURED_BYTES = 1 << 26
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
        if path.suffix.lower() not in COMPRESSIONS:
            return stream.read()
        content = stream.read(_UNMEASURED_BYTES)
        limits.check_bytes(len(content), path)
        if len(content) < _UNMEASURED_BYTES:
            return content
        while stream.read(_HEAD_BYTES):
            limits.check_bytes(stream.tell(), path)
        stream.seek(0)
        return stream.read()


def read_head(path: Path, encoding: str) -> str:
    """The start of a file's text, to tell its format by. Faults in it are left for ``read_text`` to report."""
    with _opened(path) as stream:
        return stream.read(_HEAD_BYTES).decode(encoding, errors="replace").removeprefix("\ufeff")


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
