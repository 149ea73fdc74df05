"""The robust family's certificate: the objective of the returned model against the bound of its multipliers."""

from typing import Any

import numpy as np

from marginbench.tasks._common.errors import InputError
from marginbench.tasks._common.types import Floats
from marginbench.tasks._families._base.balance import balancing_factors
from marginbench.tasks._families._base.solution import Certificate, Status
from marginbench.tasks._families.robust.problem import RobustModel, RobustMultipliers, RobustProblem, RobustSolution

# A ray shows that no model has a margin above this share of the examples' spread.
RAY_TOLERANCE = 1e-7


def certify(problem: RobustProblem, solution: RobustSolution, tol: float) -> Certificate:
    """Judge a solution. One of the wrong type or shape raises InputError; one with NaN or infinity is an ``error``."""
    try:
        model = None if solution.model is None else _checked_model(problem, solution.model)
        point = None if solution.multipliers is None else _checked_multipliers(problem, solution.multipliers)
    except FloatingPointError as error:
        return Certificate(status=Status.ERROR, message=str(error))
    with np.errstate(over="ignore", invalid="ignore"):
        if model is None:
            return _judge_ray(problem, point)
        objective = _objective(problem, model)
        if objective is None:
            return Certificate(status=Status.INACCURATE, message="the model does not separate the classes, and nu is 1")
        bound = None if point is None else _bound(problem, point)
    if not np.isfinite([objective, bound or 0.0]).all():
        return Certificate(status=Status.ERROR, message="the solver's values are so large that the objective overflows")
    return Certificate.from_bounds(objective, bound, tol)


def _objective(problem: RobustProblem, model: RobustModel) -> float | None:
    """P. A hard-margin model is scaled so that its least margin is 1; None if no scale makes it feasible."""
    # A hard margin's P does not depend on the model's size, and at an extreme one it would round to 0.
    size = (np.abs(model.weights).max() or 1.0) if problem.nu == 1 else 1.0
    weights, labels, rows = model.weights / size, problem.labels, np.arange(len(problem.labels))
    distances = np.linalg.norm(weights[:, None] - weights, axis=2)
    regulariser = problem.nu * ((distances**2).sum() / 4 + (weights**2).sum() / 2)
    # A large common intercept would round the scores' differences away.
    scores = problem.features @ weights.T + (model.intercept - model.intercept[0]) / size
    margins = scores[rows, labels][:, None] - scores - problem.radii[:, None] * distances[labels]
    margins[rows, labels] = np.inf
    if problem.nu == 1:
        least = margins.min()
        return float(regulariser / least**2) if least > 0 else None
    return float(regulariser + (1 - problem.nu) * (problem.sample_weight @ np.maximum(1 - margins, 0)).sum())


def _bound(problem: RobustProblem, point: RobustMultipliers) -> float:
    """D = sum(alpha) - |G|^2 / (2 nu (K + 1))."""
    total, gradient = _feasible_terms(problem, point)
    return total - gradient**2 / (2 * problem.nu * (problem.n_classes + 1))


def _feasible_terms(problem: RobustProblem, point: RobustMultipliers) -> tuple[float, float]:
    """sum(alpha) and |G|, once the point is clipped to its box, balanced over the classes and shrunk into its balls."""
    member = np.eye(problem.n_classes)[problem.labels]
    ceiling = np.inf if problem.nu == 1 else (1 - problem.nu) * problem.sample_weight[:, None]
    alpha = np.clip(point.alpha, 0, ceiling) * (1 - member)
    flows = member.T @ alpha
    if not np.isfinite(flows.sum()):
        return np.nan, np.nan
    alpha *= balancing_factors(flows)[problem.labels]

    first, second = np.triu_indices(problem.n_classes, 1)
    reach = member.T @ (problem.radii[:, None] * alpha)
    balls = (reach + reach.T)[first, second]
    norms = np.linalg.norm(point.pair_vectors, axis=1)
    vectors = point.pair_vectors * np.divide(balls, norms, out=np.ones_like(norms), where=norms > balls)[:, None]

    eye = np.eye(problem.n_classes)
    gradient = (member * alpha.sum(axis=1, keepdims=True) - alpha).T @ problem.features
    gradient += (eye[first] - eye[second]).T @ vectors
    return float(alpha.sum()), float(np.linalg.norm(gradient))


def _judge_ray(problem: RobustProblem, ray: RobustMultipliers | None) -> Certificate:
    """Every feasible W has sum(alpha) <= |G| |W|, so a ray with G = 0 leaves none."""
    if problem.nu < 1:
        return Certificate(status=Status.ERROR, message="the solver gave no model, but with nu < 1 there always is one")
    if ray is None:
        return Certificate(
            status=Status.INACCURATE, message="the solver gave no model, and no ray to prove there is none"
        )
    # Only the direction counts, and at a tiny scale |G|^2 would underflow to a false proof.
    scale = ray.alpha.max() if ray.alpha.max() > 0 else 1.0
    unit = RobustMultipliers(alpha=ray.alpha / scale, pair_vectors=ray.pair_vectors / scale)
    total, gradient = _feasible_terms(problem, unit)
    spread = np.linalg.norm(problem.features - problem.features.mean(axis=0), axis=1).max()
    rounding = np.finfo(float).eps * problem.n_classes * np.linalg.norm(problem.features, axis=1).max()
    if total > RAY_TOLERANCE and gradient <= (RAY_TOLERANCE * spread + rounding) * total:
        message = "the classes are not separable at this radius; use nu < 1 for a soft margin"
        return Certificate(status=Status.INFEASIBLE, message=message)
    return Certificate(
        status=Status.INACCURATE, message="the solver gave no model, and its ray does not prove there is none"
    )


def _checked_model(problem: RobustProblem, model: Any) -> RobustModel:
    shapes = {"weights": (problem.n_classes, problem.features.shape[1]), "intercept": (problem.n_classes,)}
    return RobustModel(**_checked_fields(model, RobustModel, shapes))


def _checked_multipliers(problem: RobustProblem, point: Any) -> RobustMultipliers:
    (examples, dimension), classes = problem.features.shape, problem.n_classes
    shapes = {"alpha": (examples, classes), "pair_vectors": (classes * (classes - 1) // 2, dimension)}
    return RobustMultipliers(**_checked_fields(point, RobustMultipliers, shapes))


def _checked_fields(value: Any, kind: type, shapes: dict[str, Any]) -> dict[str, Floats]:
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
