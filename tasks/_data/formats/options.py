"""What the readers know before they open a file: the user's settings, and the format that its name implies."""

from dataclasses import dataclass
from pathlib import Path

# A column's name, or its position: 1 is the first and -1 the last.
Column = str | int

SUFFIXES = {
    "text": (".csv", ".tsv", ".tab"),
    "excel": (".xlsx", ".xlsm", ".xls"),
    "parquet": (".parquet", ".pq"),
    "libsvm": (".libsvm", ".svm", ".svmlight"),
    "arff": (".arff",),
    "npz": (".npz",),
    "fasta": (".fasta", ".fa", ".faa", ".fna", ".fas", ".fsa"),
}
# The standard library's module that unpacks each suffix.
COMPRESSIONS = {".gz": "gzip", ".bz2": "bz2", ".xz": "lzma"}
# The separator that stands for any run of spaces and tabs.
WHITESPACE = "whitespace"
# The other separators that are tried. The earlier one wins a tie.
SEPARATORS = ("\t", ";", "|", ",")

# Lower-case names of a label column. The likely ones count only if no column has a sure one.
SURE_LABELS = ("class", "classes", "label", "labels", "target", "targets", "class_label", "class label")
LIKELY_LABELS = ("y", "species", "variety", "outcome", "diagnosis")
LABEL_NAMES = (*SURE_LABELS, *LIKELY_LABELS)


@dataclass(frozen=True, kw_only=True)
class Dialect:
    """How to read a file. None leaves the choice to the file's name or content.

    Attributes:
        header: The line that names the columns, counted from 1; True for the table's first row, False for none.
        quotes: Whether a pair of quotes can hold separators and line ends within one cell.
        sheet: A workbook's sheet, by name or counted from 1.
        sparse: Whether a LIBSVM file's features stay sparse. By default they do if they are too many to be dense.
    """

    format: str | None = None
    separator: str | None = None
    decimal: str | None = None
    header: bool | int | None = None
    quotes: bool | None = None
    encoding: str = "utf-8-sig"
    sheet: str | int | None = None
    sparse: bool | None = None


@dataclass(frozen=True, kw_only=True)
class ColumnHints:
    """The columns and missing markers that the user named. They help to find the header, and what to read.

    Attributes:
        new_rows: Whether the rows are to be predicted. They need no label, and one whose cells are all empty counts.
        units: Whether a row of words below the header may be skipped as units.
        header_names: The lower-case names that mark a row as the header. ``read_table`` fills them in.
    """

    label: Column | None
    groups: Column | None
    drop: tuple[Column, ...]
    markers: tuple[str, ...]
    new_rows: bool = False
    units: bool = True
    header_names: frozenset[str] = frozenset()


def stem(path: Path) -> str:
    """A file's name without the suffixes of its compression and its format."""
    return _unpacked(path).stem


def format_of_name(path: Path) -> str | None:
    suffix = _unpacked(path).suffix.lower()
    return next((name for name, suffixes in SUFFIXES.items() if suffix in suffixes), None)


def _unpacked(path: Path) -> Path:
    return path.with_suffix("") if path.suffix.lower() in COMPRESSIONS else path
