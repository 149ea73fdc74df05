"""Multiclass MKL's problem, model and multipliers, as solvers see them."""

from dataclasses import dataclass

from marginbench.tasks._common.types import Floats, Ints
from marginbench.tasks._families._base.solution import Solution
from marginbench.tasks._kernels.stack import KernelStack

LOSSES = ("hinge", "squared_hinge", "logistic")


@dataclass(frozen=True, kw_only=True, eq=False)
class MKLProblem:
    """Minimise, over one weight vector v_k for each kernel and an intercept for each class::

        1/2 * (sum_k |v_k|)^2 + c * sum_i weight_i * max_{u != y_i} loss(f(x_i, y_i) - f(x_i, u))

    With ``norm`` = q > 1, the sum of the |v_k| becomes their 2q / (q + 1)-norm.

    Attributes:
        kernels: The p training kernels. ``numpy.asarray(kernels)`` has shape (p, n, n); do not write to it.
        labels: The y_i, in 0 .. n_classes - 1. Every class occurs.
        n_classes: K.
        c: The loss's weight C.
        sample_weight: Positive, shape (n,).
        loss: ``hinge`` max(0, 1 - t), ``squared_hinge`` max(0, 1 - t)^2, or ``logistic`` log(1 + exp(-t)).
        norm: The kernel weights lie in the unit ball of this norm; at least 1.
    """

    kernels: KernelStack
    labels: Ints
    n_classes: int
    c: float
    sample_weight: Floats
    loss: str = "hinge"
    norm: float = 1.0


@dataclass(frozen=True, kw_only=True, eq=False)
class MKLModel:
    """Scores are ``sum_k kernel_weights[k] * K_k @ dual_coef + intercept``, on the problem's kernels as they are.

    The slides call these beta (p,), alpha (n, K) and b (K,).
    """

    kernel_weights: Floats
    dual_coef: Floats
    intercept: Floats


@dataclass(frozen=True, kw_only=True, eq=False)
class MKLMultipliers:
    """A dual point: the unfolded ``alpha``, shape (n, K), whose rows and columns sum to zero.

    Entry (i, y_i) is non-negative and the others are non-positive.
    """

    alpha: Floats


MKLSolution = Solution[MKLModel, MKLMultipliers]
