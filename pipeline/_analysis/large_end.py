"""The slope of log cost against log size at the largest sizes, and whether it has settled there."""

from dataclasses import dataclass
from enum import StrEnum

import numpy as np
import scipy  # which imports its slow module optimize on first use
from numpy.typing import ArrayLike

from marginbench._analysis.power_law import PowerLaw
from marginbench._analysis.statistics import ALPHA, Estimate
from marginbench.tasks._common.types import Floats

# The large end is the sizes within the widest of these factors of the largest at which overhead does not count.
LEAST_SPAN, MOST_SPAN, LEAST_SIZES = 3, 8, 5
# The limits below are judgements of what a quoted exponent can bear, not derived values.
_MOST_SHORTFALL = 0.05  # how far fixed overhead may lower a settled slope
_MOST_BEND = 0.3  # how far the slopes of the two halves may differ, if that is significant
_LEAST_GROWTH = 8  # a cost that has grown less since the smallest size may be mostly overhead, and yet look straight
LEAST_SLOPE = 0.3  # and so may one that has stopped growing
_JUMP_SHARE = 0.5  # fewer sizes give a wider interval. If theirs is under this share, the others hold a jump
WIDE_MARGIN = 0.25  # an interval that reaches further to each side cannot tell an exponent of 2 from one of 2.5
_ROUNDING = 1e-9
_MOST_EXPONENT = 10  # of the fit that finds the overhead


class Trend(StrEnum):
    """What the slope does at the large end."""

    SETTLED = "settled"
    RISING = "rising"
    FALLING = "falling"
    UNCLEAR = "unclear"


@dataclass(frozen=True, kw_only=True, eq=False)
class LargeEnd:
    """The line through a series' largest sizes.

    Attributes:
        shortfall: How far fixed overhead lowers it.
        doubts: Why it has not settled: ``few`` sizes, a ``bend``, ``overhead``, a ``flat`` cost, a ``wide`` interval.
    """

    line: PowerLaw
    slope: Estimate
    shortfall: float
    doubts: tuple[str, ...]
    trend: Trend

    @property
    def interval(self) -> tuple[float, float]:
        """The slope's 95% interval, with room above for what overhead takes from it.

        Unless it has settled, it also holds both halves' slopes. A jump in the cost distorts only one of those.
        """
        low, high = self.slope.interval()
        halves = () if self.trend is Trend.SETTLED else self.line.half_slopes
        return np.min([low, *halves]), np.max([high + self.shortfall, *halves])


def large_end(sizes: ArrayLike, costs: ArrayLike) -> LargeEnd:
    """The fit to positive costs at two or more distinct sizes."""
    sizes, costs = np.asarray(sizes, dtype=float), np.asarray(costs, dtype=float)
    whole = PowerLaw(sizes, costs)
    spans, shortfalls = whole.sizes[-1] / whole.sizes[:-1], _shortfalls(whole)
    is_enough = (spans >= LEAST_SPAN) & (np.arange(len(spans)) <= len(whole.sizes) - LEAST_SIZES)
    narrowest = max(is_enough.sum() - 1, 0)
    start = min([narrowest, *np.flatnonzero((spans <= MOST_SPAN) & (shortfalls <= _MOST_SHORTFALL))])

    def line_from(place: int) -> PowerLaw:
        return PowerLaw(sizes[covered := sizes >= whole.sizes[place]], costs[covered])

    # No sum of powers bends down or jumps. There the solver has changed its method, and only later sizes count.
    line, narrow = line_from(start), line_from(narrowest)
    if _bend(line) < 0 or narrow.slope.margin < _JUMP_SHARE * line.slope.margin - _ROUNDING:
        line, start = narrow, narrowest
    slope, bend = line.slope, _bend(line)
    growth = line.fitted[-1] - whole.means.min()
    is_doubted = {
        "few": not is_enough[start],
        "bend": bend != 0,
        "overhead": shortfalls[start] > _MOST_SHORTFALL,
        "flat": growth < np.log(_LEAST_GROWTH) or slope.value < LEAST_SLOPE,
        "wide": not slope.margin + min(shortfalls[start], _MOST_SHORTFALL) <= WIDE_MARGIN,
    }
    trend = Trend.UNCLEAR if any(is_doubted.values()) else Trend.SETTLED
    is_rising = whole.curvature.interval()[0] > _ROUNDING and line.curvature.value > 0
    if is_doubted["bend"]:
        trend = Trend.RISING if bend > 0 else Trend.FALLING
    elif (is_doubted["overhead"] or is_doubted["flat"]) and is_rising:
        trend = Trend.RISING
    doubts = tuple(filter(is_doubted.get, is_doubted))
    return LargeEnd(line=line, slope=slope, shortfall=float(shortfalls[start]), doubts=doubts, trend=trend)


def _bend(line: PowerLaw) -> float:
    """How much steeper the larger half is than the smaller, if that is large and significant; else 0."""
    lower, upper = line.half_slopes
    return upper - lower if abs(upper - lower) > _MOST_BEND and line.curvature.p_value() < ALPHA else 0.0


def _shortfalls(whole: PowerLaw) -> Floats:
    """For each size but the largest, how far overhead lowers the slope from there on, by a fit of a + b size^e."""
    if len(whole.sizes) < 3:
        return np.zeros(1)
    steps, least = np.log(whole.sizes / whole.sizes[-1]), whole.means.min()

    def curve(overhead: float, at_largest: float, exponent: float) -> Floats:
        """The log cost over the least. ``overhead`` is a share of that least cost."""
        return np.log(overhead + np.exp(at_largest + exponent * steps))

    start = 0.5, whole.means[-1] - least, np.clip(whole.half_slopes[1], 0, _MOST_EXPONENT)
    limits = (0, -np.inf, 0), (np.inf, np.inf, _MOST_EXPONENT)
    best = scipy.optimize.least_squares(lambda guess: least + curve(*guess) - whole.means, start, bounds=limits).x
    fitted = curve(*best)
    return best[2] - (fitted[:-1] - fitted[-1]) / steps[:-1]
