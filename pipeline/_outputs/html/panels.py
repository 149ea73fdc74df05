"""A figure as a grid of titled panels above a legend, laid out for a page or for a phone. Lengths are in inches."""

import math
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from marginbench._outputs.html.fonts import text_inches
from marginbench._outputs.html.style import LABEL_POINTS, TITLE_POINTS
from marginbench._outputs.html.wrapping import fitted_lines

MOST_PANELS = 12
MOST_LINES = 16
_PAGE_WIDTH = 9.6  # of a figure with several columns
_ONE_COLUMN_WIDTH = 6.4
_PHONE_WIDTH = 3.8  # 365 pixels, which a phone's screen shows at full size
_ABOVE, _BELOW, _RIGHT = 0.2, 0.55, 0.2  # a panel's margins, without its title
_SIDE = 0.12  # kept clear at each side of a title
_LEGEND_ENTRY = 0.7  # its sample line and gaps, without the name
_LINE_SPACING = 1.25
_MOST_TITLE_LINES, _MOST_LEGEND_LINES = 4, 3


class PanelFigure(Figure):
    """The margins are fixed because matplotlib's layout engines take longer than the drawing."""

    def __init__(
        self, titles: Sequence[str], legend: Mapping[str, Mapping[str, Any]], columns: int, height: float, left: float
    ) -> None:
        super().__init__()
        self._columns, self._height, self._left = min(columns, len(titles)), height, left
        narrowest = min(_PAGE_WIDTH / self._columns, _PHONE_WIDTH)
        self._titles = wrapped_labels(titles, narrowest - 2 * _SIDE, TITLE_POINTS, _MOST_TITLE_LINES)
        self._names = wrapped_labels(list(legend), _PHONE_WIDTH - _LEGEND_ENTRY, LABEL_POINTS, _MOST_LEGEND_LINES)
        self._looks = list(legend.values())
        for title in self._titles:
            panel = self.add_axes((0, 0, 1, 1), title=title)
            panel.locator_params(nbins=4)
        self.arrange()

    def arrange(self, *, for_phone: bool = False) -> None:
        """Place the panels and the legend. On a phone they form one narrow column."""
        columns = 1 if for_phone else self._columns
        width = _PHONE_WIDTH if for_phone else _PAGE_WIDTH if columns > 1 else _ONE_COLUMN_WIDTH
        row_height = _ABOVE + label_height(self._titles, TITLE_POINTS) + self._height + _BELOW
        total = math.ceil(len(self.axes) / columns) * row_height + self._add_legend(width)
        self.set_size_inches(width, total)
        cell = width / columns
        inner = cell - self._left - _RIGHT
        # A title is centred on its panel if it fits there, and otherwise on the panel with its margins.
        fits = _label_width(self._titles, TITLE_POINTS) <= inner + 2 * (_RIGHT - _SIDE)
        for position, panel in enumerate(self.axes):
            row, column = divmod(position, columns)
            bottom = total - (row + 1) * row_height + _BELOW
            panel.set_position(
                ((column * cell + self._left) / width, bottom / total, inner / width, self._height / total)
            )
            panel.title.set_x(0.5 if fits else (cell / 2 - self._left) / inner)
            # Placing a label automatically lays out every tick a second time.
            panel.xaxis.set_label_coords(0.5, -0.28 / self._height)
            panel.yaxis.set_label_coords(-(self._left - 0.17) / inner, 0.5)

    def _add_legend(self, width: float) -> float:
        """Replace the legend by one that fits this width, and return the height that it needs."""
        self.legends.clear()
        if not self._names:
            return 0
        across = max(1, int(width / (_LEGEND_ENTRY + _label_width(self._names, LABEL_POINTS))))
        handles = [Line2D([], [], **look) for look in self._looks]
        legend = self.legend(handles, self._names, loc="lower center", ncols=across)
        return legend.get_window_extent().height / self.dpi + 0.1


def panels(
    titles: Sequence[str],
    legend: Mapping[str, Mapping[str, Any]],
    *,
    columns: int = 3,
    height: float = 1.75,
    left: float = 0.7,
) -> tuple[PanelFigure, list[Axes]]:
    """A figure with a panel for each title, above a legend of names and their looks.

    ``height`` is that of a panel, and ``left`` is the room for the labels of its vertical axis.
    """
    figure = PanelFigure(titles, legend, columns, height, left)
    return figure, figure.axes


def wrapped_labels(names: Sequence[str], width: float, points: float, most_lines: int) -> list[str]:
    """The names, broken into lines that fit ``width`` in a font of this size."""
    lines = fitted_lines(names, width, partial(text_inches, points=points), most_lines)
    return ["\n".join(lines[name]) for name in names]


def label_height(labels: Sequence[str], points: float) -> float:
    """The height of the label with most lines."""
    return max((label.count("\n") + 1 for label in labels), default=1) * _LINE_SPACING * points / 72


def _label_width(labels: Sequence[str], points: float) -> float:
    return max(text_inches(line, points) for label in labels for line in label.split("\n"))
