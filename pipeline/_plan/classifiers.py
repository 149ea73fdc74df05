"""What a user's classifier is given on one dataset. It is decided before any solve, since keys must hold it."""

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from marginbench._config.grids import Grid
from marginbench.tasks._data.dataset import Dataset
from marginbench.tasks._data.formats.cells import canonical
from marginbench.tasks._families._base.formulation import Formulation
from marginbench.tasks._families.classifier.family import CLASSIFIER
from marginbench.tasks._families.classifier.labels import class_weights, with_labels

_WHOLE = re.compile(r"0|-?[1-9][0-9]{0,17}")  # one spelling for each number, within 64 bits
# A class with this many rows is in every training part of a stratified split, inner ones too.
_SURE_ROWS = 10


def on_dataset(formulation: Formulation, grid: Grid, dataset: Dataset) -> Formulation:
    """A user's classifier with its labels for the dataset's classes, and with what its key says of its scoring."""
    if grid.family is not CLASSIFIER:
        return formulation
    labels = _labels(dataset, formulation.arguments, drawn=grid.dataset.synthetic is not None)
    classes = {*grid.sizes.get("classes", ()), grid.base["classes"]} if grid.sizes else {len(labels)}
    # Keys without this mark may stand for an AUC or an attack that took three pairs of classes for three classes.
    mark = " pairs" if 3 in classes and CLASSIFIER.may_score_pairs(formulation) else ""
    as_numbered = grid.dataset.synthetic is not None or (
        list(labels.values()) == list(range(len(labels))) and not grid.sizes and not _may_lack_class(dataset)
    )
    return replace(
        formulation,
        arguments=with_labels(formulation.arguments, labels),
        labels={} if as_numbered else labels,
        bounded="bound" not in CLASSIFIER.never_evaluated(formulation),
        revision=formulation.revision + mark,
    )


def _labels(dataset: Dataset, arguments: Mapping[str, Any], *, drawn: bool) -> dict[str, int]:
    """Each class's label, by its name: its own whole number, or else its position among the sorted classes."""
    words = list(map(canonical, dataset.class_names))
    values: list[Any] = words
    if dataset.numbered_classes:
        values = list(map(list(map(canonical, dataset.numbered_classes)).index, words))
    elif all(map(_WHOLE.fullmatch, words)):
        values = list(map(int, words))
    positions = np.argsort(np.argsort(values)).tolist()
    weighted = {label for weights in class_weights(arguments) for label in weights}
    # Weights for 0 and 1 can only mean positions where the classes are 1 and 2.
    by_position = drawn or values is words or (weighted - set(values) and weighted <= set(positions))
    return dict(zip(dataset.class_names, positions if by_position else values, strict=True))


def _may_lack_class(dataset: Dataset) -> bool:
    """Whether some training part may have no row of a class, so that the later classes get other numbers there."""
    counts = np.bincount(dataset.labels[: len(dataset.labels) - dataset.n_test], minlength=len(dataset.class_names))
    return len(counts) > 2 and (dataset.groups is not None or bool(counts.min() < _SURE_ROWS))
