"""The look of every figure: a colour and marker for each formulation, a grid of panels, and saving."""

import logging
import math
import warnings
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import cycle, product
from pathlib import Path
from typing import IO, Any

import matplotlib.style
import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import FixedLocator, FuncFormatter, MaxNLocator, NullLocator

from marginbench._analysis.labels import text
from marginbench._store.garbage import collecting_seldom
from marginbench.tasks._common.catalog import catalog

# Petroff's ten colours, chosen to stay distinct under the common kinds of colour blindness.
_COLOURS = (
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
_SETTINGS = {
    "font.size": 9,
    "axes.titlesize": 9,
    "axes.titley": 1.0,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.formatter.useoffset": False,
    "grid.color": "#e8e8e8",
    "xtick.labelsize": 8,
    "ytick.labelsize": 8,
    "legend.fontsize": 8,
    "legend.frameon": False,
    "legend.handlelength": 3.2,
    "lines.linewidth": 1.4,
    "lines.markersize": 4.5,
    "text.parse_math": False,  # a dollar in a user's name is a dollar
    "svg.fonttype": "none",
    "svg.hashsalt": "marginbench",
    "pdf.fonttype": 42,  # publishers refuse Type 3 fonts
}
_FIGURE_INCHES = 9.6  # the width of a figure with several columns
_ONE_COLUMN_INCHES = 6.4
_CHARACTER_INCHES = 0.068  # roughly the mean width of a character, for fitting titles and legends
MOST_PANELS = 12
MOST_LINES = 16


class Palette:
    """A colour and a marker for each formulation. A shipped formulation has the same ones in every sweep."""

    def __init__(self, formulations: Iterable[str] = ()) -> None:
        entries = catalog("formulations")
        shipped = sorted(entries, key=lambda name: entries[name].get("colour", math.inf))
        self._looks = dict(zip(shipped, zip(cycle(_COLOURS), cycle(_MARKERS)), strict=False))
        present = list(dict.fromkeys(formulations))
        for name in sorted(set(present) - set(shipped)):
            taken = [self._looks[other] for other in present if other in self._looks]
            colours, markers = Counter(look[0] for look in taken), Counter(look[1] for look in taken)
            free = [marker for marker in _MARKERS if (min(_COLOURS, key=colours.__getitem__), marker) not in taken]
            self._looks[name] = min(_COLOURS, key=colours.__getitem__), min(free or _MARKERS, key=markers.__getitem__)

    def look(self, formulation: str) -> dict[str, Any]:
        """Keyword arguments for ``Axes.plot``."""
        colour, marker = self._looks[formulation]
        return {"color": colour, "marker": marker}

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


@contextmanager
def plotting() -> Iterator[None]:
    """Draw and save figures inside this. It ignores the user's matplotlibrc, and restores it."""
    logging.getLogger("fontTools").setLevel(logging.WARNING)  # it logs every step of embedding a font
    with matplotlib.style.context(["default", _SETTINGS]), warnings.catch_warnings(), collecting_seldom():
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        warnings.filterwarnings("ignore", "Matplotlib currently does not support")
        yield


def panels(
    titles: Sequence[str],
    legend: Mapping[str, Mapping[str, Any]],
    *,
    columns: int = 3,
    height: float = 1.75,
    left: float = 0.7,
) -> tuple[Figure, list[Axes]]:
    """A figure with a panel for each title, above a legend of names and their looks. Lengths are in inches.

    The margins are fixed because matplotlib's layout engines take longer than the drawing.
    """
    columns = min(columns, len(titles))
    rows, above, below, right = math.ceil(len(titles) / columns), 0.35, 0.55, 0.2
    width = _FIGURE_INCHES if columns > 1 else _ONE_COLUMN_INCHES
    names = [shorten(name, 70) for name in legend]
    across = max(1, int(width / (0.7 + _CHARACTER_INCHES * max(map(len, names), default=0))))
    total = rows * (above + height + below) + (0.1 + 0.18 * math.ceil(len(names) / across) if names else 0)
    figure, axes, cell = Figure(figsize=(width, total)), [], width / columns
    for position, title in enumerate(titles):
        row, column = divmod(position, columns)
        bottom = total - row * (above + height + below) - above - height
        panel = figure.add_axes(
            ((column * cell + left) / width, bottom / total, (cell - left - right) / width, height / total)
        )
        panel.set_title(shorten(title, int((cell - 0.4) / _CHARACTER_INCHES)), loc="right" if left > 1 else "center")
        panel.locator_params(nbins=4)
        # Placing a label automatically lays out every tick a second time.
        panel.xaxis.set_label_coords(0.5, -0.28 / height)
        panel.yaxis.set_label_coords(-(left - 0.17) / (cell - left - right), 0.5)
        axes.append(panel)
    if names:
        figure.legend([Line2D([], [], **look) for look in legend.values()], names, loc="lower center", ncols=across)
    return figure, axes


def log_axis(panel: Axes, which: str, ticks: Iterable[float] | None = None) -> None:
    """Make the x or y axis logarithmic, labelled at ``ticks`` or else at round numbers. Plot the data first."""
    panel.set(**{f"{which}scale": "log"})
    axis: Axis = getattr(panel, f"{which}axis")
    chosen = _round_numbers(*axis.get_view_interval()) if ticks is None else sorted(set(ticks))
    axis.set_major_locator(FixedLocator(chosen, nbins=6))
    axis.set_minor_locator(NullLocator())
    axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))


def _round_numbers(low: float, high: float) -> list[float]:
    decades = 10.0 ** np.arange(math.floor(math.log10(low)), math.ceil(math.log10(high)) + 1)
    for steps in ((1,), (1, 3), (1, 2, 5), (1, 1.5, 2, 3, 5, 7)):
        inside = [value for value in np.outer(decades, steps).ravel() if low <= value <= high]
        if len(inside) >= 3:
            return inside
    return [value for value in MaxNLocator(nbins=4).tick_values(low, high) if low <= value <= high]


def shorten(name: str, most: int) -> str:
    """Cut from the middle: names of settings tend to differ at their ends."""
    name = text(name)
    return name if len(name) <= most else f"{name[: most // 2 - 1]}...{name[-(most // 2 - 2) :]}"


def save(figure: Figure, target: Path | IO[bytes], kind: str) -> None:
    """Save as ``pdf``, ``svg`` or ``png``, without the dates that would make equal figures differ."""
    metadata = {"pdf": {"CreationDate": None}, "svg": dict.fromkeys(("Date", "Creator", "Format", "Type")), "png": {}}
    figure.savefig(target, format=kind, dpi=150, metadata=metadata[kind])
