"""A sweep's folder: its lock, and its record of the config and of the driver's environment."""

import os
import platform
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import psutil
import yaml
from filelock import FileLock, Timeout

from marginbench._store.contents import check_links
from marginbench._store.files import replacing
from marginbench._store.recorded import as_sweep_file
from marginbench.tasks._common.errors import InputError
from marginbench.tasks._families.registry import declared_revisions
from marginbench.tasks._worker.host import cpu_name
from marginbench.tasks._worker.software import NUMERICAL_LIBRARIES, installed_software, installed_versions

_PACKAGES = ("marginbench", *NUMERICAL_LIBRARIES, "dask", "distributed", "mlflow", "hydra-core", "pandas", "optuna")
_HEADER = "# The config of the latest run in this folder. `marginbench run` on this file resumes it.\n"


class BusyError(InputError):
    """Another driver holds the folder."""


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Hold the folder for one driver. The system lets go of the lock however the driver ends."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        check_links(folder)
        lock = FileLock(folder / ".lock").acquire(timeout=0.5)
    except Timeout:
        raise BusyError(f"another marginbench is running in {folder}; wait for it, or choose another output") from None
    except OSError as error:
        raise InputError(f"cannot use {folder} as the output folder: {error}") from error
    with lock:
        yield


def is_held(folder: Path) -> bool:
    """Whether a driver has the folder now. One that is just starting waits out this test."""
    try:
        if not (folder / ".lock").exists():  # and a reader must not make it
            return False
        with FileLock(folder / ".lock", timeout=0):
            return False
    except Timeout:
        return True
    except OSError:  # someone else's folder, or a read-only one
        return False


def write_config(folder: Path, config: Mapping[str, Any]) -> None:
    path = folder / "config.yaml"
    text = yaml.safe_dump(as_sweep_file(config), sort_keys=False, allow_unicode=True)
    # A sweep file of the user's own may have this name and place.
    if path.is_file() and not path.read_bytes().startswith(_HEADER.encode().strip()):
        path = folder / "config.resolved.yaml"
    with replacing(path) as temporary:
        temporary.write_text(_HEADER + text, encoding="utf-8")


def environment(libraries: Mapping[str, str] | None = None) -> dict[str, Any]:
    """The driver's machine and packages. ``libraries`` has the versions of those behind a sweep's ``_target_``s."""
    software = installed_software()
    return {
        "versions": {**installed_versions(*_PACKAGES), **(libraries or {})},
        "revisions": declared_revisions(),
        "python": software.python,
        "blas": software.blas,
        "platform": f"{platform.system()} {platform.machine()}",
        "cpu": cpu_name(),
        "cores": os.cpu_count(),
        "memory_gb": round(psutil.virtual_memory().total / 1e9, 1),
    }
