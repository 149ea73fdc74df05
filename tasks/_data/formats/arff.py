"""Weka's ARFF, with dense or sparse rows.

``scipy.io.arff`` reads neither sparse rows, string attributes nor values beyond ASCII, and its errors name no line.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from marginbench.tasks._common.errors import InputError
from marginbench.tasks._data.formats import limits
from marginbench.tasks._data.formats.files import count_lines, lines_of
from marginbench.tasks._data.formats.table import (
    QUOTED_LENGTH,
    DataTable,
    TextRow,
    columns_of,
    quoted_list,
    unique_names,
)

_QUOTED = r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+\""""
_UNCOMMENTED = re.compile(rf"""(?:{_QUOTED}|[^%])*+""")
_ATTRIBUTE = re.compile(rf"@attribute\s+({_QUOTED}|[^\s{{]+)\s*(.+)", re.IGNORECASE)
_CELL = re.compile(rf"\s*+((?:{_QUOTED}|[^,])*+),")
_NUMERIC = ("numeric", "real", "integer")


@dataclass(frozen=True, kw_only=True)
class _Attribute:
    """A declared column.

    Attributes:
        values: The categories of a nominal attribute; None for any other.
        default: The value of a cell that a sparse row leaves out.
    """

    name: str
    numeric: bool = False
    values: frozenset[str] | None = None
    default: str = "0"


def read_arff(text: str, path: Path) -> DataTable:
    lines = _content(text, path)
    attributes = []
    for number, line in lines:
        if line.lower() == "@data":
            break
        if not line.lower().startswith("@relation"):
            attributes.append(_attribute(line, f"{path}, line {number}"))
            limits.check_shape(1, len(attributes), path)
    if not attributes:
        raise InputError(f"{path} declares no @attribute")
    limits.check_shape(count_lines(text) - number, len(attributes), path)
    rows = (TextRow(line=number, cells=_row(line, attributes, f"{path}, line {number}")) for number, line in lines)
    columns, numbers = columns_of(rows, len(attributes))
    return DataTable(
        source=str(path),
        names=unique_names(attribute.name for attribute in attributes),
        columns=columns,
        lines=numbers,
        nominal=frozenset(at for at, attribute in enumerate(attributes) if attribute.values is not None),
        numeric=frozenset(at for at, attribute in enumerate(attributes) if attribute.numeric),
    )


def _content(text: str, path: Path) -> Iterator[tuple[int, str]]:
    """The lines that hold more than a comment, each with its number."""
    for number, line in enumerate(lines_of(text, path), 1):
        if "%" in line and (uncommented := _UNCOMMENTED.match(line)):
            line = uncommented[0]
        if line := line.strip():
            yield number, line


def _attribute(line: str, place: str) -> _Attribute:
    if not (match := _ATTRIBUTE.fullmatch(line)):
        raise InputError(f"{place}: expected @attribute or @data, found {line[:QUOTED_LENGTH]!r}")
    name, kind = _unquoted(match[1]), match[2]
    if kind.startswith("{") and kind.endswith("}"):
        values = [_unquoted(cell) for cell in _cells(kind[1:-1])]
        return _Attribute(name=name, values=frozenset(values), default=values[0])
    if (kind := kind.split()[0].lower()) not in (*_NUMERIC, "string", "date"):
        raise InputError(f"{place}: the type {kind!r} is none of numeric, real, integer, string, date and {{a, b}}")
    return _Attribute(name=name, numeric=kind in _NUMERIC)


def _row(line: str, attributes: list[_Attribute], place: str) -> list[str]:
    if line.startswith("{") and line.endswith("}"):
        cells = _sparse_row(line[1:-1], attributes, place)
    else:
        cells = [_unquoted(cell) for cell in _cells(line)]
    if len(cells) != len(attributes):
        raise InputError(f"{place}: {len(cells)} cells where {len(attributes)} attributes are declared")
    for cell, attribute in zip(cells, attributes, strict=True):
        if attribute.values is not None and cell != "?" and cell not in attribute.values:
            declared = quoted_list(sorted(attribute.values))
            raise InputError(f"{place}, column {attribute.name!r}: {cell[:QUOTED_LENGTH]!r} is not one of {declared}")
    return cells


def _sparse_row(inside: str, attributes: list[_Attribute], place: str) -> list[str]:
    cells = [attribute.default for attribute in attributes]
    for entry in _cells(inside) if inside.strip() else []:
        match = re.fullmatch(r"([0-9]{1,9})\s+(.+)", entry)
        if not match or int(match[1]) >= len(cells):
            shown = entry[:QUOTED_LENGTH]
            raise InputError(f"{place}: {shown!r} is not an index from 0 to {len(cells) - 1} and a value")
        cells[int(match[1])] = _unquoted(match[2])
    return cells


def _cells(line: str) -> list[str]:
    return [cell.strip() for cell in _CELL.findall(line + ",")]


def _unquoted(cell: str) -> str:
    if len(cell) > 1 and cell[0] == cell[-1] and cell[0] in "'\"":
        return re.sub(r"\\([\\'\"%])", r"\1", cell[1:-1]).strip()
    return cell
