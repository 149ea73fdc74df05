"""The robust family's certificate, which compares a model's objective P with the lower bound D of its multipliers.

It shares no code with the solvers. docs/robust.md defines P, D and the matrix G. A *ray* is a set of multipliers with
G = 0, which proves that a hard-margin problem has no solution.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from marginbench.tasks._common.errors import InputError
from marginbench.tasks._common.types import Floats, Ints
from marginbench.tasks._families._base.balance import balancing_factors
from marginbench.tasks._families._base.solution import Certificate, Status
from marginbench.tasks._families.robust.problem import RobustModel, RobustMultipliers, RobustProblem, RobustSolution

# A ray is accepted if it shows that no model has a margin above this share of the examples' spread. Rounding keeps G
# from being exactly 0, so some tolerance is needed. This one is a little above the root of the machine precision.
RAY_TOLERANCE = 1e-7
# A length found from a kernel's values is the root of a rounded square, so it has only half the digits. On the whole
# kernel, the margin that a ray may leave is therefore larger by this share of the least radius.
_WHOLE_RAY_TOLERANCE = 1e-3

# The part of |G|^2 that a kernel's components miss. ``WholeKernelProblem.left_out`` describes the arguments.
LeftOut = Callable[[Floats, Floats], float]


def certify(
    problem: RobustProblem, solution: RobustSolution, tol: float, left_out: LeftOut | None = None
) -> Certificate:
    """Judge a solution. One of the wrong type or shape raises InputError; one with NaN or infinity is an ``error``.

    With ``left_out``, the bound holds for the whole kernel, whatever the features leave out of it.
    """
    try:
        model = None if solution.model is None else _checked_model(problem, solution.model)
        multipliers = None if solution.multipliers is None else _checked_multipliers(problem, solution.multipliers)
    except FloatingPointError as error:
        return Certificate(status=Status.ERROR, message=str(error))
    with np.errstate(over="ignore", invalid="ignore"):
        if model is None:
            return _judge_ray(problem, multipliers, left_out)
        objective = primal_objective(problem, model)
        if objective is None:
            return Certificate(status=Status.INACCURATE, message="the model does not separate the classes, and nu is 1")
        bound = None if multipliers is None else _dual_bound(problem, multipliers, left_out)
    if not np.isfinite([objective, bound or 0.0]).all():
        return Certificate(status=Status.ERROR, message="the solver's values are so large that the objective overflows")
    return Certificate.from_bounds(objective, bound, tol)


def primal_objective(problem: RobustProblem, model: RobustModel) -> float | None:
    """The primal objective P.

    A hard-margin model is first scaled so that its least margin is 1. The result is None if no scale does that.
    """
    # A hard margin's P does not depend on the model's size, so divide that out before squares underflow or overflow.
    size = (np.abs(model.weights).max() or 1.0) if problem.nu == 1 else 1.0
    weights, labels, rows = model.weights / size, problem.labels, np.arange(len(problem.labels))
    distances = np.linalg.norm(weights[:, None] - weights, axis=2)
    # `distances` holds each pair twice.
    regulariser = problem.nu * ((distances**2).sum() / 4 + (weights**2).sum() / 2)
    # A large common intercept would round the scores' differences away.
    scores = problem.features @ weights.T + (model.intercept - model.intercept[0]) / size
    margins = scores[rows, labels][:, None] - scores - problem.radii[:, None] * distances[labels]
    margins[rows, labels] = np.inf
    if problem.nu == 1:
        least = margins.min()
        return float(regulariser / least**2) if least > 0 else None
    return float(regulariser + (1 - problem.nu) * (problem.sample_weight @ np.maximum(1 - margins, 0)).sum())


def _dual_bound(problem: RobustProblem, multipliers: RobustMultipliers, left_out: LeftOut | None) -> float:
    """The dual bound D = sum(alpha) - |G|^2 / (2 nu (K + 1))."""
    alpha_sum, gradient_norm = _repaired_terms(problem, multipliers, left_out)
    return alpha_sum - gradient_norm**2 / (2 * problem.nu * (problem.n_classes + 1))


def feasible_alpha(problem: RobustProblem, alpha: Floats) -> Floats:
    """``alpha`` clipped to its bounds, and then scaled down until as much enters each class as leaves it."""
    one_hot = np.eye(problem.n_classes)[problem.labels]
    ceiling = np.inf if problem.nu == 1 else (1 - problem.nu) * problem.sample_weight[:, None]
    alpha = np.clip(alpha, 0, ceiling) * (1 - one_hot)
    flows = one_hot.T @ alpha
    return alpha * (balancing_factors(flows)[problem.labels] if np.isfinite(flows.sum()) else np.nan)


def signed_multipliers(labels: Ints, alpha: Floats) -> Floats:
    """How often each example counts in each row of G: its alphas' sum for its own class, and -alpha for the others."""
    return np.eye(alpha.shape[1])[labels] * alpha.sum(axis=1, keepdims=True) - alpha


