"""A distributed benchmarking pipeline for multiclass margin classifiers.

The names in ``__all__`` are the whole public Python interface: ``run``, ``load`` and those that ``tasks/__init__.pyi``
lists. Every worker imports this module, so they load on first use.
"""

from importlib import import_module as _import_module
from typing import TYPE_CHECKING

from marginbench import tasks as _tasks
from marginbench.tasks._common import moved_modules as _moved_modules

__version__ = "0.2.0"

if TYPE_CHECKING:
    from marginbench._api.interface import load as load
    from marginbench._api.interface import run as run
    from marginbench.tasks import *  # noqa: F403
else:
    __all__ = [*_tasks.__all__, "load", "run"]

    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module 'marginbench' has no attribute {name!r}")
        return getattr(_tasks if name in _tasks.__all__ else _import_module("marginbench._api.interface"), name)

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]


_moved_modules.install()
