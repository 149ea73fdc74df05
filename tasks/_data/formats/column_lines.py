"""What describes a table's columns beside their names: Orange's types and roles, and a row of units."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from marginbench.tasks._data.formats.cells import MISSING, MISSING_NUMBER, is_numeral
from marginbench.tasks._data.formats.table import Declarations, TextRow

_TYPES = {
    **dict.fromkeys(("c", "continuous", "n", "numeric"), "continuous"),
    **dict.fromkeys(("d", "discrete", "categorical"), "discrete"),
    **dict.fromkeys(("s", "string", "text", "basket"), "string"),
    **dict.fromkeys(("t", "time"), "time"),
}
_ROLES = {spelling: role for role in ("class", "meta", "ignore", "weight") for spelling in (role, role[0])}
# The words of a cell. A backslash keeps a space within a word.
_WORD = re.compile(r"(?:\\ |[^ ])+")
# Orange's one-line header, as in cD#kind: a role in lower case, a type in upper case, or both.
_FLAGGED_NAME = re.compile(r"([cim]?[CDST]?|[CDST][cim])#.")


@dataclass(frozen=True, kw_only=True)
class OrangeLines:
    """The rows that give types and roles, and what they declare."""

    rows: Sequence[TextRow]
    declared: Declarations


def orange_lines(names: TextRow, below: Sequence[TextRow], width: int) -> OrangeLines | None:
    """The line of types and the line of roles that follow the ``names``, if they do.

    ``below`` lacks empty rows, and either line may be empty. A single line needs that gap, or more than letters that
    could be units, such as m and s.
    """
    if len(below) < 2:
        return None
    first, second, empty = _padded(below[0].cells, width), _padded(below[1].cells, width), [""] * width
    if _are_roles(second) and (not all(second) or _is_new([second], below[2:])):
        count, types, roles = 2, first, second
        fits = _are_types(first, below[2:]) or (_spells_out_a_role(second) and not any(map(is_numeral, first)))
    elif _are_roles(first) and (_spells_out_a_role(first) or (below[0].line > names.line + 1 and not all(first))):
        count, types, roles = 1, empty, first
        fits = True
    else:
        count, types, roles = 1, first, empty
        fits = _are_types(first, below[1:]) and (all(first) or below[1].line > below[0].line + 1)
    if not (fits and _is_new([types, roles], below[count:])):
        return None
    return OrangeLines(rows=below[:count], declared=_declared(types, roles))


def orange_names(names: Sequence[str]) -> Declarations:
    """What the names in Orange's one-line header declare. Without a role, a name such as ``C#jobs`` is just a name."""
    flags = [found[1] if (found := _FLAGGED_NAME.match(name)) else "" for name in names]
    roles = ["".join(filter(str.islower, flag_text)) for flag_text in flags]
    types = ["".join(filter(str.isupper, flag_text)).lower() for flag_text in flags]
    return _declared(types, roles) if any(roles) else Declarations()


def looks_like_units(row: TextRow, below: Sequence[TextRow], markers: Collection[str]) -> bool:
    """Whether at least half of the row's cells that stand above numbers are words."""
    cells = [cell for cell, above_numbers in _filled(row, below, markers) if above_numbers]
    return bool(cells) and 2 * sum(map(is_numeral, cells)) <= len(cells)


def is_units_row(row: TextRow, below: Sequence[TextRow], markers: Collection[str]) -> bool:
    """Whether it cannot be data: it has words above numbers, no number, and no word that could be its label."""
    cells = _filled(row, below, markers)
    return any(above_numbers for _, above_numbers in cells) and not any(
        is_numeral(cell) or (not above_numbers and cell[0].isalnum()) for cell, above_numbers in cells
    )


def _filled(row: TextRow, below: Sequence[TextRow], markers: Collection[str]) -> list[tuple[str, bool]]:
    """Each cell that is not missing, and whether it stands above numbers and does not recur among them."""
    cells = []
    for at, cell in enumerate(row.cells):
        if cell not in markers and cell.lower() not in MISSING_NUMBER:
            column = [other for other in _column(at, below) if other not in markers]
            is_new = is_numeral(cell) or cell not in column
            cells.append((cell, is_new and 2 * sum(map(is_numeral, column)) > len(column)))
    return cells


def _are_roles(cells: Sequence[str]) -> bool:
    return all(word in _ROLES or "=" in word for cell in cells for word in _WORD.findall(cell))


def _spells_out_a_role(cells: Sequence[str]) -> bool:
    return any(word in _ROLES.values() for cell in cells for word in cell.split())


def _are_types(cells: Sequence[str], data: Sequence[TextRow]) -> bool:
    """Whether each filled cell is a type's name, or the list of the categories below it."""
    return all(
        cell.lower() in _TYPES or (" " in cell and set(_column(at, data)) <= {*_listed(cell), *MISSING})
        for at, cell in enumerate(cells)
        if cell
    )


def _is_new(lines: Sequence[Sequence[str]], data: Sequence[TextRow]) -> bool:
    """Whether any cell is absent from its column. Rows of data can be made of Orange's words, but those recur."""
    return any(cell not in _column(at, data) for cells in lines for at, cell in enumerate(cells) if cell)


def _listed(cell: str) -> list[str]:
    return [word.replace("\\ ", " ") for word in _WORD.findall(cell)]


def _declared(types: Sequence[str], roles: Sequence[str]) -> Declarations:
    kinds = [_TYPES.get(cell.lower(), "discrete" if " " in cell else None) for cell in types]
    flags = [{_ROLES[word] for word in _WORD.findall(cell) if word in _ROLES} for cell in roles]
    unused = {at: "the file marks it as text" for at, kind in enumerate(kinds) if kind == "string"}
    unused |= {at: f"the file marks it as {min(marks)}" for at, marks in enumerate(flags) if marks - {"class"}}
    listed = {at: _listed(cell) for at, cell in enumerate(types) if " " in cell}
    return Declarations(
        nominal=frozenset(at for at, kind in enumerate(kinds) if kind == "discrete"),
        numeric=frozenset(at for at, kind in enumerate(kinds) if kind == "continuous"),
        dates=frozenset(at for at, kind in enumerate(kinds) if kind == "time"),
        labels=tuple(at for at, marks in enumerate(flags) if marks == {"class"}),
        unused=unused,
        markers={at: tuple(mark for mark in MISSING if mark not in values) for at, values in listed.items()},
    )


def _padded(cells: Sequence[str], width: int) -> list[str]:
    return [*cells[:width], *[""] * (width - len(cells))]


def _column(at: int, rows: Sequence[TextRow]) -> list[str]:
    return [row.cells[at] for row in rows if at < len(row.cells)]
