"""Minimising over working sets: by coordinate descent, or by an active-set method where that is slow."""

import math

import numpy as np

from marginbench.tasks._common.memory import FLOAT_BYTES
from marginbench.tasks._common.types import Ints
from marginbench.tasks._families.mkl.newton.active_set import ActiveSet
from marginbench.tasks._families.mkl.newton.centred_kernel import CentredKernel
from marginbench.tasks._families.mkl.newton.descent import CoordinateDescent
from marginbench.tasks._families.mkl.newton.quadratic import DualQuadratic

# The epochs before descent's rate is first looked at. Each later run doubles them.
_FIRST_EPOCHS = 15
# The unknowns of a kernel of low rank fall as it is solved, so they overstate the active-set method's work. After this
# many epochs, that method is tried anyway, unless descent is past half way. Each try that fails doubles the number.
_PATIENCE = 120
# A safeguard only.
_MAX_EPOCHS = 5000
# The active-set method's work is about the cube of its unknowns. It may risk this multiple of the work of descent.
_REACH = 15
# The most unknowns of a system that is factored.
MAX_UNKNOWNS = 3000
# If a method reaches its goal and the classes still cannot be balanced, the goal is divided by this.
_GOAL_TIGHTENING = 4


class WorkingSetSolver:
    """Minimises one working set after another, each by the method that suited the last, within ``budget`` bytes.

    Attributes:
        ill_conditioned: Whether descent was too slow, so that the next set is for the active-set method.
    """

    def __init__(self, kernel: CentredKernel, budget: float) -> None:
        self._kernel, self._budget = kernel, budget
        self._patience, self._descent_work = _PATIENCE, 0.0
        self.ill_conditioned = False

    @property
    def needs_matrix(self) -> bool:
        """Whether the next working set's kernel is formed. If not, the set may as well hold every example."""
        return self.ill_conditioned or self._kernel.features is None

    def largest_matrix(self) -> int:
        """The most examples whose kernel fits: in single precision, or in double beside a factor of the same size."""
        value_bytes = 2 * FLOAT_BYTES if self.ill_conditioned else FLOAT_BYTES / 2
        return max(2, int((self._budget / value_bytes) ** 0.5))

    def reconsider(self, point: DualQuadratic) -> None:
        """Give descent another turn, as other weights may suit it, unless the active-set method costs no more."""
        self.ill_conditioned &= point.unknowns() ** 3 <= self._descent_work

    def minimise(self, point: DualQuadratic, examples: Ints, accuracy: float) -> bool:
        """Move ``point``, the quadratic on those examples, towards its minimum. Say whether it got there, balanced."""
        return (self._pivot if self.ill_conditioned else self._descend)(point, examples, accuracy)

    def _descend(self, point: DualQuadratic, examples: Ints, goal: float) -> bool:
        descent = CoordinateDescent(point, self._kernel, examples)
        spent, epochs, error = 0, _FIRST_EPOCHS, math.inf
        while spent < _MAX_EPOCHS:
            previous, error = error, descent.run(goal, epochs)
            spent, epochs = descent.epochs, descent.epochs - spent
            if error <= goal:
                if point.balance():
                    return True
                goal /= _GOAL_TIGHTENING
            elif spent > epochs:
                # The epochs that are still needed at the last run's rate.
                needed = epochs * math.log(error / goal) / math.log(previous / error) if error < previous else math.inf
                cheaper = point.unknowns() < self._largest_face(min(needed, _REACH * spent) * descent.epoch_work)
                if (cheaper and needed > _FIRST_EPOCHS) or (spent >= self._patience and needed > spent):
                    break
            epochs = max(spent, _FIRST_EPOCHS)
        self.ill_conditioned, self._descent_work = True, spent * descent.epoch_work
        point.balance()  # or the other method's larger penalty would throw the multipliers off
        return False

    def _largest_face(self, work: float) -> int:
        """The most unknowns that the active-set method can take on for that work, in half of the budget."""
        return min(int(work ** (1 / 3)), MAX_UNKNOWNS, int((self._budget / 2 / FLOAT_BYTES) ** 0.5)) + 1

    def _pivot(self, point: DualQuadratic, examples: Ints, goal: float) -> bool:
        reach = self._largest_face(_REACH * self._descent_work)
        method = ActiveSet(point, self._kernel.matrix(examples, np.float64), min(reach, point.alpha.size))
        while method.run(goal):
            if point.balance():
                return True
            if not (goal := goal / _GOAL_TIGHTENING):
                break
        if method.full:
            self.ill_conditioned, self._patience = False, 2 * self._patience
        return point.balance() and not method.full
