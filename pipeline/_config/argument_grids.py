"""``_grid_`` in a user's entry: arguments that take several values, and so are axes of that entry."""

import json
import re
from collections.abc import Iterator, Mapping
from typing import Any

from marginbench.tasks._common.checks import listed
from marginbench.tasks._common.errors import InputError

GRID = "_grid_"
_WORD = re.compile(r"(?!(null|true|false)$)[A-Za-z_][\w.-]*")


def argument_grid(arguments: Mapping[str, Any]) -> dict[str, list[Any]]:
    """The distinct values of each argument under a ``_grid_`` at any depth, by the argument's name."""
    found: dict[str, list[Any]] = {}
    for node in _with_grids(arguments):
        if not isinstance(node[GRID], Mapping):
            raise InputError(f"{GRID} maps arguments to their values, as in {{C: [0.1, 10]}}, not {node[GRID]!r}")
        for name, values in node[GRID].items():
            if not isinstance(name, str) or not name.isidentifier() or name in ("_target_", GRID):
                raise InputError(f"{name!r} under {GRID} is not an argument's name; write a step's as in svc__C")
            if name in node:
                raise InputError(f"{name} is both an argument and under {GRID}; remove one")
            if name in found:
                raise InputError(
                    f"{name} is under two {GRID}s; name each by its step in the outer one, as step__{name}"
                )
            found[name] = _distinct(name, listed(values))
    return found


def _distinct(name: str, values: list[Any]) -> list[Any]:
    if not values:
        raise InputError(f"{GRID} has an empty list for {name}, so nothing would run")
    if next(_with_grids(values), None) is not None:
        raise InputError(f"a value of {name} under {GRID} has a {GRID} of its own; list each combination instead")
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
    chosen = {name: values[name] for name in node.get(GRID, ()) if name in values}
    return {**{key: with_values(item, values) for key, item in node.items() if key != GRID}, **chosen}


def arguments_label(values: Mapping[str, Any]) -> str | None:
    """Such as ``criterion=gini max_depth=3``."""
    return " ".join(f"{name}={value_label(values[name])}" for name in sorted(values)) or None


def value_label(value: Any) -> str:
    """An argument's value in a label. 1 and 1.0 stay apart, since ``max_features`` tells them apart."""
    if isinstance(value, list):
        return f"[{','.join(map(value_label, value))}]"
    if isinstance(value, Mapping):
        parts = ",".join(f"{key}:{value_label(item)}" for key, item in value.items() if key != "_target_")
        return f"{str(value['_target_']).rpartition('.')[2]}({parts})" if "_target_" in value else f"{{{parts}}}"
    return value if isinstance(value, str) and _WORD.fullmatch(value) else json.dumps(value, ensure_ascii=False)
