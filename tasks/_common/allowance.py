"""The memory and the cores that this process is allowed, which in a container or a job are less than the machine's.

psutil knows nothing of Linux's cgroups, and Dask overlooks those between a process and the root, such as a job's.
"""

import math
import os
import re
import sys
from functools import cache
from pathlib import Path

import psutil

_MEMBERSHIP, _CGROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


@cache
def shared_memory() -> int:
    """The bytes that this process and all that it starts may use between them."""
    # Past memory.high a process is not killed, but it nearly stops.
    sizes = [_read(group / name) for group in _groups("") for name in ("memory.max", "memory.high")]
    for group in _groups("memory"):
        sizes.append(_read(group / "memory.limit_in_bytes"))
        # Version 1 also tells the limit of the groups that a container hides.
        sizes += re.findall(r"^hierarchical_memory_limit (\d+)", _read(group / "memory.stat"), re.MULTILINE)
    # Linux does not enforce RLIMIT_RSS, but Slurm sets it to the job's memory, even where it makes no cgroup.
    return int(min(psutil.virtual_memory().total, *map(int, filter(_is_limit, sizes)), _soft_limit("RLIMIT_RSS")))


def process_memory() -> float:
    """The bytes that each process may allocate, as ``ulimit`` sets them; infinite if there is no such limit."""
    return min(_soft_limit("RLIMIT_AS"), _soft_limit("RLIMIT_DATA"), _soft_limit("RLIMIT_RSS"))


@cache
def granted_cores() -> float:
    """The whole cores of a cgroup's quota, rounded up, or of a Slurm job; infinite if there is neither.

    Dask and Numba already go by the cores that the process is bound to.
    """
    quotas = [_read(group / "cpu.max").partition(" ")[::2] for group in _groups("")]
    quotas += [(_read(group / "cpu.cfs_quota_us"), _read(group / "cpu.cfs_period_us")) for group in _groups("cpu")]
    quotas.append((os.environ.get("SLURM_CPUS_ON_NODE", ""), "1"))
    cores = [math.ceil(int(quota) / int(period)) for quota, period in quotas if _is_limit(quota) and _is_limit(period)]
    return min(cores, default=math.inf)


def _groups(controller: str) -> list[Path]:
    """The folders of this process's cgroup and of those around it: of a controller of version 1, or "" for version 2.

    A container sees its own group at the root, and the other folders do not exist there.
    """
    for line in _read(_MEMBERSHIP).splitlines():
        _, controllers, path = line.split(":", 2)
        if controller in controllers.split(","):
            inside = Path(path.lstrip("/"))
            return [_CGROUPS / controller / part for part in (inside, *inside.parents)]
    return []


def _is_limit(text: str) -> bool:
    """Whether the text is a positive number. ``max`` and ``-1`` mean that there is no limit."""
    return text.isdecimal() and int(text) > 0


def _read(file: Path) -> str:
    try:
        return file.read_text(encoding="utf-8", errors="surrogateescape").strip()
    except OSError:
        return ""


def _soft_limit(name: str) -> float:
    if sys.platform == "win32":
        return math.inf
    import resource

    size = resource.getrlimit(getattr(resource, name))[0]
    return size if size > 0 and size != resource.RLIM_INFINITY else math.inf
