"""Finding the classes that a user's entry names, which are the keys of a ``class_weight`` at any depth."""

from collections.abc import Iterator, Mapping
from copy import deepcopy
from typing import Any

from marginbench.tasks._families._base.axes import CLASS_WEIGHT


def class_weights(node: Any, name: str = "") -> Iterator[dict[Any, Any]]:
    """Each mapping from classes to weights in a config, also under ``svc__class_weight`` or in a search's list."""
    if isinstance(node, dict) and name.endswith(CLASS_WEIGHT.name) and "_target_" not in node:
        yield node
    elif isinstance(node, Mapping):
        for key, item in node.items():
            yield from class_weights(item, str(key))
    elif isinstance(node, list):
        for item in node:
            yield from class_weights(item, name)


def with_labels(arguments: Mapping[str, Any], new: Mapping[Any, int | None]) -> Mapping[str, Any]:
    """The arguments with each class under its ``new`` label. A class whose new label is None is left out."""
    arguments = deepcopy(arguments)
    # A YAML alias can put one mapping in two places, and it must be relabelled only once.
    for weights in {id(weights): weights for weights in class_weights(arguments)}.values():
        relabelled = {new.get(label, label): weight for label, weight in weights.items()}
        weights.clear()
        weights.update({label: weight for label, weight in relabelled.items() if label is not None})
    return arguments
