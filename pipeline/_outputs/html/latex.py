"""A table as LaTeX, for the booktabs package. It compiles whatever its names hold."""

import re
from collections.abc import Iterator, Mapping

from rich.cells import cell_len

from marginbench._analysis.labels import text
from marginbench._outputs.shortening import wrapped
from marginbench._outputs.text_table import Bold, Table

_ESCAPES = str.maketrans(
    {
        **{character: f"\\{character}" for character in "&%$#_{}"},
        **{character: f"{{{character}}}" for character in "[]*"},  # after a row's \\ they would be its arguments
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        '"': r"\symbol{34}",  # some languages of babel make it a command
        "±": r"$\pm$",
        "†": r"$^\dagger$",
    }
)
# Pairs that TeX would join into another character, as it makes a dash of two hyphens.
_LIGATURES = re.compile(r"([-`',])(?=\1)|[!?](?=`)")
_SPREAD = re.compile(r" \$\\pm\$ ([\d.]+)")
_METHOD_CHARACTERS, _DATA_CHARACTERS = 15, 24  # the characters in a line of a method's name, and of a dataset's
_MOST_LINES = 8
# Widths in points, for estimating whether columns fit. A line of a one-column paper is 345 to 470 wide.
_LINE_POINTS, _CHARACTER_POINTS, _GAP_POINTS = 390, 4.4, 6

# pdfLaTeX stops at a character that no package has set up, which it looks for under the name u8:CHARACTER, and at one
# that the document's font encoding lacks. These stand-ins let it go on. XeLaTeX and LuaLaTeX do not use them.
_STAND_INS = r"""% Where pdfLaTeX lacks one of these characters, it warns and prints "?". To print them,
% load your language's package, or use XeLaTeX or LuaLaTeX with a font that has them.
\begingroup
\def\TextSymbolUnavailable#1{?\PackageWarningNoLine{marginbench}{The font lacks \detokenize{#1}}}%
\def\standin#1{\expandafter\providecommand\csname u8:\detokenize{#1}\endcsname{\TextSymbolUnavailable{#1}}}%"""
_SHRINK = r"""% A part that is wider than the line is shrunk to fit, if the graphicx package is loaded.
\providecommand{\marginbenchfit}[1]{\ifdefined\resizebox
  \resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{#1}\else#1\fi}%"""


def as_latex(table: Table) -> str:
    """The table, for ``\\input``. The caption goes in a comment, since a paper will have its own."""
    if table.title:
        comment, body = f"{table.title}. {table.caption}", list(_for_a_paper(table))
    else:
        comment, body = table.caption, list(_tabular(table, table.header, {}, {}))
    if unusual := sorted({character for line in body for character in line if not character.isascii()}):
        stand_ins = "".join(rf"\standin{{{character}}}" for character in unusual)
        body = [_STAND_INS, f"{stand_ins}%", *body, r"\endgroup"]
    return "\n".join([f"% {text(comment)}", *body]) + "\n"


def _for_a_paper(table: Table) -> Iterator[str]:
    first, *methods = table.header
    data = wrapped([row[first] for row in table.rows], _DATA_CHARACTERS, _MOST_LINES)
    headings = wrapped(methods, _METHOD_CHARACTERS, _MOST_LINES)
    texts = {name: [headings[name], *(row[name].replace(" ", "") for row in table.rows)] for name in methods}
    texts[first] = [first, *(row[first] for row in table.footer), *data.values()]
    longest = {name: max(map(cell_len, "\n".join(column).split("\n"))) for name, column in texts.items()}

    def fits(columns: list[str]) -> bool:
        return sum(_GAP_POINTS + _CHARACTER_POINTS * longest[name] for name in columns) <= _LINE_POINTS

    yield _SHRINK
    for number, columns in enumerate(table.parts(fits)):
        if number:
            yield r"\par\medskip\noindent"
        yield r"\marginbenchfit{\footnotesize\setlength{\tabcolsep}{3pt}%"
        *lines, end = _tabular(table, columns, data, headings)
        yield from (*lines, end + "}")


def _tabular(table: Table, columns: list[str], data: dict[str, str], headings: dict[str, str]) -> Iterator[str]:
    """The lines of a ``tabular``. ``data`` and ``headings`` give the wrapped forms of names."""

    def line(row: Mapping[str, str]) -> str:
        first, *others = (row[name] for name in columns)
        name = _stacked(data[first], "t", "l") if first in data else _escaped(first)
        cells = (_SPREAD.sub(r"{\\scriptsize\\,$\\pm$\\,\1}", _escaped(cell)) for cell in others)
        return " & ".join([name, *cells]) + r" \\"

    align = "c" if table.title else "r"
    yield r"\begin{tabular}{" + "".join("l" if name in table.words else align for name in columns) + "}"
    yield r"\toprule"
    yield " & ".join(_stacked(headings.get(name, text(name)), "b", "c") for name in columns) + r" \\"
    for rows in filter(None, (table.rows, table.footer)):
        yield r"\midrule"
        yield from map(line, rows)
    yield r"\bottomrule"
    yield r"\end{tabular}"


def _stacked(words: str, baseline: str, align: str) -> str:
    if len(lines := words.split("\n")) == 1:
        return _escaped(words)
    return rf"\begin{{tabular}}[{baseline}]{{@{{}}{align}@{{}}}}" + r"\\".join(map(_escaped, lines)) + r"\end{tabular}"


def _escaped(words: str) -> str:
    escaped = _LIGATURES.sub(r"\g<0>{}", text(words).translate(_ESCAPES))
    return rf"\textbf{{{escaped}}}" if isinstance(words, Bold) else escaped
