"""The errors that marginbench raises on purpose."""

from collections.abc import Iterable
from difflib import get_close_matches


class MarginbenchError(Exception):
    """The base of marginbench's errors. The message is one that a user can act on, without a traceback.

    Examples
    --------
    >>> from marginbench import InputError, MarginbenchError
    >>> issubclass(InputError, MarginbenchError)
    True
    """


class InputError(MarginbenchError, ValueError):
    """Bad data, config or arguments. It is also a ``ValueError``.

    Examples
    --------
    >>> from marginbench import InputError, RobustSVC
    >>> try:
    ...     RobustSVC(nu=2).fit([[0], [1]], [0, 1])
    ... except InputError as error:
    ...     print(error)
    nu must be a finite number above 0 and at most 1, not 2; it may also be auto
    """


class TooLargeError(MarginbenchError, MemoryError):
    """Work that plainly cannot fit in memory, refused before it allocates."""


def unknown(what: str, name: object, allowed: Iterable[str]) -> InputError:
    """The error for a name that is not one of ``allowed``."""
    names = list(allowed)
    close = get_close_matches(str(name), names, n=1)
    hint = f" (did you mean {close[0]!r}?)" if close else ""
    return InputError(f"unknown {what} {name!r}{hint}; allowed: {', '.join(names)}")
