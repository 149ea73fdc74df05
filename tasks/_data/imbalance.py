"""When classes are so unequal that accuracy misleads."""

from collections.abc import Sequence

import numpy as np

# A rule of thumb: accuracy misleads if it can lie this far above balanced accuracy. Two classes at 70:30 just qualify.
_MISLEADING_EXCESS = 0.2


def imbalance(class_counts: Sequence[int]) -> str | None:
    """Such as ``its classes hold 2% to 85% of the rows``, if accuracy misleads on them."""
    shares = np.divide(class_counts, sum(class_counts))
    # The excess of a model that is right on just the classes that are larger than average.
    excess = np.maximum(shares - 1 / len(shares), 0).sum()
    if round(excess, 9) < _MISLEADING_EXCESS:
        return None
    return f"its classes hold {100 * shares.min():.2g}% to {100 * shares.max():.3g}% of the rows"
