"""The lists and mappings among a user's arguments. Each is one argument, though it may be meant as values to try."""

from collections.abc import Iterator, Mapping, ValuesView
from typing import Any


def list_arguments(node: Any) -> Iterator[tuple[Mapping[str, Any], str]]:
    """Each ``_target_``, at any depth, with the name of each argument that is a list or a mapping of plain values."""
    for key, value in node.items() if isinstance(node, Mapping) else enumerate(node) if isinstance(node, list) else ():
        items = value.values() if isinstance(value, Mapping) and "_target_" not in value else value
        plain = isinstance(items, list | ValuesView) and items and not any(isinstance(v, Mapping | list) for v in items)
        if plain and isinstance(node, Mapping) and "_target_" in node:
            yield node, str(key)
        yield from list_arguments(value)


def grid_advice(name: str, values: list[Any] | Mapping[str, Any]) -> str:
    if isinstance(values, Mapping):
        return f"To search a range, write `_grid_: {{{name}: {{low: LOW, high: HIGH}}}}`."
    listed = ", ".join("null" if value is None else str(value) for value in values)
    return f"To try each value, write `_grid_: {{{name}: [{listed}]}}`."
