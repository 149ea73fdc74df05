"""What a search may try: ranges, spaces of lists and ranges, and the key ``search``."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from marginbench.tasks._common.checks import Check, flag, number, one_of, optional, whole
from marginbench.tasks._common.errors import InputError, unknown

K = TypeVar("K")

RANDOM, TPE = SAMPLERS = ("random", "tpe")
EXAMPLE_RANGE = "{low: 0.01, high: 100, log: true}"
_RANGE_KEYS = ("low", "high", "log")


@dataclass(frozen=True, kw_only=True)
class Range:
    """The numbers from ``low`` to ``high``, both included. If both are integers, only whole numbers.

    It stands alone in the list of a setting's values.
    """

    low: float
    high: float
    log: bool = False

    @property
    def is_whole(self) -> bool:
        return isinstance(self.low, int) and isinstance(self.high, int)

    def __str__(self) -> str:
        return f"{self.low!r}..{self.high!r}" + "(log)" * self.log


@dataclass(frozen=True, kw_only=True)
class Search:
    """How many candidates each method gets on each fold, and what proposes them."""

    budget: int
    sampler: str


def parse_search(data: Mapping[str, Any]) -> Search | None:
    budget = optional(whole(1))("search.budget", data["budget"])
    sampler = one_of(*SAMPLERS)("search.sampler", data["sampler"])
    return None if budget is None else Search(budget=budget, sampler=sampler)


def is_range(value: Any) -> bool:
    """Whether a config's value is meant as a range, even if it is a faulty one."""
    return isinstance(value, Mapping) and "_target_" not in value and ("low" in value or "high" in value)


def is_distribution(value: Any) -> bool:
    """Whether it is one of SciPy's or Optuna's, as other libraries' searches take in place of a range."""
    return hasattr(value, "rvs") or getattr(value, "__module__", None) == "optuna.distributions"


def parse_range(name: str, value: Mapping[str, Any], check: Check[Any] | None = None) -> Range:
    """``check`` is an axis's, which both ends must pass, and which decides their type."""
    for key in value.keys() - set(_RANGE_KEYS):
        raise unknown(f"key in the range of {name},", key, _RANGE_KEYS)
    if not {"low", "high"} <= value.keys():
        raise InputError(f"the range of {name} needs both ends, as in {EXAMPLE_RANGE}")
    given = {f"{name}.{end}": value[end] for end in ("low", "high")}
    low, high = (number()(key, end) for key, end in given.items())
    if check or all(type(end) is int for end in given.values()):
        low, high = (check(key, end) if check else end for key, end in given.items())
    if not low < high:
        raise InputError(f"the range of {name} needs low below high, not {low} and {high}")
    if (log := flag(f"{name}.log", value.get("log", False))) and low <= 0:
        raise InputError(f"the range of {name} has log: true, so low must be above 0, not {low}")
    return Range(low=low, high=high, log=log)


def range_in(values: Sequence[Any]) -> Range | None:
    return values[0] if len(values) == 1 and isinstance(values[0], Range) else None


def varies(values: Sequence[Any]) -> bool:
    return len(values) > 1 or range_in(values) is not None


def size_of(space: Mapping[Any, Sequence[Any]]) -> float:
    """The number of its combinations, which is infinite with a range of real numbers."""
    spans = [(range_in(values), len(values)) for values in space.values()]
    if any(span and not span.is_whole for span, _ in spans):
        return math.inf
    return math.prod(span.high - span.low + 1 if span else count for span, count in spans)


def combinations(space: Mapping[K, Sequence[Any]]) -> Iterator[dict[K, Any]]:
    """Every way to give each setting one of its values. The last varies fastest. A range must be of whole numbers."""
    lists = (range(int(span.low), int(span.high) + 1) if (span := range_in(v)) else v for v in space.values())
    return (dict(zip(space, chosen, strict=True)) for chosen in itertools.product(*lists))


def covering(space: Mapping[K, Sequence[Any]]) -> list[dict[K, Any]]:
    """A few combinations that between them have every listed value, and both ends of every range."""
    lists = {key: (span.low, span.high) if (span := range_in(v)) else v for key, v in space.items()}
    count = max(map(len, lists.values()), default=1)
    return [{key: values[at % len(values)] for key, values in lists.items()} for at in range(count)]
