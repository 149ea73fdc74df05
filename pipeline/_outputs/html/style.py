"""The look of every figure: a colour and marker for each formulation, logarithmic axes, and saving."""

import logging
import math
import warnings
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from itertools import cycle, product
from pathlib import Path
from typing import IO, Any

import matplotlib.style
import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.ticker import FixedLocator, FuncFormatter, MaxNLocator, NullLocator

from marginbench._outputs.html.fonts import FontChoice, choose_fonts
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
        warnings.filterwarnings("ignore", "Glyph .* missing from")  # `save` returns them, for one warning
        warnings.filterwarnings("ignore", "Matplotlib currently does not support")
        yield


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


def save(figure: Figure, target: Path | IO[bytes], kind: str) -> set[str]:
    """Save as ``pdf``, ``svg`` or ``png``, without the dates that would make equal figures differ.

    Returns the characters that the file shows as boxes, for want of a font. A browser draws an SVG's text itself.
    """
    fonts = FontChoice(missing=set(), all_truetype=True) if kind == "svg" else choose_fonts(figure)
    metadata = {"pdf": {"CreationDate": None}, "svg": dict.fromkeys(("Date", "Creator", "Format", "Type")), "png": {}}
    # Publishers refuse Type 3 fonts, but matplotlib cannot embed any font but TrueType validly as Type 42.
    with matplotlib.rc_context({"pdf.fonttype": 42 if fonts.all_truetype else 3}):
        figure.savefig(target, format=kind, dpi=150, metadata=metadata[kind])
    return fonts.missing
