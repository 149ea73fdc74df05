"""Walking, merging and editing plain data of nested mappings and lists, such as a config."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

Place = tuple[Any, ...]  # the keys and positions that lead to a value


def texts(node: Any, place: Place = ()) -> Iterator[tuple[Place, str]]:
    """Each text with its place."""
    if isinstance(node, str):
        yield place, node
    elif isinstance(node, Mapping | list):
        for key, item in node.items() if isinstance(node, Mapping) else enumerate(node):
            yield from texts(item, (*place, key))


def with_texts(node: Any, change: Callable[[str], str]) -> Any:
    """A copy with each text changed. The keys of mappings stay as they are."""
    if isinstance(node, Mapping):
        return {key: with_texts(item, change) for key, item in node.items()}
    if isinstance(node, list):
        return [with_texts(item, change) for item in node]
    return change(node) if isinstance(node, str) else node


def value_at(node: Any, place: Iterable[Any]) -> Any:
    """The value at that place; None if there is none."""
    for key in place:
        try:
            node = node[key] if isinstance(node, Mapping | list) else None
        except (LookupError, TypeError):
            return None
    return node


def set_at(node: Any, place: Place, value: Any) -> None:
    """Replace the value at that place, whose mapping or list must exist."""
    value_at(node, place[:-1])[place[-1]] = value


def places(node: Mapping[Any, Any], above: Place = ()) -> Iterator[Place]:
    """The place of each key in nested mappings. A list counts as one value."""
    for key, item in node.items():
        yield (*above, key)
        if isinstance(item, Mapping):
            yield from places(item, (*above, key))


def merged(below: Any, above: Any) -> Any:
    """``above`` in place of ``below``, but key by key where both are mappings. Neither is changed."""
    if not isinstance(below, Mapping) or not isinstance(above, Mapping):
        return above
    return {**below, **{key: merged(below.get(key), item) for key, item in above.items()}}


def without(node: Mapping[Any, Any], is_dropped: Callable[[Place], bool], above: Place = ()) -> dict[Any, Any]:
    """Nested mappings without the values at some places. A mapping may end up empty."""
    return {
        key: without(item, is_dropped, (*above, key)) if isinstance(item, Mapping) else item
        for key, item in node.items()
        if not is_dropped((*above, key))
    }
