"""Making long text fit: cut in its middle, and broken into lines."""

import textwrap
from collections import Counter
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
    return _start(words, room - room // 2) + _GAP + _start(words[::-1], room // 2)[::-1]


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
    """Each name, ``shortened`` to ``width`` columns. Names that would then be equal stay whole."""
    short = {name: shortened(name, width) for name in names}
    counts = Counter(short.values())
    return {name: form if counts[form] == 1 else name for name, form in short.items()}


def _start(name: str, width: int) -> str:
    part = name[:width]
    while cell_len(part) > width:
        part = part[:-1]
    return part
