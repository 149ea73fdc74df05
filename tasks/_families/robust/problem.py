"""The robust multiclass SVM's problem, model and multipliers, as solvers see them."""

from dataclasses import dataclass

from marginbench.tasks._common.types import Floats, Ints
from marginbench.tasks._families._base.solution import Solution


@dataclass(frozen=True, kw_only=True, eq=False)
class RobustProblem:
    """Minimise, over weights w_i and intercepts c_i, with scores f_i(z) = z . w_i + c_i::

        nu / 2 * (sum_{i>j} |w_i - w_j|^2 + sum_i |w_i|^2)
          + (1 - nu) * sum_p weight_p * sum_{j != y_p} max(0, 1 - f_{y_p}(z_p) + f_j(z_p) + rho_p |w_{y_p} - w_j|)

    This is the paper's (7) and (33). ``nu = 1`` is the hard-margin problem, in which every max must be zero.

    Attributes:
        features: The z_p, shape (n, S): the examples, or their kernel components.
        labels: The y_p, in 0 .. n_classes - 1. Every class occurs.
        n_classes: K.
        nu: The regulariser's weight, in (0, 1].
        radii: The rho_p, shape (n,), in the space of ``features``.
        sample_weight: Positive, shape (n,).
    """

    features: Floats
    labels: Ints
    n_classes: int
    nu: float
    radii: Floats
    sample_weight: Floats


@dataclass(frozen=True, kw_only=True, eq=False)
class RobustModel:
    """Scores are ``features @ weights.T + intercept``: ``weights`` is (K, S), and ``intercept`` is the paper's -b."""

    weights: Floats
    intercept: Floats


@dataclass(frozen=True, kw_only=True, eq=False)
class RobustMultipliers:
    """A dual point.

    Attributes:
        alpha: Shape (n, K). Entry (p, j) belongs to example p's constraint against class j; entry (p, y_p) is 0.
        pair_vectors: Shape (K (K - 1) / 2, S), for the pairs i < j in the order of ``numpy.triu_indices(K, 1)``.
            Each s_ij is added to row i of the paper's G and taken from row j, so at the optimum it points along
            w_j - w_i. Its norm is at most the sum of rho_p alpha_p over the pair's constraints.
    """

    alpha: Floats
    pair_vectors: Floats


RobustSolution = Solution[RobustModel, RobustMultipliers]
