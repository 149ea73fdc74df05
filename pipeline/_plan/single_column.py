"""The held-out score of a dataset's best single column, which shows a column that gives the label away."""

import pickle
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from itertools import islice
from typing import Any

import numpy as np

from marginbench import __version__
from marginbench._config.grids import Grid
from marginbench._plan.plan import Plan
from marginbench.tasks._common.types import Bools, Floats, Ints
from marginbench.tasks._data.dataset import Dataset
from marginbench.tasks._data.examples import dense_rows
from marginbench.tasks._data.folds import split_rows
from marginbench.tasks._data.sampling import stratified_order
from marginbench.tasks._data.streams import stream
from marginbench.tasks._declarations.axes import SEED
from marginbench.tasks._declarations.class_totals import class_totals
from marginbench.tasks._declarations.confusion import Confusion
from marginbench.tasks._declarations.keys import digest
from marginbench.tasks._declarations.measures import ACCURACY
from marginbench.tasks._worker.predictions import Predictions
from marginbench.tasks._worker.records import MEASURES

# These bound the time, whatever the table's size. A wide table gets as many rows as make that many cells.
_MOST_SPLITS = 10
_LEAST_ROWS, _MOST_ROWS, _MOST_CELLS = 100, 2000, 1_000_000
_MOST_TEST_ROWS = 5000  # of each split
_NEIGHBOURS = 3  # on each side of a row, by which a column is judged


def single_column_of(plan: Plan, name: str, stored: Mapping[str, Any]) -> dict[str, Any]:
    """The part of a dataset's description with its ``best_single_column``: as ``stored``, if that still holds."""
    grids = (grid for grid in plan.settings.grids if grid.dataset.name == name and not grid.sizes)
    if (grid := next(grids, None)) is None or grid.dataset.synthetic is not None:
        return {}
    payload = plan.datasets[name]["payload"]
    key = digest(payload, grid.axes[SEED.name][0], vars(grid.split), grid.repeats, __version__)
    if (earlier := stored.get(name, {})).get("single_column_key") == key:
        return {"single_column_key": key, "single_column": earlier["single_column"]}
    column = best_single_column(pickle.loads(plan.payloads[payload]).dataset, grid)
    return {"single_column_key": key, "single_column": column}


def best_single_column(dataset: Dataset, grid: Grid) -> dict[str, Any] | None:
    """The ``name`` of the column that most splits choose, and the ``scores`` of those choices by each metric.

    Each training part of the grid chooses its own column, and fits a pruned tree to it. None without two columns.
    """
    if dataset.features.shape[1] < 2:
        return None
    seed, split = grid.axes[SEED.name][0], replace(grid.split, folds=min(grid.split.folds, _MOST_SPLITS))
    repeats = 1 if dataset.n_test or not split.holdout else grid.repeats
    splits = (pair for repeat in range(repeats) for pair in split_rows(dataset, split, seed=seed, repeat=repeat))
    rng, labels = stream("rows", seed), dataset.labels
    columns, count = _columns_and_row_count(dataset)
    sample = stratified_order(labels[: len(labels) - dataset.n_test], rng)[:count]
    # The sample is in random order, so equal values are too.
    ordered = sample[np.argsort(dense_rows(dataset.features[np.ix_(sample, columns)]), axis=0, kind="stable")]
    pairs = _neighbours(dataset, ordered)
    chosen, tested = [], []
    for train, test in islice(splits, _MOST_SPLITS):
        chosen.append(int(columns[_purest(pairs, np.isin(ordered, train))]))
        train = train[stratified_order(labels[train], rng)[:_MOST_ROWS]]
        tested.append(_predictions(dataset, chosen[-1], train, rng.permutation(test)[:_MOST_TEST_ROWS]))
    confusions = [Confusion.of_labels(part.true, part.predicted) for part in tested]
    totals = class_totals([each.cells for each in confusions], [part.class_areas or () for part in tested]).sum(axis=0)
    scores = {name: float(measure.pooled(totals)) for name, measure in MEASURES.items() if measure.pooled}
    scores[ACCURACY.name] = float(np.mean([confusion.accuracy() for confusion in confusions]))
    name = dataset.feature_names[Counter(chosen).most_common(1)[0][0]]
    return {"name": name, "scores": {metric: score for metric, score in scores.items() if np.isfinite(score)}}


def _columns_and_row_count(dataset: Dataset) -> tuple[Ints, int]:
    """The columns to choose from, and how many rows to choose by. Of sparse columns only the fullest can tell much."""
    features, columns = dataset.features, np.arange(dataset.features.shape[1])
    if not isinstance(features, np.ndarray):
        columns = np.argsort(-np.bincount(features.indices, minlength=len(columns)))[: _MOST_CELLS // _MOST_ROWS]
    return columns, int(np.clip(_MOST_CELLS // len(columns), _LEAST_ROWS, _MOST_ROWS))


def _neighbours(dataset: Dataset, ordered: Ints) -> list[tuple[Bools, Bools]]:
    """For rows 1, 2 and so on apart in each column's order: whether they are of different groups, and of one class."""
    groups = dataset.groups_of(np.arange(len(dataset.labels)))
    labels, units = dataset.labels[ordered], ordered if groups is None else groups[ordered]
    return [(units[gap:] != units[:-gap], labels[gap:] == labels[:-gap]) for gap in range(1, _NEIGHBOURS + 1)]


def _purest(neighbours: list[tuple[Bools, Bools]], is_training: Bools) -> int:
    """The column in whose order neighbouring training rows most often share a class."""
    alike = total = np.zeros(is_training.shape[1])
    for gap, (are_apart, are_alike) in enumerate(neighbours, 1):
        counted = are_apart & is_training[gap:] & is_training[:-gap]
        alike, total = alike + (counted & are_alike).sum(axis=0), total + counted.sum(axis=0)
    return int(np.argmax(alike / (total + 1)))


def _predictions(dataset: Dataset, column: int, train: Ints, test: Ints) -> Predictions:
    from sklearn.tree import DecisionTreeClassifier  # slow to import

    values = dense_rows(dataset.features[np.ix_(np.concatenate([train, test]), np.array([column]))]).ravel()
    # Ranks, since a tree works in single precision. Missing cells come last, and an unseen value goes by its nearest.
    known = np.unique(values[: len(train)])
    ranks: Floats = np.searchsorted(known[:-1] / 2 + known[1:] / 2, values, "right").astype(float)[:, None]
    ranks[np.isnan(values)] = len(known)
    # A threshold must gain as many bits as it takes to name it. Categories have no order, so each gets its own leaf.
    cost = 0 if column in dataset.categories else np.log2(len(known)) / len(train)
    tree = DecisionTreeClassifier(criterion="entropy", ccp_alpha=cost).fit(ranks[: len(train)], dataset.labels[train])
    scores = np.zeros((len(test), len(dataset.class_names)))
    scores[:, tree.classes_] = tree.predict_proba(ranks[len(train) :])
    return Predictions(rows=test, true=dataset.labels[test], predicted=scores.argmax(axis=1), scores=scores)
