"""What `robust_ipm` needs to know of an iterate, whichever method found it."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from marginbench.tasks._families.robust.problem import RobustSolution


class CandidateAnswer(NamedTuple):
    """An iterate that may be good enough.

    Attributes:
        gap: An estimate of the certificate's gap.
        solution: Computes the model and the multipliers, in the units of the given problem.
        suggests_ray: Whether the multipliers may prove that there is no hard margin.
    """

    gap: float
    solution: Callable[[], RobustSolution]
    suggests_ray: bool = False


# The iterates of one method from one start, until it gives up.
Attempt = Iterator[CandidateAnswer]
