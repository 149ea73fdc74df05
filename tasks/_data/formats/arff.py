"""Weka's ARFF with dense or sparse rows, and KEEL's variant of it.

``scipy.io.arff`` reads neither sparse rows, string attributes nor values beyond ASCII, and its errors name no line.
"""

import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from marginbench.tasks._common.errors import InputError
from marginbench.tasks._data.formats import limits
from marginbench.tasks._data.formats.rows import TextRows
from marginbench.tasks._data.formats.table import QUOTED_LENGTH, DataTable, Declarations, quoted_list, unique_names

_QUOTED = r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+\""""
# A quote opens a value only at its start. Elsewhere it is text, as in 5'-end.
_QUOTED_VALUE = rf"(?<![^\s,{{])(?:{_QUOTED})"
_UNCOMMENTED = re.compile(rf"""(?:{_QUOTED_VALUE}|[^%])*+""")
_ATTRIBUTE = re.compile(rf"@attribute\s+({_QUOTED}|[^\s{{]+)\s*(.+)", re.IGNORECASE)
_KEEL_ROLES = re.compile(r"@(input|output)s?\s+(.+)", re.IGNORECASE)
_CELL = re.compile(rf"\s*+((?:{_QUOTED_VALUE}|[^,])*+),")
# A cell that tabs end as well as commas; and one that spaces end too, as in Weka.
_TABBED_CELL = re.compile(rf"(?:{_QUOTED_VALUE}|[^,\t])++")
_SPACED_CELL = re.compile(rf"(?:{_QUOTED_VALUE}|[^,\s])++")
_ROW_WEIGHT = re.compile(r",\s*\{[0-9.]+\}$")
_NUMERIC = ("numeric", "real", "integer")
# Weka's mark of a missing cell, and KEEL's.
_MISSING = ("?", "<null>")


@dataclass(frozen=True, kw_only=True)
class _Attribute:
    """A declared column.

    Attributes:
        kind: ``nominal``, ``numeric``, ``string`` or ``date``.
        values: The categories of a nominal attribute.
        default: The cell that a sparse row leaves out, as the file would spell it.
    """

    name: str
    kind: str
    values: frozenset[str] = frozenset()
    default: str = "0"


def read_arff(text: str, path: Path, markers: Collection[str]) -> DataTable:
    """``markers`` are the user's for a missing cell, which need not be declared."""
    lines = _content(text)
    attributes: list[_Attribute] = []
    roles: dict[str, list[int]] = {}
    for number, line in lines:
        if line.lower() == "@data":
            break
        if keel := _KEEL_ROLES.fullmatch(line):
            roles.setdefault(keel[1].lower(), []).extend(_positions(keel[2], attributes, f"{path}, line {number}"))
        elif not line.lower().startswith(("@relation", "#")):
            attributes.append(_attribute(line, f"{path}, line {number}"))
            limits.check_shape(1, len(attributes), path)
    if not attributes:
        raise InputError(f"{path} declares no @attribute")
    limits.check_shape(text.count("\n") - number, len(attributes), path)
    missing = {*_MISSING, *markers}
    rows = TextRows.of((at, _row(line, attributes, missing, f"{path}, line {at}")) for at, line in lines)
    return DataTable(
        source=str(path),
        names=unique_names(attribute.name for attribute in attributes),
        columns=tuple(rows.columns(len(attributes))),
        lines=rows.lines.tolist(),
        declared=_declared(attributes, roles.get("input"), roles.get("output")),
    )


def _declared(attributes: Sequence[_Attribute], inputs: list[int] | None, outputs: list[int] | None) -> Declarations:
    def of_kind(kind: str) -> frozenset[int]:
        return frozenset(at for at, attribute in enumerate(attributes) if attribute.kind == kind)

    others = sorted(set(range(len(attributes))) - set(inputs)) if inputs else []
    labels = outputs or others
    return Declarations(
        nominal=of_kind("nominal"),
        numeric=of_kind("numeric"),
        dates=of_kind("date"),
        labels=tuple(dict.fromkeys(labels)),
        unused=dict.fromkeys(set(others) - set(labels), "the file's @inputs do not list it"),
        markers={at: tuple(set(_MISSING) - attributes[at].values) for at in of_kind("nominal")},
        label_comes_last=True,
    )


def _content(text: str) -> Iterator[tuple[int, str]]:
    """The lines that hold more than a comment, each with its number."""
    for number, line in enumerate(text.split("\n"), 1):
        if "%" in line and (uncommented := _UNCOMMENTED.match(line)):
            line = uncommented[0]
        if line := line.strip():
            yield number, line


