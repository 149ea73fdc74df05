"""The duality gap of a multiclass MKL solution, from its model and multipliers alone.

It computes P and D with its own code, so that a mistake in a solver cannot hide itself. docs/mkl.md defines them.
"""

import math

import numpy as np
from scipy.special import entr

from marginbench.tasks._common.errors import InputError, unknown
from marginbench.tasks._common.types import Floats
from marginbench.tasks._declarations.axes import LOSSES
from marginbench.tasks._families._base.balance import balancing_factors
from marginbench.tasks._families._base.solution import Certificate, Status
from marginbench.tasks._families.mkl.problem import MKLModel, MKLMultipliers, MKLProblem, MKLSolution

# A solver's zero weight may come back negative by this share of the largest.
_WEIGHT_ROUNDING = 1e-6


def certify(problem: MKLProblem, solution: MKLSolution, tol: float) -> Certificate:
    """Compare the model's objective P with the lower bound D that the repaired multipliers give.

    A solution of the wrong type or shape raises InputError. One with impossible values is an ``error``.
    """
    if problem.loss not in LOSSES:
        raise unknown("loss", problem.loss, LOSSES)
    if message := _invalid_values(problem, solution):
        return Certificate(status=Status.ERROR, message=message)
    model, classes = solution.model, problem.n_classes
    assert model is not None
    coef = np.asarray(model.dual_coef, dtype=np.float64)
    with np.errstate(over="ignore", invalid="ignore"):
        if solution.multipliers is None:
            objective, bound = _objective(problem, model, problem.kernels.products(coef)), None
        else:
            alpha = _repair(problem, np.asarray(solution.multipliers.alpha, dtype=np.float64))
            # One product serves both P and D, since kernels that are not stored are computed again for every product.
            products = problem.kernels.products(np.hstack([coef, alpha]))
            objective = _objective(problem, model, products[:, :, :classes])
            bound = _bound(problem, alpha, products[:, :, classes:])
    if not (math.isfinite(objective) and math.isfinite(bound or 0.0)):
        return Certificate(status=Status.ERROR, message="the objective or its bound is not finite at this solution")
    # P = 0 would need no loss with weights of length 0, which takes an indefinite kernel or an underflow.
    if objective == 0:
        return Certificate(
            status=Status.ERROR, message="the objective is 0 at this solution, which only rounding allows"
        )
    return Certificate.from_bounds(objective, bound, tol)


def _invalid_values(problem: MKLProblem, solution: MKLSolution) -> str:
    """What is wrong with the solution's values, or an empty string. A wrong type or shape raises InputError."""
    model, multipliers = solution.model, solution.multipliers
    if model is None:
        return "the solver gave no model, though an MKL problem always has a solution"
    if not isinstance(model, MKLModel):
        raise InputError(f"the model is a {type(model).__name__}, not an MKLModel")
    if not isinstance(multipliers, MKLMultipliers | None):
        raise InputError(f"the multipliers are a {type(multipliers).__name__}, not MKLMultipliers")
    table = (len(problem.labels), problem.n_classes)
    arrays: list[tuple[str, Floats, tuple[int, ...]]] = [
        ("kernel_weights", model.kernel_weights, (len(problem.kernels),)),
        ("dual_coef", model.dual_coef, table),
        ("intercept", model.intercept, (problem.n_classes,)),
    ]
    if multipliers is not None:
        arrays.append(("alpha", multipliers.alpha, table))
    for name, array, shape in arrays:
        if not isinstance(array, np.ndarray) or array.dtype.kind not in "fiu":
            raise InputError(f"the solver's {name} is not a NumPy array of real numbers")
        if array.shape != shape:
            raise InputError(f"the solver's {name} has shape {array.shape}, and should have {shape}")
        if not np.isfinite(array).all():
            return f"the solver's {name} contains NaN or infinity"
    if (least := model.kernel_weights.min()) < -_WEIGHT_ROUNDING * model.kernel_weights.max():
        return f"the solver's kernel_weights must not be negative, and one is {least:.3g}"
    return ""


def _objective(problem: MKLProblem, model: MKLModel, products: Floats) -> float:
    """The primal objective P, given ``K_k @ dual_coef`` for each kernel."""
    lengths = np.abs(model.kernel_weights) * np.sqrt(_squared_lengths(model.dual_coef, products))
    regulariser = np.square(_norm(lengths, 2 / (1 + 1 / problem.norm))) / 2
    scores = np.einsum("k,kiu->iu", model.kernel_weights, products) + model.intercept
    at_label = np.arange(len(scores)), problem.labels
    correct = scores[at_label]
    scores[at_label] = -np.inf
    # Every loss falls as the margin grows, so the wrong class with the best score has the largest loss.
    return float(regulariser + total_loss(problem, correct - scores.max(axis=1)))


def total_loss(problem: MKLProblem, margins: Floats) -> float:
    """The second term of P, given each example's least margin."""
    if problem.loss == "logistic":
        losses = np.logaddexp(0, -margins)
    else:
        losses = np.maximum(0, 1 - margins) ** (2 if problem.loss == "squared_hinge" else 1)
    return float(problem.c * (problem.sample_weight @ losses))


def _bound(problem: MKLProblem, alpha: Floats, products: Floats) -> float:
    """The dual objective D, given a feasible ``alpha`` and ``K_k @ alpha`` for each kernel.

    The conjugate dual also has variables eta_iu. By Jensen's inequality the best are proportional to alpha_iu,
    so each example's term is minus the loss's conjugate at -alpha[i, y_i].
    """
    totals, costs = alpha[np.arange(len(alpha)), problem.labels], problem.c * problem.sample_weight
    if problem.loss == "logistic":
        shares = np.minimum(totals / costs, 1)
        gain = costs @ (entr(shares) + entr(1 - shares))
    elif problem.loss == "squared_hinge":
        gain = totals @ (1 - totals / (4 * costs))
    else:
        gain = totals.sum()
    dual_order = math.inf if problem.norm == 1 else 1 / (1 - 1 / problem.norm)
    return float(gain - _norm(_squared_lengths(alpha, products), dual_order) / 2)


def _repair(problem: MKLProblem, alpha: Floats) -> Floats:
    """A feasible dual point near ``alpha``. Each step only shrinks entries, so none undoes the one before."""
    labels = problem.labels
    at_label = np.arange(len(labels)), labels
    # The folded multipliers are minus the wrong-class entries of alpha. Rows sum to zero, so the rest follows.
    folded = np.maximum(-alpha, 0)
    folded[at_label] = 0
    # Limit each example's total to its C. The squared hinge alone has no such limit.
    if problem.loss != "squared_hinge":
        costs = problem.c * problem.sample_weight
        folded *= (costs / np.maximum(folded.sum(axis=1), costs))[:, None]
    # The columns of alpha sum to zero when the flows into and out of each class are equal.
    flows = np.eye(problem.n_classes)[labels].T @ folded
    if np.isfinite(flows).all():  # else the bound is not finite either, and is refused
        folded *= balancing_factors(flows)[labels]
    repaired = -folded
    repaired[at_label] = folded.sum(axis=1)
    return repaired


def _squared_lengths(coef: Floats, products: Floats) -> Floats:
    """|w_k(coef)|^2 for each kernel, clipped at 0 since rounding could make it negative."""
    return np.maximum(np.einsum("iu,kiu->k", coef, products), 0)


def _norm(values: Floats, order: float) -> float:
    """The norm of non-negative values, scaled so that a large order cannot overflow."""
    largest = values.max()
    return float(largest * np.linalg.norm(values / largest, order)) if largest != 0 else 0.0
