"""Series whose true exponent is known, climbed and fitted by the product's own code on a simulated clock."""

from collections import defaultdict
from collections.abc import Callable

import numpy as np

from marginbench._analysis.large_end import LargeEnd, Trend, large_end
from marginbench._config.defaults import defaults
from marginbench._config.sizes import parse_sizes
from marginbench._run.climbing import Timing, next_round, spent

SIZES = parse_sizes({**defaults()["sizes"], "examples": "auto"})
RUNGS = SIZES.values["examples"]
MOST_OVERHEAD = 0.05
JUMP_SECONDS = 5


def climb(seconds: Callable[[int], float], budget: float) -> tuple[LargeEnd, float]:
    """The fit to the solves that ``auto`` chooses, and the share of the budget that they took."""
    timings, wanted = defaultdict(list), {RUNGS[0]: 1}
    while wanted:
        for size, count in wanted.items():
            timings[size] += [Timing(time, time) for time in map(seconds, [size] * count)]
        wanted = next_round(RUNGS, dict(timings), budget)
    points = [(size, timing.seconds) for size in timings for timing in timings[size]]
    return large_end(*zip(*points, strict=True)), spent(timings) / budget


def trial(
    seed: int, *, budget: float, noise: float, offset: float = 0.0, drift: float = 0.0, jump: float = 0.0
) -> dict[str, float]:
    """One stand-in that costs a + b n^e. Its log time has noise, an offset for each size, a drift and a jump."""
    rng = np.random.default_rng(seed)
    exponent, overhead = rng.uniform(1, 3), rng.uniform(0, MOST_OVERHEAD)
    at_one_second = 10 ** rng.uniform(2, 4)
    offsets = dict(zip(RUNGS, rng.normal(0, offset, len(RUNGS)), strict=True))
    clock, phase = 0.0, rng.uniform(0, 2 * np.pi)

    def seconds(size: int) -> float:
        nonlocal clock
        load = drift * np.sin(phase + 2 * np.pi * clock / budget)
        work = (size / at_one_second) ** exponent
        time = (overhead + work) * (1 + jump * (work > JUMP_SECONDS)) * rng.lognormal(offsets[size] + load, noise)
        clock += time
        return time

    end, share = climb(seconds, budget)
    (low, high), is_settled = end.interval, end.trend is Trend.SETTLED
    bound_holds = exponent <= high if end.trend is Trend.FALLING else not exponent < low
    return {
        "settled": is_settled,
        "within": is_settled and abs(end.slope.value - exponent) <= 0.1,
        "covers": is_settled and low <= exponent <= high,
        "true": low <= exponent <= high if is_settled else bound_holds,
        "share": share,
    }
