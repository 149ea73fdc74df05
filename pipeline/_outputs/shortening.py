"""Making long text fit: cut in its middle so that names still differ, and broken into lines."""

import textwrap
from collections import Counter, defaultdict
from collections.abc import Iterable

from rich.cells import cell_len

from marginbench._analysis.labels import text

_GAP = "..."
_SEPARATORS = "_/=,|-"


def shortened(words: str, width: int) -> str:
    """At most ``width`` columns, from the start and the end. An error's message often has its cause at the end."""
    if cell_len(words) <= width:
        return words
    room = width - len(_GAP)
    return _start(words, room - room // 2) + _GAP + _end(words, room // 2)


def wrapped(names: Iterable[str], columns: int, most_lines: int) -> dict[str, str]:
    """Each name in lines of ``columns``, after it is cut to what ``most_lines`` full lines would hold.

    A line that ends in a wide character may take one more.
    """
    plain = {name: text(name) for name in names}
    short = abbreviations(plain.values(), columns * most_lines)
    wrapper = textwrap.TextWrapper(columns, expand_tabs=False, replace_whitespace=False, break_on_hyphens=False)
    marked = {name: " ".join(_with_tabs(word, columns) for word in short[plain[name]].split(" ")) for name in plain}
    return {name: wrapper.fill(words).replace("\t", "") for name, words in marked.items()}


def _with_tabs(word: str, columns: int) -> str:
    """A word for textwrap, which counts a tab as one column and may break at it.

    One follows each wide character, and each separator of a word that is too long for a line.
    """
    separators = _SEPARATORS if cell_len(word) > columns else ""
    return "".join(letter + "\t" * (letter in separators or cell_len(letter) > 1) for letter in word)


def abbreviations(names: Iterable[str], width: int) -> dict[str, str]:
    """Each name's short form, of at most ``width`` columns, which must be 16 or more. No two are equal.

    A name that fits stays as it is. A longer one keeps its start and its end. If that would make it equal to another,
    it also keeps the place where they first differ, and as a last resort it gets a number. A Japanese character takes
    two columns.
    """
    short = {name: shortened(name, width) for name in names}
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
        numbered = (f"{shortened(name, width - len(str(n)) - 2)} #{n}" for n in range(1, len(taken) + 2))
        short[name] = next(form for form in numbered if form not in taken)
        taken.add(short[name])
    return short


def _first_difference(name: str, other: str) -> int:
    shared = min(len(name), len(other))
    return next((place for place in range(shared) if name[place] != other[place]), shared)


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
