"""Short forms of long names that still tell the names apart."""

from collections import Counter, defaultdict
from collections.abc import Iterable

from rich.cells import cell_len

_GAP = "..."


def abbreviations(names: Iterable[str], width: int) -> dict[str, str]:
    """Each name's short form, of at most ``width`` columns, which must be 16 or more. No two are equal.

    A name that fits stays as it is. A longer one keeps its start and its end. If that would make it equal to another,
    it also keeps the place where they first differ, and as a last resort it gets a number. A Japanese character takes
    two columns.
    """
    short = {name: _ends(name, width) for name in names}
    alike = defaultdict(list)
    for name, form in short.items():
        alike[form].append(name)
    for group in (sorted(group) for group in alike.values() if len(group) > 1):
        for place, name in enumerate(group):
            if cell_len(name) > width:
                neighbours = [other for other in group[max(place - 1, 0) : place + 2] if other != name]
                short[name] = _around(name, max(_first_difference(name, other) for other in neighbours), width)
    counts = Counter(short.values())
    taken = set(counts)
    for name in sorted(name for name, form in short.items() if counts[form] > 1 and form != name):
        numbered = (f"{_ends(name, width - len(str(n)) - 2)} #{n}" for n in range(1, len(taken) + 2))
        short[name] = next(form for form in numbered if form not in taken)
        taken.add(short[name])
    return short


def _first_difference(name: str, other: str) -> int:
    shared = min(len(name), len(other))
    return next((place for place in range(shared) if name[place] != other[place]), shared)


def _ends(name: str, width: int) -> str:
    if cell_len(name) <= width:
        return name
    room = width - len(_GAP)
    return _start(name, room - room // 2) + _GAP + _end(name, room // 2)


def _around(name: str, position: int, width: int) -> str:
    """The name's start, the characters around ``position``, and its end."""
    room = width - 2 * len(_GAP)
    side = room // 4
    before = _end(name[:position], (room - 2 * side) // 3)
    middle = before + _start(name[position:], room - 2 * side - cell_len(before))
    return _GAP.join((_start(name, side), middle, _end(name, side)))


def _start(name: str, width: int) -> str:
    part = name[:width]
    while cell_len(part) > width:
        part = part[:-1]
    return part


def _end(name: str, width: int) -> str:
    return _start(name[::-1], width)[::-1]


def wrapped(names: Iterable[str], columns: int, most_lines: int) -> dict[str, str]:
    from marginbench._outputs.html.wrapping import fitted_lines

    return {name: "\n".join(lines) for name, lines in fitted_lines(names, columns, cell_len, most_lines).items()}
