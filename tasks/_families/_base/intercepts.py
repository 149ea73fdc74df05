"""The set of intercepts that are optimal for a model's weights, and its centre.

The weights fix the intercepts only through the examples that lie on a margin. Where those are too few, a whole set of
intercepts is optimal, each solver stops at another point of it, and their predictions differ. The set is given by an
upper limit on the difference of each two intercepts.

Each function takes the ``margins`` at the model's own intercepts, shape (n, K), which are infinite against an example's
own class. It returns the change that takes those intercepts to the centre.
"""

import numpy as np

from marginbench.tasks._common.types import Floats, Ints
from marginbench.tasks._families._base.hinge_flow import minimise_hinges


def centre_of_least_hinge_loss(margins: Floats, labels: Ints, weights: Floats, *, worst_only: bool) -> Floats:
    """The centre of the intercepts that minimise the weighted hinges: each example's largest, or all of them."""
    shortfalls = 1 - margins
    shortfalls[np.arange(len(labels)), labels] = 0
    change, limits, _ = minimise_hinges(shortfalls, labels, weights, worst_only=worst_only)
    # Only rounding can put the optimum outside its own limits.
    return change + _centre(np.maximum(limits + change[:, None] - change, 0))


def centre_keeping_margins(margins: Floats, labels: Ints, least: Floats | float) -> Floats:
    """The centre of the intercepts that leave each example a margin of ``least``, as the model's own must."""
    limits = np.full((margins.shape[1],) * 2, np.inf)
    np.minimum.at(limits, labels, margins - np.reshape(least, (-1, 1)))
    return _centre(limits)


def _centre(limits: Floats) -> Floats:
    """The centre of the set of x with x_v - x_u <= limits[u, v]. The limits must not be negative.

    It is the mean of 2K points of the set: for each class, the point where its intercept is lowest beside all the
    others, and the point where it is highest. With two classes that is the middle of an interval, as in LIBSVM.
    """
    # The Floyd-Warshall method makes each limit the largest difference that occurs in the set.
    largest = limits.copy()
    np.fill_diagonal(largest, 0)
    for through in range(len(largest)):
        np.minimum(largest, largest[:, through, None] + largest[through], out=largest)
    return (largest - largest.T).sum(axis=0) / (2 * len(largest))
