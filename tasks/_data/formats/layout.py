"""Finding the table among the rows of a text file or a sheet: its width, any title above it, and its header."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice

from marginbench.tasks._common.errors import InputError
from marginbench.tasks._data.formats.cells import infer_notation, is_numeral
from marginbench.tasks._data.formats.column_lines import is_units_row, looks_like_units, orange_lines, orange_names
from marginbench.tasks._data.formats.options import Dialect
from marginbench.tasks._data.formats.table import (
    DataTable,
    Declarations,
    TextRow,
    columns_of,
    quoted_list,
    unique_names,
)

# The layout is judged from the first rows. A very wide file gets fewer of them, to keep that quick.
_SAMPLE_ROWS = 200
_SAMPLE_CELLS = 200_000
_MIN_SAMPLE_ROWS = 10
# The fewest cells 0, 1, 2, ... that are taken for pandas' default column names. Fewer occur in data by chance.
_MIN_COUNTING_NAMES = 3
# A label's name that occurs once among the data still marks a header, if the column has more values than this.
_RARE_AMONG = 10
# Data loggers write a row of units and a row of remarks.
_MOST_UNITS_ROWS = 2


@dataclass(frozen=True, kw_only=True)
class HeaderClues:
    """Lower-case ``names`` that mark a row as the header, and the ``markers`` of a missing cell, which tell nothing."""

    names: Collection[str]
    markers: Collection[str]


def table_of_rows(rows: Iterable[TextRow], source: str, dialect: Dialect, clues: HeaderClues) -> DataTable:
    """The table that the rows hold."""
    header_line = None if isinstance(dialect.header, bool) else dialect.header
    remaining = (row for row in rows if "".join(row.cells).strip() and row.line >= (header_line or 1))
    sample = take_sample(remaining)
    if not sample:
        raise InputError(f"{source} has no rows of data")
    if header_line not in (None, sample[0].line):
        raise InputError(f"{source}: header is {header_line}, but that line is empty")
    width = _width(sample)
    above, names, body = _split_at_header(sample, width, source, dialect, clues)
    header, declared, notes = None, Declarations(), []
    if names is not None:
        if _names_all_but_first(names, width):
            notes.append(f"line {names.line} names one column too few, so the first is taken as the unnamed one")
            names = TextRow(line=names.line, cells=["", *names.cells])
        header = _cut_to_width(names, width, source, dialect).cells
        declared = orange_names(header)
        if orange := orange_lines(names, body, width):
            declared, body = orange.declared, body[len(orange.rows) :]
            notes.append(f"read as Orange's types and roles of the columns: {_lines(orange.rows)}")
        elif units := _units_rows(body, clues):
            body = body[len(units) :]
            notes.append(f"skipped as a row of units: {_lines(units)} ({quoted_list(units[0].cells)})")
    may_be_units = header is not None and body and looks_like_units(body[0], body[1:], clues.markers)
    columns, lines = columns_of(_data_rows(chain(body, remaining), width, header, source, dialect), width)
    if above:
        notes.append(f"skipped as a title: {_lines(above)}")
    if header is None and dialect.header is None:
        notes.append("no header was found, so the columns are numbered from 1")
    return DataTable(
        source=source,
        names=unique_names(map(str, range(1, width + 1)) if header is None else header),
        columns=columns,
        lines=lines,
        header=header is not None,
        notation=infer_notation(columns, dialect.decimal),
        declared=declared,
        doubtful_line=body[0].line if may_be_units else None,
        notes=tuple(notes),
    )


def _split_at_header(
    sample: list[TextRow], width: int, source: str, dialect: Dialect, clues: HeaderClues
) -> tuple[list[TextRow], TextRow | None, list[TextRow]]:
    """The title's rows, the header if there is one, and the rows below."""
    if not isinstance(dialect.header, bool | None):
        return [], sample[0], sample[1:]
    start = _table_start(sample, width)
    above, body = sample[:start], sample[start:]
    if dialect.header is None and (orange_lines(body[0], body[1:], width) or _is_header(body, width, source, clues)):
        return above, body[0], body[1:]
    if dialect.header is not False and above and _names_all_but_first(above[-1], width):
        return above[:-1], above[-1], body
    if dialect.header:
        return above, body[0], body[1:]
    # Without a header, a short row at the top may be damaged data, so skip only rows that are plainly titles.
    titles = next((at for at, row in enumerate(above) if not _is_title(row)), len(above))
    return sample[:titles], None, sample[titles:]


def _units_rows(body: list[TextRow], clues: HeaderClues) -> list[TextRow]:
    """The rows of units at the top of ``body``."""
    for at, row in enumerate(body[:_MOST_UNITS_ROWS]):
        if not is_units_row(row, body[at + 1 :], clues.markers):
            return body[:at]
    return body[:_MOST_UNITS_ROWS]


def _lines(rows: Sequence[TextRow]) -> str:
    return f"line{'s' * (len(rows) > 1)} {', '.join(str(row.line) for row in rows)}"


