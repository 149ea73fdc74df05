"""The base of the families whose formulations are solver functions, judged by an independent certificate."""

import inspect
from abc import abstractmethod
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from marginbench.tasks._common.catalog import locate
from marginbench.tasks._common.clock import cpu_seconds
from marginbench.tasks._common.errors import InputError
from marginbench.tasks._declarations.axes import COMMON_AXES, TOL, Stage
from marginbench.tasks._families._base.family import Family
from marginbench.tasks._families._base.formulation import Formulation
from marginbench.tasks._families._base.solution import Certificate, Solution, Status
from marginbench.tasks._families._base.steps import BuiltProblem, CertifiedSolution, Fit, Predictor, ProblemT
from marginbench.tasks._kernels.stack import DenseStack

# The objectives of two equally good models may differ by this share, through rounding.
_ROUNDING = 1e-10


class CertifiedFamily(Family[ProblemT]):
    """A family whose formulations are functions ``solve(problem, tol=...) -> Solution``.

    Its problem is a dataclass, and its axes include ``tol``. All its formulations solve the same problems, so the
    report compares their speed, and calls those problems by the family's ``title``, as in "12 MKL problems".
    """

    title: str
    has_certificate = True

    @abstractmethod
    def certify(self, problem: ProblemT, solution: Solution[Any, Any], tol: float) -> Certificate:
        """Compute the objective from the solution's model, and a lower bound from its multipliers."""

    @abstractmethod
    def predictor(self, built: BuiltProblem[ProblemT], model: Any) -> Predictor:
        """The solver's model as something that predicts new examples. A refit pickles it."""

    def canonical(self, problem: ProblemT, model: Any, objective: float, tol: float) -> tuple[Any, float]:
        """Where the optimum is not unique, the model that stands for all the equally good ones, and its objective."""
        return model, objective

    def fit(self, built: BuiltProblem[ProblemT]) -> Fit:
        certified = self.solve(built)
        model, objective = certified.solution.model, certified.certificate.objective
        usable = model is not None and objective is not None and not np.isnan(objective)
        return Fit(
            status=certified.certificate.status,
            predictor=self.predictor(built, model) if usable else None,
            solve_seconds=certified.solve_seconds,
            certified=certified,
        )

    def solve(
        self, built: BuiltProblem[ProblemT], warm_start: Solution[Any, Any] | None = None, **extra: Any
    ) -> CertifiedSolution:
        """Run the method's solver, with its axes of the solver stage as keyword arguments, and judge its answer.

        ``extra`` holds further keyword arguments for the solver.
        """
        method = built.method
        formulation = method.formulation
        own_axes = (axis for axis in self.axes_of(formulation) if axis not in COMMON_AXES)
        options = {axis.name: method[axis] for axis in own_axes if axis.stage is Stage.SOLVER}
        if warm_start is not None and "warm_start" in inspect.signature(_solver(formulation)).parameters:
            options["warm_start"] = warm_start
        return self.solve_problem(formulation, built.problem, **options, **extra)

    def solve_problem(self, formulation: Formulation, problem: Any, *, tol: float, **options: Any) -> CertifiedSolution:
        """Call ``target(problem, tol=tol, **options)`` and judge what it returns."""
        if not formulation.shipped:
            problem = replace(problem, **{name: _read_only(value) for name, value in vars(problem).items()})
        solve, arguments = _solver(formulation), _arguments(formulation, tol, options)
        start = cpu_seconds()
        solution = solve(problem, **arguments)
        solved = cpu_seconds()
        if not isinstance(solution, Solution):
            raise InputError(f"{formulation.name} returned a {type(solution).__name__}, not a marginbench.Solution")
        solution, certificate = self._made_canonical(problem, solution, self.certify(problem, solution, tol), tol)
        return CertifiedSolution(
            solution=solution,
            certificate=certificate,
            solve_seconds=max(0.0, solved - start - solution.build_seconds - solution.check_seconds),
            certify_seconds=max(0.0, cpu_seconds() - solved) + solution.check_seconds,
        )

    def _made_canonical(
        self, problem: ProblemT, solution: Solution[Any, Any], certificate: Certificate, tol: float
    ) -> tuple[Solution[Any, Any], Certificate]:
        """The solution with its canonical model, and the certificate of that.

        This chooses among equally good models, and must not mend a wrong answer. So a solver keeps its own model if the
        canonical one is better by more than ``tol``, or would have another status.
        """
        reached = certificate.objective
        if solution.model is None or not reached:
            return solution, certificate
        with np.errstate(over="ignore", invalid="ignore"):
            model, objective = self.canonical(problem, solution.model, reached, tol)
        gain = 1 - objective / reached
        if model is solution.model or not gain >= -_ROUNDING:  # NaN, from an overflow, fails this too
            return solution, certificate
        verdict = Certificate.from_bounds(objective, certificate.bound, tol)
        if verdict.status is certificate.status and (verdict.status is Status.SOLVED or gain <= tol):
            return replace(solution, model=model), verdict
        if certificate.status is Status.SOLVED:  # its gap was within rounding of tol
            return solution, certificate
        note = f"the solver's own intercepts are scored, though others lower the objective by {100 * gain:.3g}%"
        return solution, replace(certificate, message=f"{certificate.message}; {note}")

    def check_target(self, formulation: Formulation) -> None:
        inspect.signature(_solver(formulation)).bind(None, **_arguments(formulation, None, {}))


def _solver(formulation: Formulation) -> Callable[..., Any]:
    return locate(formulation.target) if formulation.function is None else formulation.function


def _arguments(formulation: Formulation, tol: float | None, options: dict[str, Any]) -> dict[str, Any]:
    """The keyword arguments of a solver function. One with no use for ``tol`` may leave it out."""
    parameters = inspect.signature(_solver(formulation)).parameters.values()
    takes_tol = any(parameter.name == TOL.name or parameter.kind is parameter.VAR_KEYWORD for parameter in parameters)
    return {**formulation.arguments, **options, **({TOL.name: tol} if takes_tol else {})}


def _read_only(value: object) -> object:
    """The certificate and later solves read the same arrays, so a user's solver must not be able to change them."""
    if isinstance(value, DenseStack):
        return DenseStack(np.broadcast_to(value.matrices, value.shape))
    return np.broadcast_to(value, value.shape) if isinstance(value, np.ndarray) else value
