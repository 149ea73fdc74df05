"""Breaking long names into lines, for figures and LaTeX, which do not wrap text themselves."""

import re
from collections.abc import Callable, Iterable

from marginbench._analysis.abbreviation import abbreviations
from marginbench._analysis.labels import text

# Where a line may break, best first: after a space, after punctuation inside a name, and after any character.
_PIECES = (re.compile(r"[^ ]+ *| +"), re.compile(r"[^_/=,.|-]+[_/=,.|-]*|[_/=,.|-]+"), re.compile(r"."))
# The lengths that names are cut to, in turn, until they fit.
_LENGTHS = (400, 300, 220, 160, 120, 100, 84, 70, 58, 48, 40, 32, 26, 20, 16)


def fitted_lines(
    names: Iterable[str], limit: float, width: Callable[[str], float], most_lines: int
) -> dict[str, list[str]]:
    """Each name as lines whose ``width`` is within ``limit``. Names that need more lines are cut, and still differ."""
    plain = {name: text(name) for name in names}
    for length in _LENGTHS:
        short = abbreviations(plain.values(), length)
        lines = {name: wrapped(short[words], limit, width) for name, words in plain.items()}
        if all(len(own) <= most_lines for own in lines.values()):
            break
    return lines


def wrapped(words: str, limit: float, width: Callable[[str], float]) -> list[str]:
    """The text as lines whose ``width`` is within ``limit``. A word is broken only if it has no line to fit on."""
    lines = [""]

    def place(part: str, level: int) -> None:
        for piece in _PIECES[level].findall(part):
            if width((lines[-1] + piece).rstrip()) <= limit:
                lines[-1] += piece
            elif width(piece.rstrip()) <= limit or level == len(_PIECES) - 1:
                lines.append(piece)
            else:
                place(piece, level + 1)

    place(words, 0)
    return [line.rstrip() for line in lines if line.strip()] or [""]
