"""Choosing the next solves of a series with ``auto`` sizes, from the times of those so far and the budget left.

The choice depends on nothing else, so a resumed run goes on where it stopped, and a larger budget extends it.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from marginbench._analysis.large_end import MOST_SPAN, WIDE_MARGIN, large_end

MOST_REPEATS = 20  # at one size. By then its own offset matters more than the noise of its mean
_SOLVE_CHARGE = 0.01  # the seconds that a solve costs beside its wall time: sending it, and collecting garbage
_PRICE_EXPONENT = 3  # a larger size is priced as if the cost were cubic
_LONGEST_STRIDE = 3  # rungs, which doubles the size
# The most of the time left that one solve at a new largest size may take. It always climbs while that is cheap, since
# a slope can rest for a while among quick solves. It pays more while repeats alone would not settle the slope.
_CHEAP_SHARE, DEAR_SHARE = 1 / 6, 1 / 2
_ROUND_SHARE = 1 / 4  # of the time left, for one round of repeats
_LAST_SHARE = 0.03  # of the budget, which is not worth another round
# How many sizes in a row may give no time before it climbs no further. More at the start, for a method that needs rows.
_MOST_UNTIMED, _MOST_UNTIMED_AT_FIRST = 3, 7


class Timing(NamedTuple):
    """One solve: its wall time, its solve time if that can be fitted, and whether a larger one would fail too."""

    seconds: float
    solve_seconds: float | None
    is_ceiling: bool = False


Timings = Mapping[int, Sequence[Timing]]  # by size


def spent(timings: Timings) -> float:
    return sum(timing.seconds + _SOLVE_CHARGE for at_size in timings.values() for timing in at_size)


def next_round(rungs: Sequence[int], timings: Timings, budget: float) -> Counter[int]:
    """How many more solves to run at which of the ``rungs``, the sizes on offer. It is empty once the series is done.

    The least rung must have been tried.
    """
    if (left := budget - spent(timings)) < _LAST_SHARE * budget:
        return Counter()
    failed = [size for size, at_size in timings.items() if any(timing.is_ceiling for timing in at_size)]
    rungs = [size for size in rungs if size < min(failed, default=np.inf) or size in timings.keys() - failed]
    if not (tried := [size for size in rungs if size in timings]):
        return Counter()
    points = [(size, timing.solve_seconds) for size in tried for timing in timings[size] if timing.solve_seconds]
    timed = sorted({size for size, _ in points})
    price = _prices(rungs, {size: timings[size] for size in tried})

    untimed = sum(size > max(timed, default=0) for size in tried)
    may_climb = untimed < (_MOST_UNTIMED if timed else _MOST_UNTIMED_AT_FIRST)
    above = [size for size in rungs if size > tried[-1]][:_LONGEST_STRIDE] if may_climb else []
    if not failed and (cheap := [size for size in above if price[size] <= _CHEAP_SHARE * left]):
        return Counter(cheap[-1:])
    # The sizes between, which the strides passed over.
    gaps = [size for size in rungs if timed and size not in timings and timed[-1] / MOST_SPAN <= size < tried[-1]]
    if count := int(np.sum(np.cumsum([price[size] for size in gaps]) <= left)):
        return Counter(gaps[:count])
    if len(timed) < 2:  # nothing else can use the time, and one slow start says little about the next price
        return Counter(above[:1] if price[tried[-1]] <= left else ())
    end = large_end(*zip(*points, strict=True))
    is_only_noisy = end.doubts == ("wide",) and end.line.by_points.margin > WIDE_MARGIN
    if above and end.doubts and not is_only_noisy and price[above[0]] <= DEAR_SHARE * left:
        return Counter(above[:1])
    sizes = end.line.sizes.astype(int).tolist()
    added = _repeats(sizes, [len(timings[size]) for size in sizes], [price[size] for size in sizes], left)
    return +Counter(dict(zip(sizes, added, strict=True)))


def _prices(rungs: Sequence[int], timings: Timings) -> dict[int, float]:
    """The seconds that one more solve should take at each rung. ``timings`` begins with the least size."""
    steps, tried = np.log(rungs), np.log(list(timings))
    costs = [spent({size: at_size}) / len(at_size) for size, at_size in timings.items()]
    prices = np.exp(np.interp(steps, tried, np.log(costs)) + _PRICE_EXPONENT * np.maximum(steps - tried[-1], 0))
    return dict(zip(rungs, prices, strict=True))


def _repeats(sizes: Sequence[int], counts: Sequence[int], prices: Sequence[float], left: float) -> list[int]:
    """How many solves to add at each size, taking in turn the one that narrows the interval most for its price."""
    leverage = (np.log(sizes) - np.log(sizes).mean()) ** 2
    # The slope's error rests on the ends of the line, and the estimate of that error on all sizes alike.
    worth, now, planned = (leverage + leverage.mean()) / prices, np.array(counts), 0.0
    while planned < _ROUND_SHARE * left:
        gains = worth / (now * (now + 1)) * (now < MOST_REPEATS) * (planned + np.array(prices) <= left)
        if not gains.any():
            break
        now[best := gains.argmax()] += 1
        planned += prices[best]
    return (now - counts).tolist()
