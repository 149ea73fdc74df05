"""A distributed benchmarking pipeline for multiclass margin classifiers.

The names in ``__all__`` are the whole public Python interface, and ``tasks/__init__.pyi`` lists them. Every worker
imports this module, so they load on first use.
"""

from typing import TYPE_CHECKING

from marginbench import tasks as _tasks
from marginbench.tasks._released import import_paths as _import_paths

__version__ = "0.1.0"

if TYPE_CHECKING:
    from marginbench.tasks import *  # noqa: F403
else:
    __all__ = list(_tasks.__all__)

    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module 'marginbench' has no attribute {name!r}")
        return getattr(_tasks, name)

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]


_import_paths.install()
