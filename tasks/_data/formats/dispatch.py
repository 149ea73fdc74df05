"""Finding a file's format, and calling the reader for it."""

import re
from collections.abc import Collection
from dataclasses import replace
from itertools import islice
from pathlib import Path

from marginbench.tasks._common.errors import InputError
from marginbench.tasks._data.formats.arff import read_arff
from marginbench.tasks._data.formats.binary import read_npz, read_parquet
from marginbench.tasks._data.formats.cells import is_numeral, plain
from marginbench.tasks._data.formats.delimited import read_delimited
from marginbench.tasks._data.formats.files import read_head, read_text
from marginbench.tasks._data.formats.libsvm import read_libsvm
from marginbench.tasks._data.formats.options import LABEL_NAMES, ColumnHints, Dialect, format_of_name
from marginbench.tasks._data.formats.table import DataTable

_LIBSVM_ROW = re.compile(r"[-+0-9.,eE]+\s+(qid|[0-9]+):[^\s:]+(\s+[0-9]+:\S+|\s*#|$)")
# The lines that decide a format. One would not do, since a LIBSVM row of zeros holds only its label.
_INSPECTED_LINES = 5


def read_table(path: Path, dialect: Dialect, hints: ColumnHints, known_names: Collection[str] = ()) -> DataTable:
    """Read a file of any format but FASTA. For a test file, ``known_names`` are the training file's columns."""
    named = (*LABEL_NAMES, *known_names, hints.label, hints.groups, *hints.drop)
    # A number, or y for yes, is too common in data to mark its row as the header.
    words = {plain(name).casefold() for name in named if isinstance(name, str) and not is_numeral(name)}
    hints = replace(hints, header_names=frozenset(words - {"y"}))
    declared = dialect.format or format_of_name(path)
    match declared:
        case "excel":
            from marginbench.tasks._data.formats.excel import read_excel  # openpyxl is slow to import

            return read_excel(path, dialect, hints)
        case "parquet":
            return read_parquet(path, dialect, hints)
        case "npz":
            return read_npz(path, hints)
    text = read_text(path, dialect.encoding)
    match declared or _format_of_text(text):
        case "arff":
            return read_arff(text, path, hints.markers)
        case "libsvm":
            return read_libsvm(text, path, hints.drop, keep_sparse=dialect.sparse)
        case "fasta":
            raise InputError(f"{path} is a FASTA file, where a table is needed")
    return read_delimited(text, path, dialect, hints)


def is_fasta(path: Path, dialect: Dialect) -> bool:
    declared = dialect.format or format_of_name(path)
    return (declared or _format_of_text(read_head(path, dialect.encoding))) == "fasta"


def _format_of_text(text: str) -> str:
    """The format of a file whose name does not say, such as ``.txt`` or ``.data``."""
    content = (line[0].strip() for line in re.finditer(r"[^\r\n]+", text))
    first = list(islice((line for line in content if line and line[0] not in "%#;"), _INSPECTED_LINES)) or [""]
    if first[0].lower().startswith(("@relation", "@attribute")):
        return "arff"
    if first[0].startswith(">"):
        return "fasta"
    return "libsvm" if any(map(_LIBSVM_ROW.match, first)) else "text"
