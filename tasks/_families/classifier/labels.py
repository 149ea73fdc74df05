"""What a user's classifier calls the classes: in ``y``, and in the keys of any ``class_weight`` in its entry."""

import re
from collections.abc import Iterator, Mapping
from copy import deepcopy
from typing import Any

import numpy as np

from marginbench.tasks._common.errors import unknown
from marginbench.tasks._data.dataset import Dataset
from marginbench.tasks._data.folds import class_counts
from marginbench.tasks._data.spelling import canonical
from marginbench.tasks._declarations.axes import CLASS_WEIGHT

_WHOLE = re.compile(r"0|-?[1-9][0-9]{0,17}")  # one spelling for each number, within 64 bits
_BOOLEANS = {**dict.fromkeys(("yes", "on"), "true"), **dict.fromkeys(("no", "off"), "false")}
# A class with this many rows is in every training part of a stratified split, inner ones too.
_SURE_ROWS = 10


def labelled(
    dataset: Dataset, arguments: Mapping[str, Any], *, drawn: bool
) -> tuple[dict[str, int], Mapping[str, Any]]:
    """Each class's label by its name, and the arguments with those labels as the keys of their class weights.

    A label is the class's own whole number, or else its position among the sorted classes.
    """

    words = list(map(canonical, dataset.class_names))
    values: list[Any] = words
    if dataset.numbered_classes:
        values = list(map(list(map(canonical, dataset.numbered_classes)).index, words))
    elif all(map(_WHOLE.fullmatch, words)):
        values = list(map(int, words))
    positions = np.argsort(np.argsort(values)).tolist()
    # YAML reads the keys yes and no as Booleans.
    spellings = {_BOOLEANS.get(word.lower(), word): code for code, word in enumerate(words)}
    spellings |= {str(name): code for names in (values, words) for code, name in enumerate(names)}
    keys = {key for weights in _class_weights(arguments) for key in weights}
    named = {key: spellings[word] for key in keys if (word := canonical(str(key))) in spellings}
    by_position = drawn or values is words
    if len(named) < len(keys) and len(set(named.values())) < len(words):
        # Weights for 0 and 1 can only mean positions where the classes are 1 and 2.
        if not (keys <= set(positions) or set(positions) <= keys):
            stray = min(keys - named.keys(), key=repr)
            raise unknown(f"class of dataset {dataset.name!r} under class_weight,", stray, dataset.class_names)
        by_position, named = True, {}
    labels = positions if by_position else values
    new = {key: labels[named[key]] if key in named else None for key in keys} if named else {}
    return dict(zip(dataset.class_names, labels, strict=True)), with_labels(arguments, new)


def may_lack_class(dataset: Dataset) -> bool:
    """Whether some training part may have no row of a class, so that the later classes get other numbers there."""
    counts = class_counts(dataset)
    return len(counts) > 2 and (dataset.groups is not None or bool(counts.min() < _SURE_ROWS))


def _class_weights(node: Any, name: str = "") -> Iterator[dict[Any, Any]]:
    """Each mapping from classes to weights in a config, also under ``svc__class_weight`` or in a search's list."""
    if isinstance(node, dict) and name.endswith(CLASS_WEIGHT.name) and "_target_" not in node:
        yield node
    elif isinstance(node, Mapping):
        for key, item in node.items():
            yield from _class_weights(item, str(key))
    elif isinstance(node, list):
        for item in node:
            yield from _class_weights(item, name)


def with_labels(arguments: Mapping[str, Any], new: Mapping[Any, int | None]) -> Mapping[str, Any]:
    """The arguments with each class under its ``new`` label. A class whose new label is None is left out."""
    arguments = deepcopy(arguments)
    # A YAML alias can put one mapping in two places, and it must be relabelled only once.
    for weights in {id(weights): weights for weights in _class_weights(arguments)}.values():
        relabelled = {new.get(label, label): weight for label, weight in weights.items()}
        weights.clear()
        weights.update({label: weight for label, weight in relabelled.items() if label is not None})
    return arguments
