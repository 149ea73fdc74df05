"""Which measurements are too coarse to fit a line to."""

import pandas as pd

# A clock rounds each time up or down to a tick. At this many ticks, that moves the mean logarithm by under 0.005.
LEAST_STEPS = 5


def least_step(values: pd.Series, clock_ticks: pd.Series | None = None) -> float:
    """The least step in which the values were measured, as far as it is known. 0 if nothing is.

    A zero among them shows that the step is coarse, and the least positive value then stands for it.
    """
    seen = values[values > 0].min() if (values == 0).any() else 0.0
    return float(pd.Series([0.0, seen, 0.0 if clock_ticks is None else clock_ticks.max()]).max())


def too_small(sizes: pd.Series, values: pd.Series, step: float) -> pd.Series:
    """Whether each value belongs to a size that is too near the least step to measure.

    A size is left out whole. Leaving out only its zeros would keep the values that were rounded up, and flatten a fit.
    """
    at_size = values.fillna(0).groupby(sizes)
    return (at_size.transform("min") <= 0) | (at_size.transform("mean") < LEAST_STEPS * step)
