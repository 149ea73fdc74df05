"""The memory that this process may use, so that large work can choose a method or be refused in time."""

from functools import cache

import psutil

from marginbench.tasks._common.errors import TooLargeError

# The size of one float64, for estimates of an array's bytes.
FLOAT_BYTES = 8
# The most bytes of kernel values that are stored and not recomputed, and the most as a share of the memory limit.
# The rest of the memory is left to the solver.
STORED_BYTES = 1e9
_STORED_SHARE = 0.25

_limit: int | None = None


def set_limit(size: int | None) -> None:
    """Set the limit in bytes; None means the machine's memory."""
    global _limit
    _limit = size


def limit() -> int:
    """The limit in bytes."""
    return _limit if _limit is not None else _machine_memory()


@cache
def _machine_memory() -> int:
    return psutil.virtual_memory().total


def may_store(size: float) -> bool:
    """Whether that many bytes of kernel values are better kept than computed again."""
    return size <= min(STORED_BYTES, limit() * _STORED_SHARE)


def require(size: float, what: str) -> None:
    """Raise TooLargeError if ``size``, the least bytes that the work ``what`` allocates, is past the limit."""
    if size > limit():
        raise TooLargeError(f"{what} needs at least {size / 1e6:,.0f} MB, and the limit is {limit() / 1e6:,.0f} MB")
