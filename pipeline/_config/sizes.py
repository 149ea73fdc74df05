"""The block ``sizes``, which makes a scaling sweep."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from marginbench.tasks._common.checks import each, listed, number, optional, whole
from marginbench.tasks._common.errors import InputError
from marginbench.tasks._data.formats import limits

AUTO = "auto"
_MOST_SECONDS = 10**8  # three years
_SYNTHETIC_CLASSES = 3  # what sizes.base.classes is if it is null and the rows are drawn
# Each scaling axis with its least size, and the least and the most that `auto` offers.
SCALING_AXES = {
    "examples": (2, 32, limits.MAX_ROWS),
    "classes": (2, 2, limits.MAX_CLASSES),
    "kernels": (1, 2, 1000),
    "features": (2, 2, limits.MAX_COLUMNS),
}
# Ten sizes to a factor of ten, the same in every sweep so that they compare: 10, 13, 16, 20, 25, 32 and so on.
_RUNGS = sorted({round(float(f"{10 ** (step / 10):.2g}")) for step in range(70)})


@dataclass(frozen=True, kw_only=True)
class Sizes:
    """The sizes of one grid.

    Attributes:
        values: The sizes on each scaling axis that varies. For ``auto``, all those that it may choose.
        auto: The axes whose sizes are chosen as the sweep runs.
        seconds: The budget of each series on those axes.
        base: Where each axis stays while another varies. Without ``features``, the data keeps its own.
        all_classes: Whether the base's classes are to become a dataset's own number, once that has been read.
    """

    values: Mapping[str, tuple[int, ...]]
    auto: frozenset[str]
    seconds: float
    base: Mapping[str, int]
    all_classes: bool


def parse_sizes(given: Mapping[str, Any]) -> Sizes | None:
    """None if no size varies."""
    values, auto, base = {}, set(), {}
    for axis, (least, first, last) in SCALING_AXES.items():
        check = optional(whole(least)) if axis in ("classes", "features") else whole(least)
        base[axis] = check(f"sizes.base.{axis}", given["base"][axis])
        if given[axis] == AUTO:
            auto.add(axis)
            values[axis] = tuple(size for size in _RUNGS if first <= size <= last)
        elif isinstance(given[axis], str) or AUTO in listed(given[axis]):
            raise InputError(f"sizes.{axis} must be {AUTO} or a list of whole numbers, not {given[axis]!r}")
        elif own := each(f"sizes.{axis}", given[axis], whole(least), may_be_empty=True):
            values[axis] = own
    sizes = Sizes(
        values=values,
        auto=frozenset(auto),
        seconds=number(above=0, below=_MOST_SECONDS)("sizes.seconds", given["seconds"]),
        base={axis: size for axis, size in {**base, "classes": base["classes"] or _SYNTHETIC_CLASSES}.items() if size},
        all_classes=base["classes"] is None,
    )
    return sizes if values else None