def _attribute(line: str, place: str) -> _Attribute:
    if not (match := _ATTRIBUTE.fullmatch(line)):
        raise InputError(f"{place}: expected @attribute or @data, found {line[:QUOTED_LENGTH]!r}")
    name, kind = _unquoted(match[1]), match[2]
    if kind.startswith("{") and kind.endswith("}"):
        listed = _cells(kind[1:-1])
        # Without a comma, the braces hold either one value or several that spaces set apart.
        values = [*_SPACED_CELL.findall(listed[0]), *listed] if len(listed) == 1 else listed
        return _Attribute(name=name, kind="nominal", values=frozenset(map(_unquoted, values)), default=values[0])
    kind = re.split(r"[\s\[]", kind)[0].lower()  # KEEL adds a range, as in real[0, 1]
    if kind not in (*_NUMERIC, "string", "date"):
        shown = kind[:QUOTED_LENGTH]
        raise InputError(f"{place}: the type {shown!r} is none of numeric, real, integer, string, date and {{a, b}}")
    return _Attribute(name=name, kind="numeric" if kind in _NUMERIC else kind)


def _positions(listed: str, attributes: Sequence[_Attribute], place: str) -> list[int]:
    """The attributes that KEEL's @inputs or @outputs name."""
    known = {attribute.name.casefold(): at for at, attribute in enumerate(attributes)}
    known |= {attribute.name: at for at, attribute in enumerate(attributes)}
    names = [_unquoted(cell) for cell in _SPACED_CELL.findall(listed)]
    if absent := [name for name in names if name not in known and name.casefold() not in known]:
        raise InputError(f"{place}: no @attribute above declares {quoted_list(absent)}")
    return [known[name if name in known else name.casefold()] for name in names]


def _row(line: str, attributes: list[_Attribute], missing: Collection[str], place: str) -> list[str]:
    if line.endswith("}") and _ROW_WEIGHT.search(line[-QUOTED_LENGTH:]):
        raise InputError(f"{place}: the row ends in a weight, and row weights are not supported; remove them")
    if line.startswith("{") and line.endswith("}"):
        cells = _sparse_row(line[1:-1], attributes, place)
    else:
        cells = _dense_row(line, len(attributes), place)
    return [_value(cell, attribute, missing, place) for cell, attribute in zip(cells, attributes, strict=True)]


def _dense_row(line: str, width: int, place: str) -> list[str]:
    """The cells between commas, or else also between tabs, or else also between spaces."""
    counts = []
    for pattern in (_CELL, _TABBED_CELL, _SPACED_CELL):
        cells = [cell.strip() for cell in pattern.findall(line + ",") if not cell.isspace()]
        if len(cells) == width:
            return cells
        counts.append(len(cells))
    count = next((count for count in counts if count > 1), 1)
    raise InputError(f"{place}: {count} cells where {width} attributes are declared")


def _value(cell: str, attribute: _Attribute, missing: Collection[str], place: str) -> str:
    """The cell without its quotes. A bare question mark is always missing, and a quoted one unless it is declared."""
    if cell == "?" and (attribute.kind != "nominal" or "?" in attribute.values):
        return ""
    value = _unquoted(cell)
    if attribute.kind == "nominal" and value not in attribute.values and value not in missing:
        declared = quoted_list(sorted(attribute.values))
        raise InputError(f"{place}, column {attribute.name!r}: {value[:QUOTED_LENGTH]!r} is not one of {declared}")
    return value


def _sparse_row(inside: str, attributes: list[_Attribute], place: str) -> list[str]:
    cells = [attribute.default for attribute in attributes]
    for entry in _cells(inside) if inside.strip() else []:
        match = re.fullmatch(r"([0-9]{1,9})\s+(.+)", entry)
        if not match or int(match[1]) >= len(cells):
            shown = entry[:QUOTED_LENGTH]
            raise InputError(f"{place}: {shown!r} is not an index from 0 to {len(cells) - 1} and a value")
        cells[int(match[1])] = match[2]
    return cells


def _cells(line: str) -> list[str]:
    return [cell.strip() for cell in _CELL.findall(line + ",")]


def _unquoted(cell: str) -> str:
    if len(cell) > 1 and cell[0] == cell[-1] and cell[0] in "'\"":
        return re.sub(r"\\([\\'\"%])", r"\1", cell[1:-1]).strip()
    return cell
