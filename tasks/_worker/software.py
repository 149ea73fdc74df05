"""The software that a solve's time depends on, beside marginbench's own solvers."""

import platform
import time
from dataclasses import dataclass
from functools import cache
from importlib import import_module, metadata
from pathlib import Path

from threadpoolctl import threadpool_info

# The revision of how solves are timed. Times with different revisions are marked wherever they meet.
TIMING_METHOD = 2
NUMERICAL_LIBRARIES = ("numpy", "scipy", "scikit-learn", "numba", "cvxpy", "scs", "clarabel")
_TICKS_TRIED = 3


@dataclass(frozen=True, kw_only=True)
class Software:
    """What one process computes with.

    Attributes:
        python: The interpreter's version.
        blas: The BLAS libraries of NumPy and SciPy, as in ``openblas 0.3.30``.
        libraries: The installed numerical libraries, as in ``numpy 2.4.6, scipy 1.17.1``.
    """

    python: str
    blas: str
    libraries: str

    @property
    def versions(self) -> dict[str, str]:
        """Each part's version, by its name."""
        libraries = dict(entry.partition(" ")[::2] for entry in self.libraries.split(", "))
        return {"Python": self.python, "BLAS": self.blas, **libraries}

    def differences(self, other: "Software") -> list[str]:
        """Such as ``numpy 2.3.1, not 2.4.6``, for each part in which this is not like ``other``."""
        versions, others = self.versions, other.versions
        return [
            f"{name} {versions.get(name, 'missing')}, not {others.get(name, 'missing')}"
            for name in versions | others
            if versions.get(name) != others.get(name)
        ]


@cache
def installed_software() -> Software:
    libraries = ", ".join(f"{name} {version}" for name, version in installed_versions(*NUMERICAL_LIBRARIES).items())
    return Software(python=platform.python_version(), blas=_blas(), libraries=libraries)


def installed_versions(*packages: str) -> dict[str, str]:
    found = {name: next(iter(metadata.distributions(name=name)), None) for name in packages}
    return {name: distribution.version for name, distribution in found.items() if distribution}


def _blas() -> str:
    import_module("scipy.linalg")  # which loads its BLAS, and NumPy's
    names = {
        f"{pool['internal_api']} {pool['version']}"
        for pool in threadpool_info()
        if pool["user_api"] == "blas" and not _is_from_another_wheel(Path(pool["filepath"]))
    }
    # threadpoolctl does not see every BLAS, such as Apple's Accelerate.
    return (
        " + ".join(sorted(names)) or import_module("numpy").show_config("dicts")["Build Dependencies"]["blas"]["name"]
    )


def _is_from_another_wheel(library: Path) -> bool:
    """Whether a wheel such as SCS's brought the library. Counting it would make the answer depend on past imports."""
    return "site-packages" in library.parts and not any(part.startswith(("numpy", "scipy")) for part in library.parts)


@cache
def clock_tick() -> float:
    """The least step of the CPU clock in seconds, to the microsecond.

    It is measured, because Windows declares 100 ns for a clock that moves every 15.6 ms.
    """

    def step() -> float:
        start = time.process_time()
        while (now := time.process_time()) == start:
            pass
        return now - start

    return max(round(min(step() for _ in range(_TICKS_TRIED)), 6), 1e-6)
