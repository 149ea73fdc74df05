"""A distributed benchmarking pipeline for multiclass margin classifiers.

The names in ``__all__`` are the whole public Python interface. Every worker imports this module, so they load on
first use.
"""

from importlib import import_module
from typing import Any

__version__ = "0.1.0"

_HOMES = {
    "MKLClassifier": "_estimators.mkl",
    "RobustSVC": "_estimators.robust",
    "MKLModel": "_mkl.problem",
    "MKLMultipliers": "_mkl.problem",
    "MKLProblem": "_mkl.problem",
    "RobustModel": "_robust.problem",
    "RobustMultipliers": "_robust.problem",
    "RobustProblem": "_robust.problem",
    "Solution": "_solution",
    "InputError": "_errors",
    "MarginbenchError": "_errors",
}
__all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'marginbench' has no attribute {name!r}")
    return getattr(import_module(f"marginbench.tasks.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
