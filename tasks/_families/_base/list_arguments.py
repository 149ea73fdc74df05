"""The lists among a user's arguments. Each is one argument, though it may have been meant as values to try."""

from collections.abc import Iterator, Mapping
from typing import Any


def list_arguments(node: Any) -> Iterator[tuple[Mapping[str, Any], str]]:
    """Each ``_target_``, at any depth, with the name of each of its arguments that is a list of plain values."""
    for key, value in node.items() if isinstance(node, Mapping) else enumerate(node) if isinstance(node, list) else ():
        plain = isinstance(value, list) and value and not any(isinstance(item, Mapping | list) for item in value)
        if plain and isinstance(node, Mapping) and "_target_" in node:
            yield node, str(key)
        yield from list_arguments(value)


def grid_advice(name: str, values: list[Any]) -> str:
    listed = ", ".join("null" if value is None else str(value) for value in values)
    return f"To try each value, write `_grid_: {{{name}: [{listed}]}}`."
