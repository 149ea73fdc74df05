"""Raising the driver's limit on open files, which starts at 256 on macOS and often at 1,024 on Linux."""

import sys
from contextlib import suppress

import psutil

from marginbench.tasks._common.errors import InputError

# The descriptors that the driver holds for each worker: its scheduler's connections, and a local worker's pipes.
FOR_LOCAL_WORKER = 11
FOR_QUEUED_WORKER = 4
_FOR_THE_REST = 40  # the scheduler's own, the ledger, MLflow's process and the files being written
_HEADROOM = 2  # more are open for a moment while workers start or are replaced


def make_room(workers: int, *, each: int) -> None:
    """Raise the soft limit to fit ``each`` more descriptors for every worker. It is never lowered."""
    if sys.platform == "win32":  # where sockets and pipes have no such limit
        return
    import resource

    others = psutil.Process().num_fds() + _FOR_THE_REST
    needed = others + workers * each
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    roomy = _HEADROOM * needed if hard == resource.RLIM_INFINITY else min(_HEADROOM * needed, hard)
    for wanted in (max(roomy, needed), needed):
        if soft == resource.RLIM_INFINITY or soft >= wanted:
            return
        with suppress(ValueError, OSError):  # macOS has a ceiling of its own, below a hard limit that is infinite
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
            return
    if hard == resource.RLIM_INFINITY or hard >= needed:
        allowed, remedy = "fewer", "Lower cluster.workers, or have the system's limit for each process raised"
    else:
        allowed, remedy = f"{hard:,}", "Have the hard limit (ulimit -Hn) raised"
        if (fitting := (hard - others) // each) > 0:
            remedy += f", or set cluster.workers to at most {fitting}"
    raise InputError(
        f"cluster.workers={workers} needs about {needed:,} open files, and the system allows {allowed}. {remedy}"
    )
