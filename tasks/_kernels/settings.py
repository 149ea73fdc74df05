"""Checks on the value of each of a kernel's settings."""

import math
import re
from collections.abc import Iterable, Mapping
from numbers import Integral
from typing import Any

import numpy as np

from marginbench.tasks._common.checks import positive, shown
from marginbench.tasks._common.errors import InputError

# Far above any useful set, so that a mistyped count is refused before it fills the memory.
MAX_KERNELS = 10_000
# The range that ``widths: N`` spreads its N multiples of kappa over.
_BANK_RANGE = {"from": 2**-4, "to": 2**2}
# The settings that are text: what each must match, and how a message describes that. A motif has at most 7 letters
# because it is packed into a signed 64-bit integer.
_TEXT_FORMS = {
    "pattern": (r"x(\.*x){0,6}", "1 to 7 letters x with a dot for each gap, such as xxx or x..x"),
    "region": (r"whole|(first|last)[1-9][0-9]*", "whole, or an end such as first60 or last15"),
}


def setting_values(key: str, given: Any) -> list[Any]:
    """The checked values of a key that may hold a list, or for ``kappa`` and ``widths`` a geometric range."""
    if key == "widths" and is_whole(given):
        given = {**_BANK_RANGE, "count": given}
    if key in ("kappa", "widths") and isinstance(given, Mapping):
        given = _geometric(key, given)
    if not (values := as_list(given)):
        raise InputError(f"a kernel's {key} cannot be an empty list")
    return [_value(key, value) for value in values]


def _geometric(key: str, span: Mapping[str, Any]) -> list[float]:
    if set(span) != {"from", "to", "count"} or not is_whole(span["count"]) or span["count"] < 1:
        raise InputError(f"a range of {key} needs from, to and a count of at least 1, not {dict(span)!r}")
    check_count(span["count"])
    low, high = (math.log2(positive(key, span[end])) for end in ("from", "to"))
    powers = np.linspace(low, high, span["count"]) if span["count"] > 1 else [(low + high) / 2]
    # Rounded, because these enter a result's key, which must not depend on the platform's last digit.
    return [float(f"{2.0**power:.12g}") for power in powers]


def _value(key: str, value: Any) -> Any:
    if key == "kappa":
        return kappa_value(value)
    if key == "widths":
        return positive(key, value)
    if key == "degree":
        if not is_whole(value) or value < 1:
            raise InputError(f"degree is a whole number of at least 1, not {shown(value)}")
        return int(value)
    if key in _TEXT_FORMS:
        form, description = _TEXT_FORMS[key]
        if not re.fullmatch(form, str(value)):
            raise InputError(f"{key} is {description}, not {value!r}")
    return str(value)


def kappa_value(value: Any) -> float | None:
    """A checked RBF width; None stands for ``scale``."""
    if value is None or (isinstance(value, str) and value == "scale"):
        return None
    return positive("kappa, unless it is 'scale',", value)


def is_whole(value: Any) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool)


def as_list(value: Any) -> list[Any]:
    return list(value) if isinstance(value, Iterable) and not isinstance(value, str | Mapping) else [value]


def check_count(count: int) -> None:
    if count > MAX_KERNELS:
        raise InputError(f"a set holds at most {MAX_KERNELS:,} kernels, and this one has at least {count:,}")
