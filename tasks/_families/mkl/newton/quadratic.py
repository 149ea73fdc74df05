"""The SVM's dual as a quadratic, on all the examples or on a working set of them."""

from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from marginbench.tasks._common.types import Floats, Ints
from marginbench.tasks._families.mkl.newton.numerics import BALANCE_TOLERANCE, ROUNDING, TINY

# A move that balances the classes may be cut short by a bound, and is then tried again from there.
_BALANCING_MOVES = 4


class DualQuadratic(NamedTuple):
    """Minus the SVM's dual objective about ``alpha``, to be minimised over ``alpha <= upper``.

    Its Hessian is the centred kernel for each class, plus the loss's ``curvatures`` at the own entries. The classes'
    balance is enforced by an augmented Lagrangian. The methods that minimise it move ``alpha``, ``imbalance`` and
    ``mean_scores`` in place.

    Attributes:
        alpha, gradient, upper: Shape (K, m), for m examples.
        imbalance: Each class's sum, which should be zero. It counts the examples outside the working set too.
        mean_scores: The Lagrange multipliers of those sums, which are the classes' scores at the kernel's centre.
        penalty: The augmented Lagrangian's coefficient, as suits coordinate descent.
        own_sum_outside: The sum of the own entries outside the working set.
    """

    alpha: Floats
    gradient: Floats
    upper: Floats
    labels: Ints
    curvatures: Floats
    imbalance: Floats
    mean_scores: Floats
    penalty: float
    own_sum_outside: float = 0.0

    def own_sum(self) -> float:
        return self.own_sum_outside + float(np.abs(self.alpha).sum()) / 2

    def unknowns(self) -> int:
        """The number of independent moves among the loose entries."""
        return int(np.count_nonzero(self.alpha < self.upper)) - len(self.labels)

    def on(self, examples: Ints) -> "DualQuadratic":
        """The quadratic on that working set, with the other examples fixed."""
        tables: list[np.ndarray] = [self.alpha, self.gradient, self.upper, self.labels, self.curvatures]
        alpha, gradient, upper, labels, curvatures = (table.take(examples, axis=-1) for table in tables)
        outside = max(self.own_sum() - float(np.abs(alpha).sum()) / 2, 0.0)
        shared = self.imbalance, self.mean_scores, self.penalty
        return DualQuadratic(alpha, gradient, upper, labels, curvatures, *shared, outside)

    def balance(self) -> bool:
        """Balance the classes by the least move, weighted by the entries' slack, and say whether there is one."""
        alpha, imbalance = self.alpha, self.imbalance
        # Half of the tolerance is left for adding the entries up in another order.
        allowed = BALANCE_TOLERANCE / 2 * self.own_sum()
        for _ in range(_BALANCING_MOVES):
            slack = self.upper - alpha
            alpha = np.minimum(alpha + cancelling_move(slack, imbalance), self.upper)
            # The entry with the most slack takes the rounding error, so that an example at a corner stays there.
            loosest = (self.upper - alpha).argmax(axis=0), np.arange(len(self.labels))
            alpha[loosest] = 0.0
            alpha[loosest] = np.minimum(-alpha.sum(axis=0), self.upper[loosest])
            previous, imbalance = imbalance, self.imbalance + (alpha - self.alpha).sum(axis=1)
            if (remainder := np.abs(imbalance).max()) <= allowed:
                self.alpha[:], self.imbalance[:] = alpha, 0.0
                return True
            if not remainder < np.abs(previous).max():
                break
        return False


def cancelling_move(weights: Floats, sums: Floats) -> Floats:
    """The move of shape (..., K, m) whose classes sum to minus ``sums``, shape (..., K), and whose examples sum to 0.

    It is the least in the norm ``sum(move^2 / weights)``. Take the classes as the nodes of a graph, in which each
    example joins the classes of its entries. One system in the graph's Laplacian gives each class a potential, and
    along each edge flows its weight times the difference of the potentials. If the graph is not connected, it may fail.
    """
    shares = weights / np.maximum(weights.sum(axis=0), TINY)
    laplacian, diagonal = -(shares @ weights.T), slice(None, None, len(weights) + 1)
    laplacian.flat[diagonal] = 0.0
    degrees = -laplacian.sum(axis=1)
    # A ridge stands in for the zero pivot of each connected part.
    laplacian.flat[diagonal] = degrees + (ROUNDING * degrees.sum() or 1.0)
    potentials = lapack.dgesv(laplacian, sums.T)[2].T
    return weights * ((potentials @ shares)[..., None, :] - potentials[..., None])
