"""``marginbench.certify``: the families' certificates, for a problem and a solution that come from a user."""

from dataclasses import fields
from typing import Any

from marginbench.tasks._common.checks import number
from marginbench.tasks._common.errors import InputError
from marginbench.tasks._declarations.axes import TOL
from marginbench.tasks._families._base.certified import CertifiedFamily
from marginbench.tasks._families._base.problem_checks import real_array
from marginbench.tasks._families._base.solution import Certificate, Solution
from marginbench.tasks._families.mkl import checks as mkl_checks
from marginbench.tasks._families.mkl.family import MKL
from marginbench.tasks._families.mkl.problem import MKLModel, MKLMultipliers, MKLProblem
from marginbench.tasks._families.robust import checks as robust_checks
from marginbench.tasks._families.robust.family import ROBUST
from marginbench.tasks._families.robust.problem import RobustModel, RobustMultipliers, RobustProblem


def certify(problem: RobustProblem | MKLProblem, solution: Solution[Any, Any], tol: float | None = None) -> Certificate:
    """Judge a solution by its duality gap, with the certificate that sweeps and estimators use.

    The objective is computed from the solution's model as it is given, and a lower bound from its multipliers, which
    are first made feasible. Nothing else in the solution is read. Lists may stand in for arrays.

    Parameters
    ----------
    problem : RobustProblem or MKLProblem
        The problem, whose type picks the family.
    solution : Solution
        A model of that family and, to get a bound, its multipliers.
    tol : float, default=None
        The largest relative gap that counts as solved. None is a sweep's default: 1e-4 for a ``RobustProblem``, and
        1e-3 for an ``MKLProblem``.

    Returns
    -------
    certificate : Certificate
        It has ``objective``, ``bound``, ``gap`` = (objective - bound) / objective, ``status`` and ``message``. A number
        that cannot be computed is None. The status equals "solved", "inaccurate", "uncertified" (no multipliers),
        "infeasible" (a proof that there is no hard margin) or "error" (such as NaN in the solution).

    Raises
    ------
    InputError
        If the problem is not valid, or the solution's types or shapes do not fit it.

    See Also
    --------
    Solution : What a solver returns.

    References
    ----------
    .. [1] docs/formulations.md, "The certificate", which says how a solution is judged.

    Examples
    --------
    Two examples of different classes, with the identity as the one kernel:

    >>> import numpy as np
    >>> from marginbench import MKLModel, MKLMultipliers, MKLProblem, Solution, certify
    >>> problem = MKLProblem(kernels=[np.eye(2)], labels=[0, 1], n_classes=2, c=1.0, sample_weight=[1, 1])
    >>> alpha = np.array([[0.5, -0.5], [-0.5, 0.5]])
    >>> model = MKLModel(kernel_weights=np.ones(1), dual_coef=alpha, intercept=np.zeros(2))
    >>> certificate = certify(problem, Solution(model=model, multipliers=MKLMultipliers(alpha=alpha)))
    >>> certificate.objective, certificate.gap, certificate.status == "solved"
    (0.5, 0.0, True)
    >>> print(certify(problem, Solution(model=model)).status)
    uncertified
    """
    if isinstance(problem, RobustProblem):
        solution = _checked_solution(solution, RobustModel, RobustMultipliers)
        return ROBUST.certify(robust_checks.checked_problem(problem), solution, _checked_tol(tol, ROBUST))
    if isinstance(problem, MKLProblem):
        solution = _checked_solution(solution, MKLModel, MKLMultipliers)
        return MKL.certify(mkl_checks.checked_problem(problem), solution, _checked_tol(tol, MKL))
    raise InputError(f"problem must be a marginbench.RobustProblem or MKLProblem, not {type(problem).__name__}")


def _checked_tol(tol: Any, family: CertifiedFamily[Any]) -> float:
    # Up to 1, so that a solver can pass on any tol that an estimator gave it.
    return family.defaults[TOL.name] if tol is None else number(above=0, at_most=1)("tol", tol)


def _checked_solution(solution: Any, model_type: type, multipliers_type: type) -> Solution[Any, Any]:
    """The model and the multipliers with arrays in place of any lists. The certificate checks shapes and values."""
    if not isinstance(solution, Solution):
        raise InputError(f"solution must be a marginbench.Solution, not {type(solution).__name__}")
    return Solution(
        model=_with_arrays("model", solution.model, model_type),
        multipliers=_with_arrays("multipliers", solution.multipliers, multipliers_type),
    )


def _with_arrays(name: str, part: Any, kind: type) -> Any:
    if part is None:
        return None
    if not isinstance(part, kind):
        raise InputError(f"this problem needs a marginbench.{kind.__name__} as its {name}, not {type(part).__name__}")
    return kind(**{field.name: real_array(field.name, getattr(part, field.name)) for field in fields(kind)})
