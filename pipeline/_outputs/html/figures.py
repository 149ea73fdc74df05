"""Figures: a look for each formulation, a grid of panels above a legend, and saving. Lengths are in inches."""

import logging
import math
import warnings
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import cycle, product
from pathlib import Path
from typing import IO, Any

import matplotlib.style
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.lines import Line2D
from matplotlib.text import Text
from matplotlib.ticker import FixedLocator, MaxNLocator, NullLocator
from rich.cells import cell_len

from marginbench._outputs.html.fonts import MAIN_FONT, fallback_fonts, is_truetype
from marginbench._outputs.shortening import wrapped
from marginbench._outputs.text_table import Table, only_first
from marginbench.tasks._common.catalog import catalog
from marginbench.tasks._common.wording import listing

MOST_PANELS = 12
MOST_LINES = 16
_PAGE_WIDTH = 9.6  # of a figure with several columns
_ONE_COLUMN_WIDTH = 6.4
_PHONE_WIDTH = 3.8  # 365 pixels, which a phone's screen shows at full size
_MARGINS = 0.7  # above and below a panel together, without its title
_LEGEND_ENTRY = 0.7  # its sample line and gaps, without the name
_COLUMNS_PER_INCH = 13  # of text, with some room for names in capitals
_LINE_HEIGHT = 0.145
_MOST_TITLE_LINES, _MOST_LEGEND_LINES = 4, 3
# Petroff's ten colours, chosen to stay distinct under the common kinds of colour blindness.
COLOURS = (
    "#3f90da",
    "#bd1f01",
    "#717581",
    "#ffa90e",
    "#832db6",
    "#a96b59",
    "#92dadd",
    "#e76300",
    "#b9ac70",
    "#94a4a2",
)
_MARKERS = ("o", "s", "D", "^", "v", "P", "X", "<", ">", "p", "h", "*", "d")
_DASHES = ("-", (0, (4, 2)), (0, (1, 1.5)), (0, (5, 1.5, 1, 1.5)), (0, (8, 3)), (0, (4, 1.5, 1, 1.5, 1, 1.5)))
TITLE_POINTS, LABEL_POINTS = 9, 8  # the sizes of titles, and of names in a legend or on an axis
_SETTINGS = {
    "font.size": TITLE_POINTS,
    "axes.titlesize": TITLE_POINTS,
    "axes.titley": 1.0,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.formatter.useoffset": False,
    "grid.color": "#e8e8e8",
    "xtick.labelsize": LABEL_POINTS,
    "ytick.labelsize": LABEL_POINTS,
    "legend.fontsize": LABEL_POINTS,
    "legend.frameon": False,
    "legend.handlelength": 3.2,
    "lines.linewidth": 1.4,
    "lines.markersize": 4.5,
    "text.parse_math": False,  # a dollar in a user's name is a dollar
    "svg.fonttype": "none",
    "svg.hashsalt": "marginbench",
}

Looks = Mapping[str, Mapping[str, Any]]  # by name, keyword arguments for `Axes.plot`


class Palette:
    """A colour and a marker for each formulation. A shipped formulation has the same ones in every sweep."""

    def __init__(self, formulations: Iterable[str] = ()) -> None:
        entries = catalog("formulations")
        shipped = sorted(entries, key=lambda name: entries[name].get("colour", math.inf))
        self._looks = dict(zip(shipped, zip(cycle(COLOURS), cycle(_MARKERS)), strict=False))
        present = list(dict.fromkeys(formulations))
        for name in sorted(set(present) - set(shipped)):
            taken = [self._looks[other] for other in present if other in self._looks]
            colours, markers = Counter(look[0] for look in taken), Counter(look[1] for look in taken)
            colour = min(COLOURS, key=colours.__getitem__)
            free = [marker for marker in _MARKERS if (colour, marker) not in taken]
            self._looks[name] = colour, min(free or _MARKERS, key=markers.__getitem__)

    def look(self, formulation: str) -> dict[str, Any]:
        """Keyword arguments for ``Axes.plot``."""
        colour, marker = self._looks[formulation]
        return {"color": colour, "marker": marker}

    def first_lines(self, rows: pd.DataFrame) -> dict[str, dict[str, Any]]:
        """The looks of as many values of the column ``line`` as a figure shows."""
        first = rows.drop_duplicates("line").head(MOST_LINES)
        return self.lines(dict(zip(first["line"], first["formulation"], strict=True)))

    def lines(self, formulations: Mapping[str, str]) -> dict[str, dict[str, Any]]:
        """The look of each named line, given its formulation. Lines of one formulation differ by their dashes."""
        variants = {
            formulation: cycle(product(("full", "left", "top"), _DASHES)) for formulation in formulations.values()
        }
        return {
            name: self.look(formulation)
            | dict(zip(("fillstyle", "linestyle"), next(variants[formulation]), strict=True))
            for name, formulation in formulations.items()
        }


