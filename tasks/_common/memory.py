"""The memory that this process may use, so that large work can choose a method or be refused in time."""

from functools import cache

import psutil

from marginbench.tasks._common.errors import TooLargeError

_limit: int | None = None


def set_limit(size: int | None) -> None:
    """Set the limit in bytes; None means the machine's memory."""
    global _limit
    _limit = size


def limit() -> int:
    return _limit if _limit is not None else _machine()


@cache
def _machine() -> int:
    return psutil.virtual_memory().total


def require(size: float, what: str) -> None:
    """Refuse ``what`` if ``size``, a lower bound on the bytes that it allocates, is past the limit."""
    if size > limit():
        raise TooLargeError(f"{what} needs at least {size / 1e6:,.0f} MB, and the limit is {limit() / 1e6:,.0f} MB")
