"""The scores that weigh classes, for every configuration at once, from the sum of its folds' class totals."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pandas as pd

from marginbench._analysis.statistics import UNSEEN_ROWS, fresh_folds
from marginbench._store.garbage import collecting_seldom
from marginbench._store.results import Results
from marginbench._store.row_table import Rows, parts_of
from marginbench.tasks._common.types import Bools, Floats, Ints
from marginbench.tasks._declarations import class_totals
from marginbench.tasks._declarations.class_totals import AREA, CORRECT, CURVES, PREDICTED, TRUE
from marginbench.tasks._worker.records import METRICS

LARGEST_SHARE = "largest_class_share"
_POOLED = {name: metric.pooled for name, metric in METRICS.items() if metric.pooled}


def fold_totals(rows: Rows, chosen: Bools) -> Iterator[tuple[pd.Index, Floats]]:
    """The index and the class totals of the chosen rows, a few thousand at a time."""
    names = ["confusion", "class_areas"]
    for part in parts_of(rows, names, chosen):
        yield part.index, class_totals.class_totals(*([lines or () for lines in part[name]] for name in names))


def fold_steps(score: Callable[[Floats], Floats], tested: Floats, fresh: Any, among: Bools | bool = True) -> Floats:
    """The ``test_rows`` of ``corrected_error`` for a pooled score: one over the most that a row moves a fold's score.

    ``tested`` has an average fold's rows of each class, and ``fresh`` is from ``fresh_folds``. Only the classes marked
    in ``among`` count. Each is taken to be a few rows larger, as in Wilson's interval. Otherwise a class of one row
    would widen the interval by more than that class can change the score.
    """
    rows = tested * np.asarray(fresh)[..., None]
    return 1 / (fresh * class_totals.row_step(score, rows + UNSEEN_ROWS * (rows > 0), among))


def places_of_rows(results: Results) -> Ints:
    """For each row, the position of its configuration."""
    return pd.Index(results.configurations["configuration"], dtype=object).get_indexer(
        pd.Index(results.table["configuration"], dtype=object)
    )


def pooled_scores(results: Results) -> pd.DataFrame:
    """A row for each configuration, over its folds that gave a model.

    Each pooled metric has four columns: its score; ``NAME_std``, the standard deviation of what the folds add to it,
    scaled as if the score were their mean; ``NAME_steps``, from ``fold_steps``; and ``NAME_largest``, the score of
    always answering the largest class. ``largest_class_share`` is of all the folds' test rows together.
    """
    return results.derived(_pooled_scores)


@collecting_seldom()
def _pooled_scores(results: Results) -> pd.DataFrame:
    rows, places = results.table, places_of_rows(results)
    has_model = rows["has_model"].to_numpy(dtype=bool, na_value=False)
    sums = np.zeros((len(results.configurations), CURVES + 1, 1))
    for index, totals in fold_totals(rows, has_model):
        sums = class_totals.widened(sums, totals.shape[-1])
        np.add.at(sums[..., : totals.shape[-1]], places[index], totals)
    # The folds' totals are read a second time, since those of a large sweep would not fit in memory together.
    added = {name: np.full(len(rows), np.nan) for name in _POOLED}
    for index, totals in fold_totals(rows, has_model):
        for name, score in _POOLED.items():
            added[name][index] = class_totals.slopes(score, sums[places[index]], totals)
    tested, constant = sums[:, TRUE], _always_the_largest(sums[:, TRUE])
    columns = {LARGEST_SHARE: tested.max(axis=1) / np.where(tested.any(axis=1), tested.sum(axis=1), np.nan)}
    sizes = rows.loc[has_model, ["n_test", "n_train"]].astype(float).assign(count=1).groupby(places[has_model]).sum()
    n_test, n_train, count = sizes.reindex(range(len(sums))).to_numpy(dtype=float).T
    average_fold, fresh = np.nan_to_num(tested / count[:, None]), fresh_folds(count, n_test / n_train)
    for name, score in _POOLED.items():
        folds = pd.Series(added[name]).where(rows[name].notna().to_numpy()).groupby(places)
        spread = (folds.std() * folds.count()).reindex(range(len(sums))).to_numpy()
        spread = np.where(spread < class_totals.SLOPE_ERROR, 0, spread)
        columns |= {name: score(sums), f"{name}_std": spread, f"{name}_largest": score(constant)}
        columns[f"{name}_steps"] = fold_steps(score, average_fold, fresh)
    return pd.DataFrame(columns)


def _always_the_largest(tested: Floats) -> Floats:
    """The totals of models that always answer their largest class, from (configurations, classes) test rows."""
    totals = np.zeros((len(tested), CURVES + 1, tested.shape[1]))
    is_largest = np.arange(tested.shape[1]) == tested.argmax(axis=1, keepdims=True)
    totals[:, TRUE], totals[:, CORRECT] = tested, is_largest * tested
    totals[:, PREDICTED] = is_largest * tested.sum(axis=1, keepdims=True)
    totals[:, AREA], totals[:, CURVES] = tested / 2, tested
    return totals