class PanelFigure(Figure):
    """A grid of titled panels above a legend, arranged for a page or for a phone.

    Each panel is ``height`` high, and ``legend`` gives the look of each name.
    """

    def __init__(self, titles: Sequence[str], legend: Looks, *, columns: int = 3, height: float = 1.75) -> None:
        super().__init__()
        self._columns = min(columns, len(titles))
        cell = min(_PAGE_WIDTH / self._columns, _PHONE_WIDTH)
        headings = wrapped(titles, int((cell - _MARGINS) * _COLUMNS_PER_INCH), _MOST_TITLE_LINES)
        self._row_height = height + label_height(headings.values()) + _MARGINS
        self._names = wrapped(legend, int((_PHONE_WIDTH - _LEGEND_ENTRY) * _COLUMNS_PER_INCH), _MOST_LEGEND_LINES)
        self._handles = [Line2D([], [], **look) for look in legend.values()]
        for title in titles:
            self.add_subplot(title=headings[title]).locator_params(nbins=4)
        self.arrange()

    def arrange(self, *, for_phone: bool = False) -> None:
        """Give the panels their cells and the figure its size. On a phone the panels form one narrow column."""
        columns = 1 if for_phone else self._columns
        width = _PHONE_WIDTH if for_phone else _PAGE_WIDTH if columns > 1 else _ONE_COLUMN_WIDTH
        grid = self.add_gridspec(math.ceil(len(self.axes) / columns), columns)
        for place, panel in enumerate(self.axes):
            panel.set_subplotspec(grid[place])
        height = grid.nrows * self._row_height
        self.legends.clear()
        if names := list(self._names.values()):
            longest = max(cell_len(line) for name in names for line in name.split("\n"))
            across = max(1, int(width / (_LEGEND_ENTRY + longest / _COLUMNS_PER_INCH)))
            legend = self.legend(self._handles, names, loc="outside lower center", ncols=across)
            height += legend.get_window_extent().height / self.dpi
        self.set_size_inches(width, height)
        self._is_laid_out = False

    def lay_out(self) -> None:
        """Make room for the labels, once for each arrangement. A figure's own engine would do it at every save."""
        if not self._is_laid_out:
            ConstrainedLayoutEngine(h_pad=0.08, w_pad=0.08).execute(self)
            self._is_laid_out = True


@dataclass(kw_only=True)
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


def only_first_lines(panels: int, rows: pd.DataFrame) -> str:
    """``only_first`` for a figure of this many panels, with a line for each value of the column ``line``."""
    return only_first(MOST_PANELS, panels, "panels") + only_first(MOST_LINES, rows["line"].nunique(), "lines")


def label_height(labels: Iterable[str]) -> float:
    """The height of the label with most lines."""
    return max((label.count("\n") + 1 for label in labels), default=1) * _LINE_HEIGHT


def name_rows(panel: Axes, names: Sequence[str]) -> None:
    """Put a name beside each height from 0. They leave the panel narrow, so its title extends over them."""
    panel.set_yticks(range(len(names)), names)
    panel.title.set(x=1, horizontalalignment="right")


@contextmanager
def plotting() -> Iterator[None]:
    """Draw and save figures inside this. It ignores the user's matplotlibrc, and restores it."""
    logging.getLogger("fontTools").setLevel(logging.WARNING)  # it logs every step of embedding a font
    with matplotlib.style.context(["default", _SETTINGS]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")  # `save` reports them all at once
        warnings.filterwarnings("ignore", "Matplotlib currently does not support")
        yield


def log_axis(panel: Axes, which: str, ticks: Iterable[float] | None = None) -> None:
    """Make the x or y axis logarithmic, labelled at ``ticks`` or else at round numbers. Plot the data first."""
    panel.set(**{f"{which}scale": "log"})
    axis: Axis = getattr(panel, f"{which}axis")
    chosen = _round_numbers(*axis.get_view_interval()) if ticks is None else sorted(set(ticks))
    axis.set_major_locator(FixedLocator(chosen, nbins=6))
    axis.set_minor_locator(NullLocator())
    axis.set_major_formatter("{x:g}")


def _round_numbers(low: float, high: float) -> list[float]:
    decades = 10.0 ** np.arange(math.floor(math.log10(low)), math.ceil(math.log10(high)) + 1)
    for steps in ((1,), (1, 3), (1, 2, 5), (1, 1.5, 2, 3, 5, 7)):
        inside = [value for value in np.outer(decades, steps).ravel() if low <= value <= high]
        if len(inside) >= 3:
            return inside
    return [value for value in MaxNLocator(nbins=4).tick_values(low, high) if low <= value <= high]


def save(figure: PanelFigure, target: Path | IO[bytes], kind: str) -> str:
    """Save as ``pdf``, ``svg`` or ``png``, without the dates that would make equal figures differ.

    Returns a sentence for the caption if no font has some characters. A browser draws an SVG's text itself.
    """
    texts = [words for words in figure.findobj(Text) if not words.get_text().isascii() and kind != "svg"]
    fonts, missing = fallback_fonts(frozenset(letter for words in texts for letter in words.get_text()) - {"\n"})
    for words in texts:
        words.set_fontfamily([MAIN_FONT, *(font.family_name for font in fonts), "sans-serif"])
    figure.lay_out()
    metadata = {"pdf": {"CreationDate": None}, "svg": dict.fromkeys(("Date", "Creator", "Format", "Type")), "png": {}}
    # Publishers refuse Type 3 fonts, but matplotlib cannot embed any font but TrueType validly as Type 42.
    with matplotlib.rc_context({"pdf.fonttype": 42 if all(map(is_truetype, fonts)) else 3}):
        figure.savefig(target, format=kind, dpi=150, metadata=metadata[kind])
    lacking = f" The figure's file shows boxes for {listing(sorted(missing), 12, '')}, which no installed font has."
    return f"{lacking} Install one, such as Noto, and run `marginbench report` on the folder." if missing else ""
