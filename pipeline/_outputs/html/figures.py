"""Making and saving figures."""

from collections.abc import Iterable

from marginbench._outputs.html import panels as layout
from marginbench._outputs.html.panels import MOST_LINES, MOST_PANELS, panels  # noqa: F401
from marginbench._outputs.html.style import LABEL_POINTS, Palette, log_axis, plotting, save  # noqa: F401


def label_height(labels: Iterable[str]) -> float:
    return layout.label_height(list(labels), LABEL_POINTS)
