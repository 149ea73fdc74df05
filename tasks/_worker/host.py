"""Facts about the machine and the process that a result came from."""

import hashlib
import platform
import re
import socket
import sys
from datetime import UTC, datetime
from functools import cache
from importlib import metadata
from pathlib import Path

import psutil

import marginbench
from marginbench.tasks._worker.answer import Instruments, Provenance
from marginbench.tasks._worker.software import TIMING_METHOD, clock_tick, installed_software

_LINUX = sys.platform == "linux"
_earlier_peak_mb = _uncounted_mb = 0.0  # see leave_out


def provenance(*, limit_seconds: float, limit_mb: float) -> Provenance:
    """For a fold-solve that has just finished here, under those limits."""
    return Provenance(
        limit_seconds=limit_seconds,
        limit_mb=limit_mb,
        host=socket.gethostname(),
        cpu=cpu_name(),
        version=marginbench.__version__,
        finished=datetime.now(UTC).isoformat(timespec="seconds"),
    )


def instruments() -> Instruments:
    return Instruments(
        software=installed_software(), timing_method=TIMING_METHOD, clock_tick=clock_tick(), exact_peak=_has_peak()
    )


@cache
def cpu_name() -> str:
    found = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text()) if _LINUX else None
    return found[1] if found else platform.processor() or platform.machine()


@cache
def release() -> str:
    """The version with a hash of the workers' code, which tells apart two checkouts under one version number."""
    root = Path(__file__).resolve().parents[1]
    code = hashlib.sha256(metadata.version("marginbench").encode())
    for path in sorted(root.rglob("*.py"), key=Path.as_posix):
        code.update(path.read_text(encoding="utf-8").encode())
    return f"{marginbench.__version__} (code {code.hexdigest()[:8]})"


def reset_peak() -> float:
    """Start a new measurement of peak memory, and return the resident size in MB."""
    global _earlier_peak_mb
    _earlier_peak_mb = 0.0
    if not _has_peak():
        return peak()
    _clear_peak()
    return _status_mb(b"VmRSS:") - _uncounted_mb


def peak() -> float:
    """The resident peak in MB since ``reset_peak``, which must be called first.

    Where the peak cannot be reset, this is the present size.
    """
    resident = _status_mb(b"VmHWM:") if _has_peak() else psutil.Process().memory_info().rss / 1e6
    return max(_earlier_peak_mb, resident - _uncounted_mb)


def leave_out(earlier_peak_mb: float, size_mb: float) -> float:
    """Measure on as if nothing had happened since the process had that peak and size. Returns all MB left out."""
    global _earlier_peak_mb, _uncounted_mb
    _uncounted_mb += max(reset_peak() - size_mb, 0.0)
    _earlier_peak_mb = earlier_peak_mb
    return _uncounted_mb


@cache
def _has_peak() -> bool:
    """Whether the peak can be reset. Only Linux can do that, and not in every sandbox."""
    try:
        if _LINUX:
            _clear_peak()
    except OSError:
        return False
    return _LINUX


def _clear_peak() -> None:
    with open("/proc/self/clear_refs", "wb", buffering=0) as file:
        file.write(b"5")


def _status_mb(field: bytes) -> float:
    with open("/proc/self/status", "rb", buffering=0) as file:
        return int(file.read().partition(field)[2].split(None, 1)[0]) * 1024 / 1e6
