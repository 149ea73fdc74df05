"""Undoing what a run changes in the calling program, which may go on to run another."""

import logging
import sys
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from importlib import invalidate_caches
from pathlib import Path

from marginbench._plan.live_objects import script_folders
from marginbench._run.cluster.connection import NOISY_LOGGERS
from marginbench.tasks._common.catalog import locate


@contextmanager
def left_as_found(code_folders: Iterable[str]) -> Iterator[None]:
    """Restore the import path, Dask's log levels and the warning filters, and forget the user's code.

    Before the next run, a class may be defined again, a module in ``code_folders`` may be edited, and another folder
    may bring a module of the same name. Modules that the program imported itself stay as they are.
    """
    path, modules = list(sys.path), set(sys.modules)
    levels = {logger: logger.level for logger in map(logging.getLogger, NOISY_LOGGERS)}
    locate.cache_clear()
    invalidate_caches()
    try:
        with warnings.catch_warnings():
            yield
    finally:
        folders = {Path(folder).resolve() for folder in code_folders}.union(script_folders())
        for name in [name for name in sys.modules.keys() - modules if _comes_from(name, folders)]:
            del sys.modules[name]
        sys.path[:] = path
        locate.cache_clear()
        for logger, level in levels.items():
            logger.setLevel(level)


def _comes_from(module: str, folders: set[Path]) -> bool:
    """Whether the module's top package lies right in one of the folders. A virtual environment may lie deeper."""
    package = module.partition(".")[0]
    spec = None if package == "marginbench" else getattr(sys.modules.get(package), "__spec__", None)
    place = spec and next(iter(spec.submodule_search_locations or ()), spec.has_location and spec.origin)
    return bool(place) and Path(str(place)).parent.resolve() in folders
