"""What describes a table's columns beside their names: Orange's types and roles, and a row of units."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from marginbench.tasks._data.formats.cells import MISSING, is_numeral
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
    """The line of types and the line of roles that follow the ``names``, if they do. Either may be empty."""
    near = {row.line - names.line: row for row in below[:2] if row.line - names.line <= 2}
    types, roles = (_padded(near[at].cells if at in near else [], width) for at in (1, 2))
    if not all(word in _ROLES or "=" in word for cell in roles for word in _WORD.findall(cell)):
        # Whoever removed a file's empty lines has removed an empty line of roles too.
        if not all(cell in _TYPES for cell in types):
            return None
        del near[2]
        roles = [""] * width
    # A type may also be the list of a column's categories.
    if not all(not cell or cell in _TYPES or " " in cell for cell in types):
        return None
    if not (any(cell in _TYPES for cell in types) or any(word in _ROLES for cell in roles for word in cell.split())):
        return None
    # Rows of data can be made of the same letters, but then those recur further down.
    data = below[len(near) :]
    recurs = [_recurs(cell, at, data) for cells in (types, roles) for at, cell in enumerate(cells) if cell]
    if 2 * sum(recurs) > len(recurs):
        return None
    return OrangeLines(rows=list(near.values()), declared=_declared(types, roles))


def orange_names(names: Sequence[str]) -> Declarations:
    """What the names in Orange's one-line header declare. Without a role, a name such as ``C#jobs`` is just a name."""
    flags = [found[1] if (found := _FLAGGED_NAME.match(name)) else "" for name in names]
    roles = ["".join(filter(str.islower, own)) for own in flags]
    types = ["".join(filter(str.isupper, own)).lower() for own in flags]
    return _declared(types, roles) if any(roles) else Declarations()


def is_units_row(row: TextRow, below: Sequence[TextRow], markers: Collection[str]) -> bool:
    """Whether the row has words above numbers and, unlike data, no number and no cell that recurs below it."""
    filled = {at: cell for at, cell in enumerate(row.cells) if cell not in markers}
    if any(is_numeral(cell) or _recurs(cell, at, below) for at, cell in filled.items()):
        return False
    columns = ([cell for cell in _column(at, below) if cell not in markers] for at in filled)
    return any(2 * sum(map(is_numeral, cells)) > len(cells) for cells in columns)


def _declared(types: Sequence[str], roles: Sequence[str]) -> Declarations:
    kinds = [_TYPES.get(cell, "discrete" if cell else None) for cell in types]
    flags = [{_ROLES[word] for word in _WORD.findall(cell) if word in _ROLES} for cell in roles]
    unused = {at: "the file marks it as text" for at, kind in enumerate(kinds) if kind == "string"}
    unused |= {at: f"the file marks it as {min(own)}" for at, own in enumerate(flags) if own - {"class"}}
    listed = {at: _WORD.findall(cell) for at, cell in enumerate(types) if " " in cell}
    return Declarations(
        nominal=frozenset(at for at, kind in enumerate(kinds) if kind == "discrete"),
        numeric=frozenset(at for at, kind in enumerate(kinds) if kind == "continuous"),
        dates=frozenset(at for at, kind in enumerate(kinds) if kind == "time"),
        labels=tuple(at for at, own in enumerate(flags) if own == {"class"}),
        unused=unused,
        markers={at: tuple(mark for mark in MISSING if mark not in values) for at, values in listed.items()},
    )


def _padded(cells: Sequence[str], width: int) -> list[str]:
    return [*cells[:width], *[""] * (width - len(cells))]


def _column(at: int, rows: Sequence[TextRow]) -> list[str]:
    return [row.cells[at] for row in rows if at < len(row.cells)]


def _recurs(cell: str, at: int, rows: Sequence[TextRow]) -> bool:
    return cell in _column(at, rows)
