"""A distributed benchmarking pipeline for multiclass margin classifiers.

The names in ``__all__`` are the whole public Python interface. Every worker imports this module, so they load on
first use.
"""

from importlib import import_module
from typing import Any

__version__ = "0.1.0"

_HOMES = {
    "MKLClassifier": "_families.mkl.estimator",
    "RobustSVC": "_families.robust.estimator",
    "MKLModel": "_families.mkl.problem",
    "MKLMultipliers": "_families.mkl.problem",
    "MKLProblem": "_families.mkl.problem",
    "RobustModel": "_families.robust.problem",
    "RobustMultipliers": "_families.robust.problem",
    "RobustProblem": "_families.robust.problem",
    "Solution": "_families._base.solution",
    "InputError": "_common.errors",
    "MarginbenchError": "_common.errors",
}
__all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'marginbench' has no attribute {name!r}")
    return getattr(import_module(f"marginbench.tasks.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
