"""Checking the arguments that both estimators have: which solver to run, for how long, and on how many components."""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from marginbench.tasks._common.checks import whole
from marginbench.tasks._common.errors import InputError
from marginbench.tasks._declarations.axes import Stage
from marginbench.tasks._families._base.certified import CertifiedFamily
from marginbench.tasks._families._base.formulation import Formulation, shipped_formulation
from marginbench.tasks._families._base.monitor import IterationMonitor


def checked_formulation(given: Any, family: CertifiedFamily[Any], *, auto: str) -> Formulation:
    """The formulation that an estimator's argument stands for. ``auto`` is the name to use for "auto"."""
    if isinstance(given, str):
        return shipped_formulation(auto if given == "auto" else given, family.name)
    if not callable(given):
        raise InputError(f"formulation must be 'auto', a formulation's name or a solver function, not {given!r}")
    # A user's solver gets the whole problem. If it ignores a part, the certificate shows that.
    axes = tuple(axis.name for axis in family.optional_axes if axis.stage is Stage.PROBLEM)
    formulation = Formulation(name=_name_of(given), family=family.name, target="", axes=axes, function=given)
    try:
        family.check_target(formulation)
    except (TypeError, ValueError) as error:  # ValueError is for a callable whose signature Python cannot read
        raise InputError(
            f"formulation {formulation.name} cannot be called as solve(problem) or solve(problem, tol=...): {error}"
        ) from None
    return formulation


def checked_monitor(formulation: Formulation, max_iter: Any, verbose: Any) -> IterationMonitor:
    """A new monitor for one fit."""
    if not isinstance(verbose, int | np.integer | np.bool_) or verbose < 0:
        raise InputError(f"verbose must be True, False or a whole number of at least 0, not {verbose!r}")
    return IterationMonitor(max_iter=optional_count("max_iter", max_iter), verbose=bool(verbose), name=formulation.name)


def monitor_arguments(formulation: Formulation, monitor: IterationMonitor) -> dict[str, Any]:
    """The keyword arguments that pass ``max_iter`` and ``verbose`` on to the solver, if either is set."""
    wanted = {name: value for name, value in (("max_iter", monitor.max_iter), ("verbose", monitor.verbose)) if value}
    if formulation.function is None:
        return {"monitor": monitor} if wanted else {}
    parameters = inspect.signature(formulation.function).parameters
    if any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values()):
        return wanted
    # A solver with nothing to print does no harm, but a limit must not be dropped in silence.
    if "max_iter" in wanted and "max_iter" not in parameters:
        raise InputError(f"formulation {formulation.name} has no parameter max_iter; add one, or use max_iter=None")
    return {name: value for name, value in wanted.items() if name in parameters}


def optional_count(name: str, value: Any) -> int | None:
    """None, or a whole number of at least 1. It may be NumPy's, as in a grid from ``numpy.arange``."""
    if value is None:
        return None
    return whole(1)(name, int(value) if isinstance(value, np.integer) else value)


def _name_of(solver: Callable[..., Any]) -> str:
    if isinstance(solver, partial):
        return _name_of(solver.func)
    return getattr(solver, "__name__", type(solver).__name__)