def _repaired_terms(
    problem: RobustProblem, multipliers: RobustMultipliers, left_out: LeftOut | None
) -> tuple[float, float]:
    """sum(alpha) and |G| of the multipliers after they are repaired, since only feasible ones give a bound."""
    alpha, eye = feasible_alpha(problem, multipliers.alpha), np.eye(problem.n_classes)

    # Shrink each s_ij to the norm that its pair's alpha and radii allow.
    first, second = np.triu_indices(problem.n_classes, 1)
    radius_sums = eye[problem.labels].T @ (problem.radii[:, None] * alpha)
    max_norms = (radius_sums + radius_sums.T)[first, second]
    norms = np.linalg.norm(multipliers.pair_vectors, axis=1)
    shrinkage = np.divide(max_norms, norms, out=np.ones_like(norms), where=norms > max_norms)
    vectors = multipliers.pair_vectors * shrinkage[:, None]

    signed = signed_multipliers(problem.labels, alpha)
    sums = signed.T @ problem.features
    gradient = sums + (eye[first] - eye[second]).T @ vectors
    return float(alpha.sum()), float(np.sqrt(np.vdot(gradient, gradient) + (left_out(signed, sums) if left_out else 0)))


def _judge_ray(problem: RobustProblem, ray: RobustMultipliers | None, left_out: LeftOut | None) -> Certificate:
    """Judge a solver's claim that the problem has no solution.

    Every hard-margin model W has sum(alpha) <= |G| |W|. So if sum(alpha) > 0 and G = 0, there is no such model.
    """
    if problem.nu < 1:
        return Certificate(status=Status.ERROR, message="the solver gave no model, but with nu < 1 there always is one")
    if ray is None:
        return Certificate(
            status=Status.INACCURATE, message="the solver gave no model, and no ray to prove there is none"
        )
    # Only the direction counts, and at a tiny scale |G|^2 would underflow to a false proof.
    scale = ray.alpha.max() if ray.alpha.max() > 0 else 1.0
    scaled_ray = RobustMultipliers(alpha=ray.alpha / scale, pair_vectors=ray.pair_vectors / scale)
    alpha_sum, gradient_norm = _repaired_terms(problem, scaled_ray, left_out)
    spread = np.linalg.norm(problem.features - problem.features.mean(axis=0), axis=1).max()
    rounding = np.finfo(float).eps * problem.n_classes * np.linalg.norm(problem.features, axis=1).max()
    thinnest = RAY_TOLERANCE * spread + rounding + (_WHOLE_RAY_TOLERANCE * problem.radii.min() if left_out else 0)
    # The first test refuses multipliers of which the repair has left next to nothing.
    if alpha_sum > RAY_TOLERANCE and gradient_norm <= thinnest * alpha_sum:
        message = "the classes are not separable at this radius; use nu < 1 for a soft margin"
        return Certificate(status=Status.INFEASIBLE, message=message)
    return Certificate(
        status=Status.INACCURATE, message="the solver gave no model, and its ray does not prove there is none"
    )


def _checked_model(problem: RobustProblem, model: Any) -> RobustModel:
    shapes = {"weights": (problem.n_classes, problem.features.shape[1]), "intercept": (problem.n_classes,)}
    return RobustModel(**_checked_fields(model, RobustModel, shapes))


def _checked_multipliers(problem: RobustProblem, multipliers: Any) -> RobustMultipliers:
    (examples, dimension), classes = problem.features.shape, problem.n_classes
    shapes = {"alpha": (examples, classes), "pair_vectors": (classes * (classes - 1) // 2, dimension)}
    return RobustMultipliers(**_checked_fields(multipliers, RobustMultipliers, shapes))


def _checked_fields(value: Any, kind: type, shapes: dict[str, Any]) -> dict[str, Floats]:
    """The named fields as float arrays. NaN or infinity raises FloatingPointError, and any other fault InputError."""
    if not isinstance(value, kind):
        raise InputError(f"the solver returned a {type(value).__name__} in place of a marginbench.{kind.__name__}")
    arrays = {}
    for name, shape in shapes.items():
        array, what = getattr(value, name), f"the solver's {kind.__name__}.{name}"
        if not isinstance(array, np.ndarray) or array.dtype.kind not in "biuf":
            raise InputError(f"{what} must be an array of real numbers with shape {shape}")
        if array.shape != shape:
            raise InputError(f"{what} has shape {array.shape}; this problem needs {shape}")
        if not np.isfinite(array).all():
            raise FloatingPointError(f"{what} holds NaN or infinity")
        arrays[name] = np.asarray(array, dtype=float)
    return arrays
