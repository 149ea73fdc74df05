"""The scores that weigh classes, as functions of totals for each class, which add up over folds.

One fold may lack a class, or hold a single row of it. So such a score is computed from the sum of the folds' totals,
and is no mean of their scores.

Totals have the shape (5, classes), and the rows below. Each score also takes a stack of them, and is NaN for zeros.
"""

from collections.abc import Callable, Sequence
from itertools import chain

import numpy as np

from marginbench.tasks._common.types import Bools, Floats, Ints

# A class's test rows that were predicted correctly, all its test rows, and the rows that were predicted to be of it.
CORRECT, TRUE, PREDICTED = range(3)
# The sum of the areas under its ROC curves, and the number of those curves: one for each fold that can draw it.
AREA, CURVES = range(3, 5)
# The step of a central difference, and about how far that is then from the derivative.
_STEP, SLOPE_ERROR = 1e-5, 1e-9

Cells = Sequence[Sequence[int]]  # [true, predicted, count] for each cell of a confusion matrix that is not zero
Areas = Sequence[Sequence[float]]  # [class, area under its ROC curve]


def class_totals(confusions: Sequence[Cells], areas: Sequence[Areas] = ()) -> Floats:
    """Each fold's totals, shape (folds, 5, classes)."""
    fold, (true, predicted, count) = _columns(confusions, 3)
    area_fold, (area_class, area) = _columns(areas, 2)
    folds, width = len(confusions), int(max(true.max(initial=0), predicted.max(initial=0))) + 1

    def summed(fold: Ints, classes: Floats, amounts: Floats | None) -> Floats:
        sums = np.bincount(fold * width + classes.astype(int), amounts, folds * width)
        return sums.reshape(folds, width).astype(float)

    counted = summed(fold, true, count * (true == predicted)), summed(fold, true, count), summed(fold, predicted, count)
    return np.stack([*counted, summed(area_fold, area_class, area), summed(area_fold, area_class, None)], axis=1)


def _columns(tables: Sequence[Areas], width: int) -> tuple[Ints, Floats]:
    """The lines of all the tables: the number of each line's table, and the lines' columns."""
    values = np.fromiter(chain.from_iterable(chain.from_iterable(tables)), float)
    return np.repeat(np.arange(len(tables)), list(map(len, tables))), values.reshape(-1, width).T


def widened(totals: Floats, classes: int) -> Floats:
    """The totals with zeros for any further classes, up to that many."""
    if totals.shape[-1] >= classes:
        return totals
    return np.concatenate([totals, np.zeros((*totals.shape[:-1], classes - totals.shape[-1]))], axis=-1)


def stacked(totals: Sequence[Floats]) -> Floats:
    classes = max(part.shape[-1] for part in totals)
    return np.array([widened(part, classes) for part in totals])


def slopes(score: Callable[[Floats], Floats], at: Floats, parts: Floats) -> Floats:
    """The derivative of a score at some totals in the direction of each part of them: what that part adds to it."""
    step = _STEP * widened(parts, at.shape[-1])
    return (score(at + step) - score(at - step)) / (2 * _STEP)


def row_step(score: Callable[[Floats], Floats], tested: Floats, among: Bools | bool = True) -> Floats:
    """How far one wrong row of the smallest class, or the smallest ``among`` some, lowers a perfect model's score.

    ``tested`` has the test rows of each class.
    """
    classes = np.arange(tested.shape[-1])
    smallest = classes == np.where((tested > 0) & among, tested, np.inf).argmin(axis=-1, keepdims=True)
    mistaken_for = classes == np.where(smallest, -1, tested).argmax(axis=-1, keepdims=True)
    perfect = np.stack([tested] * (CURVES + 1), axis=-2)
    wrong_row = np.zeros_like(perfect)
    wrong_row[..., CORRECT, :] = wrong_row[..., AREA, :] = smallest
    wrong_row[..., PREDICTED, :] = 1.0 * smallest - mistaken_for
    return np.clip(slopes(score, perfect, wrong_row), 1 / np.maximum(_summed(tested), 1), 1)


def balanced_accuracy(totals: Floats) -> Floats:
    """The mean recall of the classes that have test rows."""
    return _mean_ratio(totals[..., CORRECT, :], totals[..., TRUE, :])


def f1_macro(totals: Floats) -> Floats:
    """The mean F1 score of the classes that have test rows or were predicted."""
    return _mean_ratio(2 * totals[..., CORRECT, :], totals[..., TRUE, :] + totals[..., PREDICTED, :])


def roc_auc(totals: Floats) -> Floats:
    """The mean over the classes of each one's mean area. Scores of different folds' models are never compared."""
    return _mean_ratio(totals[..., AREA, :], totals[..., CURVES, :])


def matthews_corrcoef(totals: Floats) -> Floats:
    """The correlation of the true and the predicted classes. It is 0 if either is constant."""
    true, predicted = totals[..., TRUE, :], totals[..., PREDICTED, :]
    rows = _summed(true)
    covariance = _summed(totals[..., CORRECT, :]) * rows - _summed(true * predicted)
    spread = np.sqrt(_unlike_pairs(true) * _unlike_pairs(predicted))
    return np.where(rows > 0, covariance / np.where(spread > 0, spread, np.inf), np.nan)


def _mean_ratio(parts: Floats, wholes: Floats) -> Floats:
    present = np.count_nonzero(wholes, axis=-1)
    return _summed(parts / np.where(wholes != 0, wholes, np.inf)) / np.where(present, present, np.nan)


def _unlike_pairs(counts: Floats) -> Floats:
    return _summed(counts * (_summed(counts)[..., None] - counts))


def _summed(values: Floats) -> Floats:
    """The sum over the classes, in their order, so that zeros for further classes do not change its last digit."""
    return values.cumsum(axis=-1)[..., -1]
