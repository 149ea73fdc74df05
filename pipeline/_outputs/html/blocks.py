"""The parts of a report, and its tables as LaTeX and Markdown."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

import pandas as pd
from matplotlib.figure import Figure
from tabulate import tabulate

from marginbench._analysis.labels import text
from marginbench._analysis.setups import timing_warnings
from marginbench._store.row_table import Rows

MOST_ROWS = 1000
_LATEX = str.maketrans(
    {
        **{character: f"\\{character}" for character in "&%$#_{}"},
        **{character: f"{{{character}}}" for character in "[]*"},  # after a row's \\ they would be its arguments
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
    }
)
# An underscore inside a word is not emphasis, and is left alone so that names can be read in the source.
_MARKDOWN = re.compile(r"[\\`*\[\]<>|&~$]|(?<![^\W_])_|_(?![^\W_])")


def as_markdown(words: str) -> str:
    return _MARKDOWN.sub(r"\\\g<0>", text(words))


@dataclass(frozen=True, kw_only=True)
class Table:
    """A table of text. Each row maps column names to cells, and ``words`` names the columns to align left."""

    name: str
    caption: str
    rows: Sequence[dict[str, str]]
    words: Sequence[str]

    @property
    def header(self) -> list[str]:
        """The columns to show: those that are not empty in every row."""
        return [name for name in self.rows[0] if any(row[name] for row in self.rows)]

    def markdown(self) -> str:
        header = self.header
        table = tabulate(
            [[as_markdown(row[name]) for name in header] for row in self.rows],
            headers=[as_markdown(name) for name in header],
            tablefmt="pipe",
            colalign=["left" if name in self.words else "right" for name in header],
            disable_numparse=True,
        )
        return f"{table}\n\n{as_markdown(self.caption)}\n"

    def latex(self) -> str:
        """A ``tabular`` for booktabs. The caption goes in a comment, since a paper will have its own."""
        header = self.header
        head, *body = (
            " & ".join(text(cell).translate(_LATEX) for cell in cells) + r" \\"
            for cells in (header, *([row[name] for name in header] for row in self.rows))
        )
        begin = r"\begin{tabular}{" + "".join("l" if name in self.words else "r" for name in header) + "}"
        lines = [
            f"% {text(self.caption)}",
            begin,
            r"\toprule",
            head,
            r"\midrule",
            *body,
            r"\bottomrule",
            r"\end{tabular}",
        ]
        return "\n".join(lines) + "\n"


@dataclass(frozen=True, kw_only=True)
class Plot:
    """A figure. ``points`` is what it draws, if no other file of the sweep holds that."""

    name: str
    caption: str
    figure: Figure
    points: pd.DataFrame | None = None


@dataclass(frozen=True, kw_only=True)
class Section:
    """A titled part of a report or a study page. ``findings`` are its conclusions, a sentence or two each."""

    title: str
    findings: list[str] = field(default_factory=list)
    blocks: list[Table | Plot] = field(default_factory=list)


def timing_caption(rows: Rows) -> str:
    """The sentences that a caption needs when it shows times of these rows that do not compare."""
    return "".join(f" {sentence}" for sentence in timing_warnings(rows))


def only_first(shown: int, total: int, what: str) -> str:
    """The sentence that a caption needs when there was too much to show."""
    return f" Only the first {shown:,} of {total:,} {what} are shown." if total > shown else ""
