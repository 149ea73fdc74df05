"""The types and roles of columns in files from the Orange toolkit."""

import re
from collections.abc import Sequence

import pyarrow as pa

from marginbench.tasks._data.formats.cells import MISSING, is_numeral
from marginbench.tasks._data.formats.rows import TextRows, rows_equal_to
from marginbench.tasks._data.formats.table import Declarations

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


def orange_lines(rows: TextRows, columns: Sequence[pa.Array], header: int) -> tuple[int, Declarations] | None:
    """How many rows of types and roles follow the ``header``, and what they declare.

    ``rows`` lacks empty ones, and either line may be empty. A single line needs that gap, or more than letters that
    could be units, such as m and s.
    """
    if len(rows) < header + 3:
        return None
    first, second = ([column[at].as_py() for column in columns] for at in (header + 1, header + 2))
    gap_above, gap_below = rows.lines[header + 1 : header + 3] > rows.lines[header : header + 2] + 1
    empty = [""] * len(columns)

    def data(count: int) -> list[pa.Array]:
        return [column[header + 1 + count :] for column in columns]

    if _are_roles(second) and (not all(second) or _is_new([second], data(2))):
        count, types, roles = 2, first, second
        fits = _are_types(first, data(2)) or (_spells_out_a_role(second) and not any(map(is_numeral, first)))
    elif _are_roles(first) and (_spells_out_a_role(first) or (gap_above and not all(first))):
        count, types, roles, fits = 1, empty, first, True
    else:
        count, types, roles = 1, first, empty
        fits = (all(first) or gap_below) and _are_types(first, data(1))
    return (count, _declared(types, roles)) if fits and _is_new([types, roles], data(count)) else None


def orange_names(names: Sequence[str]) -> Declarations:
    """What the names in Orange's one-line header declare. Without a role, a name such as ``C#jobs`` is just a name."""
    flags = [found[1] if (found := _FLAGGED_NAME.match(name)) else "" for name in names]
    roles = ["".join(filter(str.islower, flag_text)) for flag_text in flags]
    types = ["".join(filter(str.isupper, flag_text)).lower() for flag_text in flags]
    return _declared(types, roles) if any(roles) else Declarations()


def _are_roles(cells: Sequence[str]) -> bool:
    return all(word in _ROLES or "=" in word for cell in cells for word in _WORD.findall(cell))


def _spells_out_a_role(cells: Sequence[str]) -> bool:
    return any(word in _ROLES.values() for cell in cells for word in cell.split())


def _are_types(cells: Sequence[str], data: Sequence[pa.Array]) -> bool:
    """Whether each filled cell is a type's name, or the list of the categories below it."""
    return all(
        cell.lower() in _TYPES
        or (" " in cell and set(data[at].unique().to_pylist()) <= {*_listed(cell), *MISSING, "~"})
        for at, cell in enumerate(cells)
        if cell
    )


def _is_new(lines: Sequence[Sequence[str]], data: Sequence[pa.Array]) -> bool:
    """Whether any cell is absent from its column. Rows of data can be made of Orange's words, but those recur."""
    return any(not len(rows_equal_to([cell], [data[at]])) for cells in lines for at, cell in enumerate(cells) if cell)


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
