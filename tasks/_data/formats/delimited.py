"""Tables in text: CSV, TSV, and columns set apart by spaces."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from marginbench.tasks._common.errors import InputError
from marginbench.tasks._data.formats import limits
from marginbench.tasks._data.formats.cells import is_numeral
from marginbench.tasks._data.formats.files import count_lines
from marginbench.tasks._data.formats.layout import HeaderClues, table_of_rows, take_sample, usual_length
from marginbench.tasks._data.formats.options import WHITESPACE, Dialect
from marginbench.tasks._data.formats.splitting import CellSplitter, long_cells
from marginbench.tasks._data.formats.table import DataTable, TextRow

_MARKS = ("\t", ";", "|", ",")


@long_cells()
def read_delimited(text: str, path: Path, dialect: Dialect, clues: HeaderClues) -> DataTable:
    choices = [dialect.separator] if dialect.separator else [*_MARKS, WHITESPACE]
    splitters = {choice: CellSplitter(text, path, choice, dialect.quotes) for choice in choices}
    samples = {choice: _sample(splitter) for choice, splitter in splitters.items()}
    separator = dialect.separator or _separator(samples, clues.names)
    splitter = splitters[separator]
    limits.check_shape(count_lines(text), usual_length(samples[separator]), path)
    table = table_of_rows(splitter.rows(strict=True), str(path), replace(dialect, separator=separator), clues)
    table = replace(table, notes=(*table.notes, *_spanning_notes(splitter.spanning)))
    if table.notation.decimal == "," and dialect.decimal is None:
        return replace(table, notes=(*table.notes, "numbers are read with a decimal comma"))
    if separator == ";" and dialect.decimal is None and (doubtful := _ambiguous_number(text)):
        raise InputError(
            f"{path}: {doubtful} may be a fraction or a whole number with a thousands separator; "
            "set decimal to point or comma"
        )
    return table


def _ambiguous_number(text: str) -> str | None:
    """A cell such as 1.234, if no other cell shows that the point is a decimal one."""
    doubtful = None
    for match in re.finditer(r"(?<![\w.])[0-9]+\.[0-9]+(?![\w.])", text):
        if not re.fullmatch(r"[1-9][0-9]{0,2}\.[0-9]{3}", match[0]):
            return None
        doubtful = doubtful or match[0]
    return doubtful


def _spanning_notes(spanning: Sequence[tuple[int, int]]) -> list[str]:
    if not spanning:
        return []
    (first, last), more = spanning[0], len(spanning) - 1
    return [
        f"a quoted cell makes one row of lines {first} to {last}{f', and likewise in {more:,} more' if more else ''}; "
        "set quotes to false if the quotes are ordinary text"
    ]


def _sample(splitter: CellSplitter) -> list[TextRow]:
    return take_sample(row for row in splitter.rows(strict=False) if any(row.cells))


def _separator(samples: Mapping[str, list[TextRow]], header_names: Collection[str]) -> str:
    """The mark that gives the most rows one length, with ties going to the one that gives the most numbers.

    If no mark splits the rows, they are set apart by spaces or hold a single column.
    """
    splitting = [mark for mark in _MARKS if usual_length(samples[mark]) > 1]
    spaced = samples[WHITESPACE]
    # Commas that stand only inside numbers, in rows that spaces split, are decimal commas.
    if splitting == [","] and usual_length(spaced) > 1:
        with_commas = [cell for row in spaced[len(spaced) // 2 :] for cell in row.cells if "," in cell]
        if with_commas and all(is_numeral(cell) and cell.count(",") == 1 for cell in with_commas):
            return WHITESPACE
    if splitting:
        return max(splitting, key=lambda mark: (_even_rows(samples[mark]), _share_of_numbers(samples[mark])))
    # What is left may be a single column of labels, with spaces in them.
    if spaced and " ".join(spaced[0].cells).casefold() in header_names:
        return ","
    return WHITESPACE if usual_length(spaced) > 2 or _share_of_numbers(spaced) else ","


def _even_rows(sample: list[TextRow]) -> int:
    """How many rows have the usual number of cells."""
    usual = usual_length(sample)
    return sum(len(row.cells) == usual for row in sample)


def _share_of_numbers(sample: list[TextRow]) -> float:
    cells = [cell for row in sample for cell in row.cells if cell]
    return sum(map(is_numeral, cells)) / max(1, len(cells))
