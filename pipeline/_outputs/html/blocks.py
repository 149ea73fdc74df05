"""The parts of a report: sections of findings, tables and figures."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import pairwise

import pandas as pd
from tabulate import tabulate

from marginbench._analysis.labels import text
from marginbench._outputs.caveats import timing_caveats
from marginbench._outputs.html.figures import MOST_LINES, MOST_PANELS, PanelFigure
from marginbench._store.row_table import Rows

MOST_ROWS = 1000
_MOST_ACROSS = 8  # methods side by side, which is as many as the report has room for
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

    ``footer`` holds rows that sum up the others.
    """

    name: str
    caption: str
    rows: Sequence[dict[str, str]]
    words: Sequence[str]
    footer: Sequence[dict[str, str]] = ()

    @property
    def header(self) -> list[str]:
        """The columns to show: those that are not empty in every row."""
        return [name for name in self.rows[0] if any(row[name] for row in self.rows)]

    @property
    def parts(self) -> list[list[str]]:
        """The columns of each part, where a page shows the table as several, one below another."""
        return [self.header]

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


@dataclass(frozen=True, kw_only=True)
class PaperTable(Table):
    """A table as papers print it: the first column names the data, and each other one is a method."""

    title: str

    @property
    def parts(self) -> list[list[str]]:
        return self.split(math.ceil((len(self.header) - 1) / _MOST_ACROSS))

    def split(self, count: int) -> list[list[str]]:
        """The columns of ``count`` parts with nearly equal numbers of methods. Each starts with the first column."""
        first, *methods = self.header
        ends = [math.ceil(len(methods) * part / count) for part in range(count + 1)]
        return [[first, *methods[start:end]] for start, end in pairwise(ends)]


@dataclass(frozen=True, kw_only=True)
class Plot:
    """A figure. ``points`` is what it draws, if no other file of the sweep holds that."""

    name: str
    caption: str
    figure: PanelFigure
    points: pd.DataFrame | None = None


@dataclass(frozen=True, kw_only=True)
class Section:
    """A titled part of a report or a study page. ``findings`` are its conclusions, a sentence or two each."""

    title: str
    findings: list[str] = field(default_factory=list)
    blocks: list[Table | Plot] = field(default_factory=list)


def timing_caption(rows: Rows) -> str:
    """The sentences that a caption needs when it shows times of these rows that do not compare."""
    return "".join(f" {caveat.text}" for caveat in timing_caveats(rows))


def only_first(shown: int, total: int, what: str) -> str:
    """The sentence that a caption needs when there was too much to show."""
    return f" Only the first {shown:,} of {total:,} {what} are shown." if total > shown else ""


def only_first_lines(panels: int, rows: pd.DataFrame) -> str:
    """``only_first`` for a figure of this many panels, with a line for each value of the column ``line``."""
    return only_first(MOST_PANELS, panels, "panels") + only_first(MOST_LINES, rows["line"].nunique(), "lines")
