"""Checks for single config values. Each returns the value in one spelling, so that 1 and 1.0 give one key."""

import math
from collections.abc import Callable
from typing import Any

from marginbench.tasks._common.errors import InputError, unknown

Check = Callable[[str, Any], Any]


def number(wanted: str, test: Callable[[float], bool], *, words: tuple[str | None, ...] = ()) -> Check:
    def check(key: str, value: Any) -> Any:
        if value in words:
            return value
        if type(value) not in (int, float) or not (abs(value) < 1e300 and math.isfinite(value) and test(value)):
            raise _refusal(key, wanted, words, value)
        return float(value) + 0.0

    return check


def whole(least: int, *, words: tuple[str | None, ...] = ()) -> Check:
    def check(key: str, value: Any) -> Any:
        if value not in words and (type(value) is not int or not least <= value < 2**63):
            raise _refusal(key, f"a whole number of at least {least}", words, value)
        return value

    return check


def one_of(*allowed: str) -> Check:
    def check(key: str, value: Any) -> Any:
        if value not in allowed:
            raise unknown(key, value, allowed)
        return value

    return check


def flag(key: str, value: Any) -> bool:
    if not isinstance(value, bool):
        raise InputError(f"{key} must be true or false, not {value!r}")
    return value


def text(key: str, value: Any) -> str:
    if type(value) not in (str, int, float) or not str(value).strip():
        raise InputError(f"{key} must be text, not {value!r}")
    return str(value)


def listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def each(key: str, value: Any, check: Check, *, may_be_empty: bool = False) -> tuple[Any, ...]:
    """The distinct checked values of a key that takes one value or a list."""
    if value == [] and not may_be_empty:
        raise InputError(f"{key} is an empty list, so nothing would run; give it at least one value")
    return tuple(dict.fromkeys(check(key, item) for item in listed(value)))


def _refusal(key: str, wanted: str, words: tuple[str | None, ...], value: Any) -> InputError:
    others = "".join(f", or {word or 'null'}" for word in words)
    return InputError(f"{key} must be {wanted}{others}, not {value!r}")
