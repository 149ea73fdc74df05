"""The dual variables as a solver sees them: unfolded, nK of them, or compact, n(K - 1).

A table of shape (n, K) is flattened class by class, so that the unfolded Hessian is block diagonal. The compact
variable for example i and wrong class u multiplies the slides' psi_iu = phi(x_i, y_i) - phi(x_i, u).
"""

from dataclasses import dataclass

import cvxpy as cp
import numpy as np
from scipy import sparse

from marginbench.tasks._common.types import Floats, Ints
from marginbench.tasks._families.mkl.problem import MKLProblem


@dataclass(frozen=True, kw_only=True, eq=False)
class DualVariableLayout:
    """How a vector of dual variables stands for the table alpha.

    Attributes:
        compact: Whether the variables are the slides' folded alpha~_iu, u != y_i, rather than alpha itself.
        shape: (n, K).
        own: The indices of the (i, y_i) in the flattened table.
        wrong: The indices of the (i, u), u != y_i.
        examples: The example of each variable.
        unfolding: The matrix that takes the variables to the flattened alpha.
    """

    compact: bool
    shape: tuple[int, int]
    correct: Ints
    wrong: Ints
    examples: Ints
    unfolding: sparse.csc_array

    @classmethod
    def of(cls, problem: MKLProblem, *, compact: bool) -> "DualVariableLayout":
        n, classes = len(problem.labels), problem.n_classes
        indices = np.arange(n * classes)
        correct = problem.labels * n + np.arange(n)
        wrong = np.delete(indices, correct)
        examples = (wrong if compact else indices) % n
        identity = sparse.eye_array(n * classes, format="csc")
        unfolding = identity[:, correct[examples]] - identity[:, wrong] if compact else identity
        return cls(
            compact=compact, shape=(n, classes), correct=correct, wrong=wrong, examples=examples, unfolding=unfolding
        )

    @property
    def size(self) -> int:
        return len(self.examples)

    @property
    def factor_copies(self) -> int:
        """How many times ``features`` holds the kernel's factor."""
        return int(self.unfolding.nnz) // self.shape[0]

    @property
    def gram_nonzeros(self) -> int:
        """A lower bound on the non-zeros of ``gram`` for a dense kernel, exact when unfolded."""
        per_class = np.bincount(self.unfolding.indices // self.shape[0]).astype(np.float64)
        # Two variables meet in each class that both touch, and a compact variable touches two.
        return int(per_class @ per_class) // (2 if self.compact else 1)

    def gram(self, kernel: Floats) -> sparse.csc_array:
        """The Hessian of 1/2 |w|^2: I_K (x) kernel when unfolded, the Gram matrix of the psi_iu when compact."""
        return sparse.csc_array(self.unfolding.T @ self._each_class(kernel) @ self.unfolding)

    def features(self, factor: Floats) -> sparse.csc_array:
        """The matrix that takes the variables to w, class by class. When compact, its columns are the psi_iu."""
        return sparse.csc_array(self._each_class(factor.T) @ self.unfolding)

    def per_example(self, variables: cp.Expression) -> cp.Expression:
        """The sum of each example's variables."""
        return sparse.eye_array(self.shape[0], format="csc")[:, self.examples] @ variables

    def balance(self, variables: cp.Expression) -> cp.Constraint:
        """The constraint that each column of alpha sums to zero.

        The last column is left out: it follows from the rest, and would make the constraints linearly dependent.
        """
        sums = sparse.csr_array(self._each_class(np.ones((1, self.shape[0]))) @ self.unfolding)
        return sums[:-1] @ variables == 0

    def alpha(self, values: Floats) -> Floats:
        """The (n, K) table for these values of the variables."""
        return (self.unfolding @ values).reshape(self.shape, order="F")

    def _each_class(self, matrix: Floats) -> sparse.csc_array:
        """The block diagonal matrix with one copy of ``matrix`` for each class."""
        return sparse.block_diag([sparse.csc_array(matrix)] * self.shape[1], format="csc")


class HingeDual:
    """The hinge loss's dual variables, their feasible set S, and ``own_sum``, the sum of the alpha_{i, y_i}."""

    def __init__(self, layout: DualVariableLayout, costs: Floats) -> None:
        self.variables = cp.Variable(layout.size)
        self.balance = layout.balance(self.variables)
        if layout.compact:
            totals = layout.per_example(self.variables)
            signs = [self.variables >= 0]
        else:
            totals = self.variables[layout.correct]
            signs = [totals >= 0, self.variables[layout.wrong] <= 0, layout.per_example(self.variables) == 0]
        self.constraints = [*signs, totals <= costs, self.balance]
        self.own_sum = cp.sum(totals)


def intercept_from(balance: cp.Constraint) -> Floats:
    """The intercept b: the multipliers of ``DualVariableLayout.balance``, and 0 for the class that it leaves out."""
    return np.append(balance.dual_value, 0.0)
