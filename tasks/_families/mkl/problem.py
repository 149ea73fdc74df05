"""Multiclass MKL's problem, model and multipliers, as solvers see them."""

from dataclasses import dataclass

from marginbench.tasks._common.types import Floats, Ints
from marginbench.tasks._declarations.axes import LOSS, NORM
from marginbench.tasks._families._base.solution import Solution
from marginbench.tasks._kernels.stack import KernelStack


@dataclass(frozen=True, kw_only=True, eq=False)
class MKLProblem:
    """A multiclass multiple kernel learning problem, as a solver function receives it.

    Minimise, over one weight vector v_k for each kernel and an intercept for each class::

        1/2 * (sum_k |v_k|)^2 + c * sum_i weight_i * max_{u != y_i} loss(f(x_i, y_i) - f(x_i, u))

    where f(x, u) is the score of class u. With ``norm`` = q > 1, the sum of the |v_k| becomes their 2q / (q + 1)-norm.

    Parameters
    ----------
    kernels : array-like of shape (n_kernels, n_samples, n_samples)
        The training kernels. They may be computed on demand: ``numpy.asarray(kernels)`` gives the matrices. Do not
        write to them.
    labels : ndarray of int of shape (n_samples,)
        The y_i, in 0 .. n_classes - 1. Every class occurs.
    n_classes : int
        The number of classes, K.
    c : float
        The weight of the loss, C.
    sample_weight : ndarray of shape (n_samples,)
        The weight_i, all positive.
    loss : {"hinge", "squared_hinge", "logistic"}, default="hinge"
        max(0, 1 - t), its square, or log(1 + exp(-t)).
    norm : float, default=1.0
        The kernel weights lie in the unit ball of this norm. At least 1.

    Attributes
    ----------
    kernels, labels, n_classes, c, sample_weight, loss, norm
        The parameters as they were given, read-only.

    See Also
    --------
    MKLModel, MKLMultipliers, Solution : What a solver returns for it.

    References
    ----------
    .. [1] A. Zien and C. S. Ong, "Multiclass Multiple Kernel Learning", 2007.

    Examples
    --------
    >>> import numpy as np
    >>> from marginbench import MKLProblem
    >>> kernels = np.stack([np.eye(4), np.ones((4, 4))])
    >>> labels = np.array([0, 0, 1, 1])
    >>> problem = MKLProblem(kernels=kernels, labels=labels, n_classes=2, c=1.0, sample_weight=np.ones(4))
    >>> np.asarray(problem.kernels).shape, problem.loss
    ((2, 4, 4), 'hinge')
    """

    kernels: KernelStack
    labels: Ints
    n_classes: int
    c: float
    sample_weight: Floats
    loss: str = LOSS.default
    norm: float = NORM.typed_default


@dataclass(frozen=True, kw_only=True, eq=False)
class MKLModel:
    """A classifier on the kernels of an ``MKLProblem``, as they are.

    The scores are ``sum_k kernel_weights[k] * K_k @ dual_coef + intercept``, and the best score wins.

    Parameters
    ----------
    kernel_weights : ndarray of shape (n_kernels,)
        Each kernel's weight, not negative: beta in [1]_.
    dual_coef : ndarray of shape (n_samples, n_classes)
        Each training example's coefficient in each class's score: alpha in [1]_.
    intercept : ndarray of shape (n_classes,)
        Each class's intercept: b in [1]_.

    Attributes
    ----------
    kernel_weights, dual_coef, intercept
        The parameters as they were given, read-only.

    References
    ----------
    .. [1] A. Zien and C. S. Ong, "Multiclass Multiple Kernel Learning", 2007.

    Examples
    --------
    >>> import numpy as np
    >>> from marginbench import MKLModel
    >>> kernels = np.stack([np.eye(2), np.ones((2, 2))])
    >>> coef = np.array([[0.5, -0.5], [-0.5, 0.5]])
    >>> model = MKLModel(kernel_weights=np.array([1.0, 0.0]), dual_coef=coef, intercept=np.zeros(2))
    >>> scores = np.tensordot(model.kernel_weights, kernels, axes=1) @ model.dual_coef + model.intercept
    >>> scores.argmax(axis=1).tolist()
    [0, 1]
    """

    kernel_weights: Floats
    dual_coef: Floats
    intercept: Floats


@dataclass(frozen=True, kw_only=True, eq=False)
class MKLMultipliers:
    """A point of an ``MKLProblem``'s dual, from which the certificate computes a lower bound on the objective.

    Parameters
    ----------
    alpha : ndarray of shape (n_samples, n_classes)
        The dual variables in the unfolded form of [1]_, which has one for every example and class. Its rows and its
        columns sum to zero. Entry (i, y_i) is not negative, and the others are not positive.

    Attributes
    ----------
    alpha
        The parameters as they were given, read-only.

    References
    ----------
    .. [1] A. Zien and C. S. Ong, "Multiclass Multiple Kernel Learning", 2007.

    Examples
    --------
    Two examples, of classes 0 and 1:

    >>> import numpy as np
    >>> from marginbench import MKLMultipliers
    >>> multipliers = MKLMultipliers(alpha=np.array([[0.5, -0.5], [-0.5, 0.5]]))
    >>> multipliers.alpha.sum(axis=0).tolist(), multipliers.alpha.sum(axis=1).tolist()
    ([0.0, 0.0], [0.0, 0.0])
    """

    alpha: Floats


MKLSolution = Solution[MKLModel, MKLMultipliers]
