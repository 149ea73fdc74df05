"""A file's columns, whatever its format, before any is taken as label or feature."""

import unicodedata
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
import pyarrow as pa
from scipy.sparse import csr_array

from marginbench.tasks._common.errors import InputError
from marginbench.tasks._common.types import Bools, Floats, Ints
from marginbench.tasks._common.wording import listing
from marginbench.tasks._data.formats.cells import MISSING, Notation, plain, read_numbers, read_words, without_markers
from marginbench.tasks._data.formats.options import Column

# The most names, and the most characters of one name or cell, that a message quotes.
_QUOTED_NAMES = 20
QUOTED_LENGTH = 60


@dataclass(frozen=True, kw_only=True)
class Declarations:
    """What a file says of its columns, each by its position.

    Attributes:
        labels: The columns that it marks as targets.
        unused: The columns that it marks as no features, each with the reason to give the user.
        markers: What stands for a missing cell, in each column whose categories it lists.
        label_comes_last: Whether its format has that convention.
    """

    nominal: frozenset[int] = frozenset()
    numeric: frozenset[int] = frozenset()
    dates: frozenset[int] = frozenset()
    labels: tuple[int, ...] = ()
    unused: Mapping[int, str] = field(default_factory=dict)
    markers: Mapping[int, tuple[str, ...]] = field(default_factory=dict)
    label_comes_last: bool = False

    @classmethod
    def of_categories(cls, columns: Iterable[int]) -> Self:
        """For columns of a categorical type, which holds missing cells apart from its values."""
        nominal = frozenset(columns)
        return cls(nominal=nominal, markers=dict.fromkeys(nominal, ()))


@dataclass(frozen=True, kw_only=True, eq=False)
class DataTable:
    """Equally long columns of numbers or of text.

    Attributes:
        source: What messages call the file.
        lines: Where each row is in the file; None for a format without lines.
        line_word: What messages call those places.
        header: Whether the names are the file's own, not just the positions.
        has_units: Whether rows that describe the columns were skipped below the header.
        separator: That of a text file.
        markers: What stands for a missing cell beside an empty one, in each column that has not the usual markers.
        sparse: Whether a column that the file lacks counts as zeros, as in LIBSVM's format.
        sparse_features: Features that stay sparse, with column i for LIBSVM's index i. They are not among ``columns``.
        from_file: False for a function's result or a model's input, which the keys for files cannot mend.
        holds_kernel: Whether the file's values are a precomputed kernel, so that only its labels were read.
    """

    source: str
    names: tuple[str, ...]
    columns: tuple[pa.Array, ...]
    lines: Sequence[int] | None = None
    line_word: str = "line"
    header: bool = True
    has_units: bool = False
    separator: str = ""
    notation: Notation = field(default_factory=Notation)
    declared: Declarations = field(default_factory=Declarations)
    markers: Mapping[int, tuple[str, ...]] = field(default_factory=dict)
    sparse: bool = False
    sparse_features: csr_array | None = None
    from_file: bool = True
    holds_kernel: bool = False
    notes: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if not self.columns or not len(self):
            raise InputError(f"{self.source} has no rows of data")

    def __len__(self) -> int:
        return len(self.columns[0])

    def numbers(self, column: int) -> tuple[Floats, Bools]:
        return read_numbers(self.columns[column], self.notation, self.markers.get(column, ()))

    def words(self, column: int) -> list[str]:
        return read_words(self.columns[column])

    def words_without_markers(self, column: int, usual_markers: Sequence[str] = MISSING) -> list[str]:
        """The cells as text, with every missing one empty."""
        return without_markers(self.words(column), self.markers.get(column, usual_markers))

    def with_markers(self, given: Mapping[int, tuple[str, ...]]) -> Self:
        """The table with the missing markers that the user has ``given`` for some columns, and those of the file."""
        declared = self.declared.markers
        return replace(self, markers={at: (*given.get(at, ()), *declared.get(at, ())) for at in {*given, *declared}})

    def take(self, rows: Ints) -> Self:
        """These rows. Messages still give their places in the file."""
        lines = rows + 1 if self.lines is None else np.asarray(self.lines)[rows]
        return replace(
            self,
            columns=tuple(column.take(rows) for column in self.columns),
            lines=lines.tolist(),
            line_word="row" if self.lines is None else self.line_word,
            sparse_features=None if self.sparse_features is None else self.sparse_features[rows],
        )

    def title(self, column: int) -> str:
        return f"column {self.names[column]!r}" if self.header else f"column {column + 1}"

    def place(self, row: int) -> str:
        return f"{self.source}, {self.position(row)}"

    def position(self, row: int) -> str:
        return f"row {row + 1}" if self.lines is None else f"{self.line_word} {self.lines[row]}"

    def bad_cell(self, row: int, column: int, problem: str) -> InputError:
        cell = self.words(column)[row][:QUOTED_LENGTH]
        return InputError(f"{self.place(row)}, {self.title(column)}: {cell!r} {problem}")

    def look_up(self, column: Column) -> int | None:
        """The column with this name, or else with this position, or else with this name in another case or width."""
        if str(column) in self.names:
            return self.names.index(str(column))
        if isinstance(column, int):
            return (column - (column > 0)) % len(self.names) if 0 < abs(column) <= len(self.names) else None
        return column_positions([column], self.names).get(column)

    def find(self, column: Column, key: str) -> int:
        """Like ``look_up``, but a missing column is an error, which names the config's ``key``."""
        if (found := self.look_up(column)) is None:
            known = f"its columns are {quoted_list(self.names)}" if self.header else "it has no header"
            raise InputError(
                f"{key}: {self.source} has no column {column!r}; {known}; positions run from 1 to {len(self.names)}"
            )
        return found


def column_positions(names: Collection[str], given: Iterable[str]) -> dict[str, int]:
    """Where each of ``names`` is among those ``given``: as it is, or else as the only one in another case or width."""
    positions = {name: at for at, name in enumerate(given)}
    found = {name: positions[name] for name in names if name in positions}
    lacking, others = _by_folded(set(names) - found.keys()), _by_folded(positions.keys() - found.keys())
    pairs = ((lacking[key], others[key]) for key in lacking.keys() & others.keys())
    return found | {ours[0]: positions[theirs[0]] for ours, theirs in pairs if len(ours) == len(theirs) == 1}


def _by_folded(names: Iterable[str]) -> dict[str, list[str]]:
    alike: dict[str, list[str]] = {}
    for name in names:
        alike.setdefault(unicodedata.normalize("NFKC", plain(name)).casefold(), []).append(name)
    return alike


def quoted_list(names: Sequence[str], most: int = _QUOTED_NAMES) -> str:
    """Names for a message, cut short if there are many."""
    return listing((repr(name[:QUOTED_LENGTH]) for name in names), most)


def unique_names(names: Iterable[str]) -> tuple[str, ...]:
    """Blank and repeated names are filled in as pandas does it."""
    taken: dict[str, int] = {}
    for position, given in enumerate(names):
        name = first = plain(given) or f"Unnamed: {position}"
        while name in taken:
            taken[first] += 1
            name = f"{first}.{taken[first]}"
        taken[name] = 0
    return tuple(taken)
