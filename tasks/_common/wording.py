"""The pieces of text that messages, tables and the report share. Sizes in bytes are ``rich.filesize.decimal``'s."""

from collections.abc import Iterable
from datetime import timedelta

# Each control character but the tab and the line break, as Unicode's picture of it. The upper ones have none.
_PICTURES = {code: 0x2400 + code for code in range(32) if chr(code) not in "\t\n"}
_PICTURES |= dict.fromkeys(range(127, 160), ord("\N{REPLACEMENT CHARACTER}"))
COMPILING = "Compiling marginbench's solvers for this machine. It takes some seconds, and later runs reuse it."


def printable(words: str) -> str:
    """Text that a terminal shows and does not obey."""
    return words.translate(_PICTURES)


def listing(values: Iterable[object], most: int = 6, separator: str = ", ") -> str:
    """``a, b, c and 4 more``: the first ``most`` values, and a count of the rest."""
    items = list(values)
    rest = f" and {len(items) - most:,} more" if len(items) > most else ""
    return separator.join(map(str, items[:most])) + rest


def counted(count: int, noun: str) -> str:
    """``1 fold`` or ``1,200 folds``."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def duration(seconds: float) -> str:
    """``0.57 s`` below a minute, and ``1:02:03`` from there."""
    return f"{seconds:.2g} s" if seconds < 60 else str(timedelta(seconds=round(seconds)))
