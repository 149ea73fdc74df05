"""Undoing what a run changes in the calling program, which may go on to run another."""

import logging
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import invalidate_caches
from pathlib import Path

from marginbench._run.cluster.connection import NOISY_LOGGERS
from marginbench.tasks._common.catalog import UNIMPORTABLE, locate


@contextmanager
def left_as_found() -> Iterator[None]:
    """Restore the import path, Dask's log levels and the warning filters, and forget the user's code.

    A notebook may define a class again, and the next sweep's folder may have another module of the same name.
    """
    path, modules = list(sys.path), set(sys.modules)
    levels = {logger: logger.level for logger in map(logging.getLogger, NOISY_LOGGERS)}
    locate.cache_clear()
    invalidate_caches()
    try:
        with warnings.catch_warnings():
            yield
    finally:
        added = [folder for folder in sys.path if folder not in path]
        for name in [name for name in sys.modules.keys() - modules if _comes_from(name, added)]:
            del sys.modules[name]
        sys.path[:] = path
        UNIMPORTABLE.clear()
        locate.cache_clear()
        for logger, level in levels.items():
            logger.setLevel(level)


def _comes_from(module: str, folders: list[str]) -> bool:
    """Whether the module's top package lies right in one of the folders. A virtual environment may lie deeper."""
    spec = getattr(sys.modules.get(module.partition(".")[0]), "__spec__", None)
    place = spec and next(iter(spec.submodule_search_locations or ()), spec.origin)
    return bool(place) and str(Path(str(place)).parent) in folders
