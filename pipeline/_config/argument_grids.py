"""``_grid_`` in a user's entry: arguments that take several values, and so are axes of that entry."""

import itertools
import json
import re
from collections import ChainMap
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from marginbench._config.spaces import Range, is_range, parse_range
from marginbench.tasks._common.checks import listed
from marginbench.tasks._common.errors import InputError

GRID = "_grid_"
_WORD = re.compile(r"(?!(null|true|false)$)[A-Za-z_][\w.-]*")

# The distinct values of each argument, by its name.
ArgumentSpace = Mapping[str, Sequence[Any]]


def argument_spaces(arguments: Mapping[str, Any]) -> list[ArgumentSpace]:
    """The spaces that the ``_grid_``s at any depth make together. There are several only if one of those is a list."""
    by_node, seen = [], set[str]()
    for node in _with_grids(arguments):
        if not node[GRID] and isinstance(node[GRID], list):
            raise InputError(f"{GRID} is an empty list, so nothing would run")
        by_node.append(spaces := [_space(given, node) for given in listed(node[GRID])])
        names = {name for space in spaces for name in space}
        for name in sorted(names & seen):
            raise InputError(f"{name} is under two {GRID}s; name each by its step in the outer one, as step__{name}")
        seen |= names
    return [dict(ChainMap(*reversed(spaces))) for spaces in itertools.product(*by_node)]


def all_values(spaces: Sequence[ArgumentSpace]) -> dict[str, list[Any]]:
    """The distinct values and ranges that each argument has in any of the spaces."""
    names = dict.fromkeys(name for space in spaces for name in space)
    return {name: _distinct(name, [value for space in spaces for value in space.get(name, ())]) for name in names}


def _space(given: Any, node: Mapping[str, Any]) -> dict[str, list[Any]]:
    if not isinstance(given, Mapping):
        raise InputError(f"{GRID} maps arguments to their values, as in {{C: [0.1, 10]}}, not {node[GRID]!r}")
    for name, values in given.items():
        if not isinstance(name, str) or not name.isidentifier() or name in ("_target_", GRID):
            raise InputError(f"{name!r} under {GRID} is not an argument's name; write a step's as in svc__C")
        if name in node:
            raise InputError(f"{name} is both an argument and under {GRID}; remove one")
        if values == []:
            raise InputError(f"{GRID} has an empty list for {name}, so nothing would run")
        if next(_with_grids(values), None) is not None:
            raise InputError(f"a value of {name} under {GRID} has a {GRID} of its own; list each combination instead")
        if isinstance(values, list) and any(map(is_range, values)):
            raise InputError(
                f"{name} under {GRID} has a range inside a list. Give the range alone, or make {GRID} a list of "
                f"spaces, one with the range and one with {name}'s other values"
            )
    return {
        name: [parse_range(name, values)] if is_range(values) else _distinct(name, listed(values))
        for name, values in given.items()
    }


def _distinct(name: str, values: list[Any]) -> list[Any]:
    by_text: dict[str, Any] = {}
    for value in values:
        if by_text.setdefault(text := value_label(value), value) != value:
            raise InputError(f"two different values of {name} under {GRID} would both show as {text}")
    return list(by_text.values())


def _with_grids(node: Any) -> Iterator[Mapping[str, Any]]:
    if isinstance(node, Mapping) and GRID in node:
        yield node
    for item in node.values() if isinstance(node, Mapping) else node if isinstance(node, list) else ():
        yield from _with_grids(item)


def with_values(node: Any, values: Mapping[str, Any]) -> Any:
    """The arguments as if they had been written with these values, and no ``_grid_``.

    An argument of a ``_grid_`` that ``values`` does not name gets no value from it.
    """
    if isinstance(node, list):
        return [with_values(item, values) for item in node]
    if not isinstance(node, Mapping):
        return node
    chosen = {name: values[name] for space in listed(node.get(GRID, [])) for name in space if name in values}
    return {**{key: with_values(item, values) for key, item in node.items() if key != GRID}, **chosen}


def arguments_label(values: Mapping[str, Any]) -> str | None:
    """Such as ``criterion=gini max_depth=3``."""
    return " ".join(f"{name}={value_label(values[name])}" for name in sorted(values)) or None


def value_label(value: Any) -> str:
    """An argument's value in a label. 1 and 1.0 stay apart, since ``max_features`` tells them apart."""
    if isinstance(value, Range):
        return str(value)
    if isinstance(value, list):
        return f"[{','.join(map(value_label, value))}]"
    if isinstance(value, Mapping):
        parts = ",".join(f"{key}:{value_label(item)}" for key, item in value.items() if key != "_target_")
        return f"{str(value['_target_']).rpartition('.')[2]}({parts})" if "_target_" in value else f"{{{parts}}}"
    return value if isinstance(value, str) and _WORD.fullmatch(value) else json.dumps(value, ensure_ascii=False)
