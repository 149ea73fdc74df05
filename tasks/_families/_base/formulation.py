"""A named way to fit a model, and running one under the certificate."""

import inspect
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from marginbench.tasks._common.catalog import catalog, locate
from marginbench.tasks._common.errors import InputError, unknown
from marginbench.tasks._families._base.solution import Certificate, Solution
from marginbench.tasks._families.robust.ties import tie_fused_classes

_CERTIFICATES = {
    "robust": "marginbench.tasks._families.robust.certificate.certify",
    "mkl": "marginbench.tasks._families.mkl.certificate.certify",
}


@dataclass(frozen=True, kw_only=True)
class Formulation:
    """An entry of ``conf/catalog/formulations.yaml``, or a user's.

    Attributes:
        family: ``robust`` or ``mkl`` for a solver; ``baseline`` for a classifier on the mean kernel; ``classifier``
            for one on the features.
        target: The dotted name of the solver function or the classifier.
        axes: The grid axes that it uses beyond those of its whole family.
        arguments: Further keyword arguments for the target.
        revision: Changes whenever its results would: declared for ours, a hash of the source for a user's.
        mean_kernel: An MKL formulation for one kernel, which is given the unweighted mean of several.
        shipped: Whether it is one of ours.
    """

    name: str
    family: str
    target: str
    axes: tuple[str, ...] = ()
    arguments: Mapping[str, Any] = field(default_factory=dict)
    revision: str = ""
    mean_kernel: bool = False
    shipped: bool = False


@dataclass(frozen=True, kw_only=True, eq=False)
class Outcome:
    """A solution with its certificate and the CPU time of each."""

    solution: Solution[Any, Any]
    certificate: Certificate
    solve_seconds: float
    certify_seconds: float


def shipped_formulation(name: str, family: str | None = None) -> Formulation:
    entries = {key: entry for key, entry in catalog("formulations").items() if family in (None, entry["family"])}
    if name not in entries:
        raise unknown("formulation", name, entries)
    entry = entries[name]
    return Formulation(
        name=name,
        family=entry["family"],
        target=entry["_target_"],
        axes=tuple(entry["axes"]),
        revision=str(entry["revision"]),
        mean_kernel=entry.get("mean_kernel", False),
        shipped=True,
    )


def solver_arguments(formulation: Formulation, *, tol: float, **options: Any) -> dict[str, Any]:
    """The keyword arguments of a solver function. One with no use for ``tol`` may leave it out."""
    parameters = inspect.signature(locate(formulation.target)).parameters.values()
    if any(parameter.name == "tol" or parameter.kind is parameter.VAR_KEYWORD for parameter in parameters):
        options["tol"] = tol
    return {**formulation.arguments, **options}


def solve_certified(formulation: Formulation, problem: Any, *, tol: float, **options: Any) -> Outcome:
    """Call ``target(problem, tol=tol, **options)`` and judge what it returns."""
    from marginbench.tasks._common.jit import compile_seconds  # the driver reads this module, and has no use for Numba

    solve, certify = locate(formulation.target), locate(_CERTIFICATES[formulation.family])
    arguments = solver_arguments(formulation, tol=tol, **options)
    # No warm-up reaches every compiled loop, and a first call's compilation is no part of solving.
    start = time.process_time() - compile_seconds()
    solution = solve(problem, **arguments)
    solved = time.process_time()
    seconds = solved - compile_seconds() - start
    if not isinstance(solution, Solution):
        raise InputError(f"{formulation.name} returned a {type(solution).__name__}, not a marginbench.Solution")
    certificate = certify(problem, solution, tol)
    if formulation.shipped and formulation.family == "robust":
        solution, certificate = tie_fused_classes(problem, solution, certificate, tol)
    return Outcome(
        solution=solution,
        certificate=certificate,
        solve_seconds=max(0.0, seconds - solution.build_seconds - solution.check_seconds),
        certify_seconds=time.process_time() - solved + solution.check_seconds,
    )
