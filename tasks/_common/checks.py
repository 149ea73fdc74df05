"""Checks for single values of a config or an estimator's arguments.

A check takes the name to blame and the value. It raises InputError, or returns the value in one spelling, so that 1
and 1.0 give the same result key.
"""

import math
import operator
import re
import sys
from collections.abc import Callable
from numbers import Real
from typing import Any, TypeVar

from marginbench.tasks._common.errors import InputError, unknown

T = TypeVar("T")
Check = Callable[[str, Any], T]

_QUOTED_VALUE = re.compile(r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)(e[-+]?[0-9]+)?|true|false", re.IGNORECASE)


def shown(value: Any) -> str:
    """A refused value for a message. It names the quotes that made text of a number or a Boolean."""
    if isinstance(value, str) and _QUOTED_VALUE.fullmatch(value.strip()):
        return f"the text {value!r} (write it without quotes)"
    return repr(value)


def number(
    *,
    above: float | None = None,
    at_least: float | None = None,
    below: float | None = None,
    at_most: float | None = None,
) -> Check[float]:
    """A check for a finite number within the given bounds."""
    bounds = [
        ("above", operator.gt, above),
        ("of at least", operator.ge, at_least),
        ("below", operator.lt, below),
        ("at most", operator.le, at_most),
    ]
    tests = [(test, bound) for _, test, bound in bounds if bound is not None]
    wanted = " and ".join(f"{words} {bound:g}" for words, _, bound in bounds if bound is not None)

    def check(key: str, value: Any) -> float:
        if not _is_finite(value) or not all(test(value, bound) for test, bound in tests):
            raise InputError(f"{key} must be a finite number{wanted and ' '}{wanted}, not {shown(value)}")
        return float(value) + 0.0  # adding zero turns -0.0 into 0.0

    return check


positive = number(above=0)


def _is_finite(value: Any) -> bool:
    # Compared, not converted, because a Python integer can be too large for a float.
    size = abs(value if isinstance(value, int) else float(value)) if isinstance(value, Real) else float("nan")
    return not isinstance(value, bool) and size <= sys.float_info.max


def whole(least: int) -> Check[int]:
    def check(key: str, value: Any) -> int:
        if type(value) is not int or not least <= value < 2**63:
            raise InputError(f"{key} must be a whole number of at least {least}, not {shown(value)}")
        return value

    return check


def one_of(*allowed: str) -> Check[str]:
    def check(key: str, value: Any) -> str:
        if value not in allowed:
            raise unknown(key, value, allowed)
        return value

    return check


def or_word(check: Check[T], word: str | None) -> Check[Any]:
    """``check``, widened to accept one word, or null, as it is."""

    def wider(key: str, value: Any) -> Any:
        try:
            return value if value == word else check(key, value)
        except InputError as error:
            raise InputError(f"{error}; it may also be {word or 'null'}") from None

    return wider


def or_infinity(check: Check[float]) -> Check[float]:
    """``check``, widened to accept infinity. YAML spells that .inf, and leaves the usual spellings as text."""

    def wider(key: str, value: Any) -> float:
        if isinstance(value, Real | str) and str(value).lower().lstrip("+.") in ("inf", "infinity"):
            return math.inf
        return or_word(check, "inf")(key, value)

    return wider


def optional(check: Check[T]) -> Check[T | None]:
    return or_word(check, None)


def flag(key: str, value: Any) -> bool:
    if not isinstance(value, bool):
        raise InputError(f"{key} must be true or false, not {shown(value)}")
    return value


def text(key: str, value: Any) -> str:
    if type(value) not in (str, int, float) or not str(value).strip():
        raise InputError(f"{key} must be text, not {value!r}")
    return str(value)


def listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def each(key: str, value: Any, check: Check[T], *, may_be_empty: bool = False) -> tuple[T, ...]:
    """The distinct checked values of a key that takes one value or a list."""
    if value == [] and not may_be_empty:
        raise InputError(f"{key} is an empty list, so nothing would run; give it at least one value")
    return tuple(dict.fromkeys(check(key, item) for item in listed(value)))