def take_sample(rows: Iterator[TextRow]) -> list[TextRow]:
    """The first rows, with their cells stripped."""
    sample: list[TextRow] = []
    cells = 0
    for row in islice(rows, _SAMPLE_ROWS):
        sample.append(TextRow(line=row.line, cells=[cell.strip() for cell in row.cells]))
        cells += len(row.cells)
        if cells > _SAMPLE_CELLS and len(sample) >= _MIN_SAMPLE_ROWS:
            break
    return sample


def usual_length(sample: Sequence[TextRow]) -> int:
    """The most common number of cells in a row; the larger one in a tie."""
    counts = Counter(len(row.cells) for row in sample)
    return max(counts, key=lambda length: (counts[length], length), default=0)


def _width(sample: Sequence[TextRow]) -> int:
    """The usual number of cells, less any that a separator at the end of each line adds."""
    usual = usual_length(sample)
    return max(_filled_length(row) for row in sample if len(row.cells) == usual)


def _filled_length(row: TextRow) -> int:
    return next((at for at in range(len(row.cells), 0, -1) if row.cells[at - 1].strip()), 0)


def _fits(row: TextRow, width: int) -> bool:
    """Whether the row has ``width`` cells, apart from empty ones at its end."""
    return len(row.cells) == width or (len(row.cells) > width and _filled_length(row) <= width)


def _table_start(sample: Sequence[TextRow], width: int) -> int:
    """The first row that has the table's width and is mostly filled."""
    filled = [sum(map(bool, row.cells)) for row in sample]
    usual = sorted(filled)[len(filled) // 2]
    for at, row in enumerate(sample):
        unnamed_index = width == 2 and not row.cells[0]
        if _fits(row, width) and (2 * filled[at] > usual or unnamed_index):
            return at
    return 0


def _is_title(row: TextRow) -> bool:
    filled = [cell for cell in row.cells if cell]
    return filled[0].startswith("#") or (len(filled) == 1 and not is_numeral(filled[0]))


def _names_all_but_first(row: TextRow, width: int) -> bool:
    """Whether the row is a header that lacks its first cell, as R writes one above row names."""
    return width > 2 and len(row.cells) == width - 1 and all(cell and not is_numeral(cell) for cell in row.cells)


def _is_header(rows: Sequence[TextRow], width: int, source: str, clues: HeaderClues) -> bool:
    """Whether the first row is a header, judged by comparing each of its cells with the column below.

    A word above numbers, or a word that a column of categories lacks, suggests a header. A number above numbers,
    or a word that recurs below, suggests data. If neither clearly wins, it is an error.
    """
    top, *below = [row.cells[:width] for row in rows if _fits(row, width)] or [[]]
    if not below:
        return not any(map(is_numeral, top))
    words_over_numbers = numbers_over_numbers = new_words = known_words = 0
    for cell, column in zip(top, zip(*below, strict=True), strict=True):
        present = [value for value in column if value not in clues.markers]
        repeats = present.count(cell)
        if cell.casefold() in clues.names and _RARE_AMONG * repeats < len(present) and repeats < 2:
            return True
        if cell in clues.markers or not present:
            continue
        if 2 * sum(map(is_numeral, present)) >= len(present):
            numbers_over_numbers += is_numeral(cell)
            words_over_numbers += not is_numeral(cell)
        elif cell in present:
            known_words += 1
        elif 2 * len(set(present)) <= len(present):  # in a column of ids every word is new
            new_words += 1
    numerals = [cell for cell in top if is_numeral(cell)]
    if len(numerals) >= _MIN_COUNTING_NAMES and numerals == [str(position) for position in range(len(numerals))]:
        counting = sum(row[: len(numerals)] == top[: len(numerals)] for row in below)
        if not counting and not known_words:
            return True  # the names that pandas gives to an array's columns
    if words_over_numbers > numbers_over_numbers or not (numbers_over_numbers or known_words):
        return True
    if not words_over_numbers and new_words <= known_words:
        return False
    raise InputError(
        f"{source}, line {rows[0].line}: cannot tell whether this is a header or data ({', '.join(top)[:80]}); "
        "set header to true or false"
    )


def _cut_to_width(row: TextRow, width: int, source: str, dialect: Dialect) -> TextRow:
    if not _fits(row, width):
        setting = "separator or header"
        if dialect.separator == "\t":
            setting = "separator: whitespace if any run of tabs and spaces is one separator"
        raise InputError(
            f"{source}, line {row.line}: {len(row.cells)} cells where the table has {width} columns, starting with "
            f"{row.cells[0][:40]!r}; fix or remove the line, or set {setting}"
        )
    return row if len(row.cells) == width else TextRow(line=row.line, cells=row.cells[:width])


def _data_rows(
    rows: Iterable[TextRow], width: int, header: list[str] | None, source: str, dialect: Dialect
) -> Iterator[TextRow]:
    # A header of numbers can equal a row of data by chance. Any other repeat means that files were joined.
    repeatable = header is not None and all(is_numeral(cell) or not cell for cell in header)
    for row in rows:
        cut = _cut_to_width(row, width, source, dialect)
        if cut.cells == header and not repeatable:
            raise InputError(f"{source}, line {row.line}: the header again; remove it, or set header to false")
        yield cut
