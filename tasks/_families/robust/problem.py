"""The robust multiclass SVM's problem, model and multipliers, as solvers see them."""

from dataclasses import dataclass

from marginbench.tasks._common.types import Floats, Ints
from marginbench.tasks._families._base.solution import Solution


@dataclass(frozen=True, kw_only=True, eq=False)
class RobustProblem:
    """The training problem of the robust multiclass SVM, as a solver receives it.

    Minimise, over weights w_i and intercepts c_i, with scores f_i(z) = z . w_i + c_i::

        nu / 2 * (sum_{i>j} |w_i - w_j|^2 + sum_i |w_i|^2)
          + (1 - nu) * sum_p weight_p * sum_{j != y_p} max(0, 1 - f_{y_p}(z_p) + f_j(z_p) + rho_p |w_{y_p} - w_j|)

    This is (7) of [1]_, or (33) with a kernel. Every parameter is a required keyword, and none is checked.

    Parameters
    ----------
    features : ndarray of float, shape (n_samples, n_components)
        The z_p: the examples, or their kernel components.
    labels : ndarray of int, shape (n_samples,)
        The y_p, from 0 to ``n_classes - 1``. Every class must occur.
    n_classes : int
        The number of classes K, at least 2.
    nu : float
        The regulariser's weight, in (0, 1]. 1 is the hard-margin problem, in which every max above must be 0.
    radii : ndarray of float, shape (n_samples,)
        The rho_p: the radius of the ball in which each example may lie, in the space of ``features``. With all of them
        0, this is the ordinary multiclass SVM.
    sample_weight : ndarray of float, shape (n_samples,)
        The positive weight of each example's loss. It has no effect when ``nu`` is 1.

    Attributes
    ----------
    features, labels, n_classes, nu, radii, sample_weight
        The parameters as they were given, read-only.

    See Also
    --------
    RobustModel, RobustMultipliers : What a solver returns for this problem, inside a ``Solution``.
    RobustSVC : The scikit-learn estimator, which builds and solves this problem.

    References
    ----------
    .. [1] P. Zhong and M. Fukushima, "Second Order Cone Programming Formulations for Robust Multi-class
       Classification", equations (7) and (33).

    Examples
    --------
    A hard margin between two examples on a line, each known to within 0.5:

    >>> import numpy as np
    >>> from marginbench import RobustProblem
    >>> problem = RobustProblem(
    ...     features=np.array([[1.0], [-1.0]]),
    ...     labels=np.array([0, 1]),
    ...     n_classes=2,
    ...     nu=1.0,
    ...     radii=np.full(2, 0.5),
    ...     sample_weight=np.ones(2),
    ... )
    >>> problem.features.shape
    (2, 1)

    To change a field, make a copy:

    >>> from dataclasses import replace
    >>> replace(problem, nu=0.05).nu
    0.05
    """

    features: Floats
    labels: Ints
    n_classes: int
    nu: float
    radii: Floats
    sample_weight: Floats


@dataclass(frozen=True, kw_only=True, eq=False)
class RobustModel:
    """A linear classifier on the features of a ``RobustProblem``.

    Its scores are ``features @ weights.T + intercept``, and the class with the highest score is predicted. Both
    parameters are required keywords.

    Parameters
    ----------
    weights : ndarray of float, shape (n_classes, n_components)
        Row i is class i's weight vector, the w^i of [1]_.
    intercept : ndarray of float, shape (n_classes,)
        Entry i is class i's intercept, which is -b^i in [1]_. Only the differences between entries matter.

    Attributes
    ----------
    weights, intercept
        The parameters as they were given, read-only.

    See Also
    --------
    RobustProblem : The problem that the model solves.
    RobustMultipliers : The dual variables, which prove how near the model is to the optimum.

    References
    ----------
    .. [1] P. Zhong and M. Fukushima, "Second Order Cone Programming Formulations for Robust Multi-class
       Classification", equation (7).

    Examples
    --------
    The optimum of the example in ``RobustProblem``. The points of the two balls that are nearest to each other, 0.5 and
    -0.5, each win by a margin of 1:

    >>> import numpy as np
    >>> from marginbench import RobustModel
    >>> model = RobustModel(weights=np.array([[1.0], [-1.0]]), intercept=np.zeros(2))
    >>> scores = np.array([[0.5], [-0.5]]) @ model.weights.T + model.intercept
    >>> scores.tolist()
    [[0.5, -0.5], [-0.5, 0.5]]
    >>> scores.argmax(axis=1).tolist()
    [0, 1]
    """

    weights: Floats
    intercept: Floats


@dataclass(frozen=True, kw_only=True, eq=False)
class RobustMultipliers:
    """The dual variables of a ``RobustProblem``, from which the certificate computes a lower bound on the objective.

    The bound is ``alpha.sum() - |G|^2 / (2 nu (n_classes + 1))``. The matrix G has a row for each class: each
    ``alpha[p, j] * features[p]`` is added to row y_p and subtracted from row j, and each pair's vector s_ij is added to
    row i and subtracted from row j. The multipliers need not be exactly feasible, since the certificate repairs them.

    Both parameters are required keywords.

    Parameters
    ----------
    alpha : ndarray of float, shape (n_samples, n_classes)
        Entry (p, j) is the multiplier of example p's constraint against class j, and entry (p, y_p) is 0. Each is at
        least 0 and, if nu < 1, at most ``(1 - nu) * sample_weight[p]``. For each class, the entries of its examples
        have the same sum as its column.
    pair_vectors : ndarray of float, shape (n_classes * (n_classes - 1) // 2, n_components)
        The s_ij for the class pairs i < j, in the order of ``numpy.triu_indices(n_classes, 1)``. The norm of each is at
        most the sum of radius times alpha over the pair's constraints, and at the optimum it points along w_j - w_i.
        The dual in [1]_ has a vector for each constraint; s_ij combines those of one pair.

    Attributes
    ----------
    alpha, pair_vectors
        The parameters as they were given, read-only.

    See Also
    --------
    RobustProblem : The primal problem.
    Solution : Holds a model together with its multipliers.

    References
    ----------
    .. [1] P. Zhong and M. Fukushima, "Second Order Cone Programming Formulations for Robust Multi-class
       Classification", equations (21) and (35).

    Examples
    --------
    The optimal multipliers of the example in ``RobustProblem``. Their bound is 3, which is also the objective of the
    example in ``RobustModel``, so both are optimal:

    >>> import numpy as np
    >>> from marginbench import RobustMultipliers
    >>> multipliers = RobustMultipliers(alpha=np.array([[0.0, 3.0], [3.0, 0.0]]), pair_vectors=np.array([[-3.0]]))
    >>> features, nu, n_classes = np.array([[1.0], [-1.0]]), 1.0, 2
    >>> alpha, s_01 = multipliers.alpha, multipliers.pair_vectors[0]
    >>> first_row = alpha[0, 1] * features[0] - alpha[1, 0] * features[1] + s_01
    >>> G = np.array([first_row, -first_row])
    >>> float(alpha.sum() - (G**2).sum() / (2 * nu * (n_classes + 1)))
    3.0
    """

    alpha: Floats
    pair_vectors: Floats


RobustSolution = Solution[RobustModel, RobustMultipliers]
