"""The memory that this process may use, so that large work can choose a method or be refused in time."""

from marginbench.tasks._common import allowance
from marginbench.tasks._common.errors import TooLargeError

# The size of one float64, for estimates of an array's bytes.
FLOAT_BYTES = 8
# The most bytes of kernel values that are stored and not recomputed, and the most as a share of the memory limit.
# The rest of the memory is left to the solver.
STORED_BYTES = 1e9
_STORED_SHARE = 0.25

_limit: int | None = None


def set_limit(size: int | None) -> None:
    """Set the limit in bytes; None means all that the system allows this process."""
    global _limit
    _limit = size


def limit() -> int:
    """The limit in bytes."""
    return _limit if _limit is not None else int(min(allowance.shared_memory(), allowance.process_memory()))


def storable() -> float:
    """The most bytes of kernel values that are better kept than computed again."""
    return min(STORED_BYTES, limit() * _STORED_SHARE)


def may_store(size: float) -> bool:
    return size <= storable()


def require(size: float, what: str) -> None:
    """Raise TooLargeError if ``size``, the least bytes that the work ``what`` allocates, is past the limit."""
    if size > limit():
        raise TooLargeError(f"{what} needs at least {size / 1e6:,.0f} MB, and the limit is {limit() / 1e6:,.0f} MB")
