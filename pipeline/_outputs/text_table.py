"""A table of text, which the terminal, the report, LaTeX and Markdown each lay out in their own way."""

import math
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import pandas as pd
from tabulate import tabulate

from marginbench._analysis.labels import groups, text

Row = Mapping[Any, Any]  # of a DataFrame, such as the summary

MOST_ROWS = 1000
# An underscore inside a word is not emphasis, and is left alone so that names can be read in the source.
_MARKDOWN = re.compile(r"[\\`*\[\]<>|&~$]|(?<![^\W_])_|_(?![^\W_])")


class Bold(str):
    """The text of a cell that is shown in bold."""


def as_markdown(words: str) -> str:
    escaped = _MARKDOWN.sub(r"\\\g<0>", text(words))
    return f"**{escaped}**" if isinstance(words, Bold) else escaped


@dataclass(frozen=True, kw_only=True)
class Table:
    """A table of text. Each row maps column names to cells, and ``words`` names the columns to align left.

    ``footer`` holds rows that sum up the others. Only a table for a paper has a ``title``; its first column names the
    data, and each other one is a method.
    """

    name: str
    caption: str
    rows: Sequence[dict[str, str]]
    words: Sequence[str]
    footer: Sequence[dict[str, str]] = ()
    title: str = ""

    @property
    def header(self) -> list[str]:
        """The columns to show: those that are not empty in every row."""
        return [name for name in self.rows[0] if any(row[name] for row in self.rows)]

    def parts(self, fits: Callable[[list[str]], bool]) -> list[list[str]]:
        """The columns of the fewest parts that each fit, of nearly equal sizes. Each starts with the first column."""
        first, *others = self.header
        for count in range(1, len(others) + 1):
            ends = [math.ceil(len(others) * part / count) for part in range(count + 1)]
            parts = [[first, *others[start:end]] for start, end in pairwise(ends)]
            if all(map(fits, parts)):
                break
        return parts

    def markdown(self) -> str:
        header = self.header
        table = tabulate(
            [[as_markdown(row[name]) for name in header] for row in (*self.rows, *self.footer)],
            headers=[as_markdown(name) for name in header],
            tablefmt="pipe",
            colalign=["left" if name in self.words else "right" for name in header],
            disable_numparse=True,
        )
        return f"{table}\n\n{as_markdown(self.caption)}\n"


def side_by_side(
    frame: pd.DataFrame, cell: Callable[[Row], str], before: list[str], after: Sequence[str] = (), by: str = "method"
) -> list[dict[str, str]]:
    """A row for each value of the columns ``before``, with a ``cell`` for each value of ``by``, then ``after``."""
    table, blank = [], dict.fromkeys(frame[by], "")
    for alike in groups(frame, before):
        rows = alike.to_dict("records")
        left, right = ({name: text(rows[0][name]) for name in names} for names in (before, after))
        table.append(left | blank | {row[by]: cell(row) for row in rows} | right)
    return table


def only_first(shown: int, total: int, what: str) -> str:
    """The sentence that a caption needs when there was too much to show."""
    return f" Only the first {shown:,} of {total:,} {what} are shown." if total > shown else ""
