"""What a model said of each test row of a fold, as the scores are computed from it and as ``save`` keeps it."""

import io
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from marginbench.tasks._common.types import Floats, Ints
from marginbench.tasks._declarations.measures import LEAST_PROBABILITY

_ARRAYS = ("rows", "true", "predicted", "scores", "probabilities", "is_probability")
_SUM_TOLERANCE = 1e-4  # enough for single precision
RELIABILITY_BINS = 10


def are_probabilities(rows: Floats) -> bool:
    return bool((rows >= 0).all() and (abs(rows.sum(axis=1) - 1) < _SUM_TOLERANCE).all())


@dataclass(frozen=True, kw_only=True, eq=False)
class Predictions:
    """Classes are numbered as the dataset's ``class_names``.

    Attributes:
        rows: Each test row's position in the dataset.
        scores: Shape (rows, classes), with NaN for a class that the training part lacks. None if the model has none.
        probabilities: Likewise, with 0 for such a class.
        no_scores, no_probabilities: Why it has none.
        is_probability: Whether the scores are the probabilities. None if it has none, or a saved file does not say.
        groups: Each row's group, if the dataset has groups.
        positive: In a dataset of two classes, the one whose scores alone give the area under the ROC curve.
    """

    rows: Ints
    true: Ints
    predicted: Ints
    scores: Floats | None = None
    no_scores: str | None = None
    probabilities: Floats | None = None
    no_probabilities: str = "it has none"
    is_probability: bool | None = None
    groups: Ints | None = None
    positive: int | None = None

    @cached_property
    def class_areas(self) -> list[list[float]] | None:
        """[class, the area under its ROC curve against the rest] for each class that has test rows."""
        areas = [
            [code, float(_share_below(positives, negatives).mean())] for code, positives, negatives in self._curves()
        ]
        # Two classes share one curve.
        return [[code, areas[0][1]] for code in (0, 1)] if len(areas) == 1 else areas or None

    def roc_auc(self) -> float | None:
        return None if self.class_areas is None else float(np.mean([area for _, area in self.class_areas]))

    def area_influences(self) -> Floats:
        """How far each row moves ``roc_auc``. The sum of their squares is DeLong's variance. Zeros if it has none."""
        influences = []
        for code, positives, negatives in self._curves():
            won, lost = _share_below(positives, negatives), _share_below(negatives, positives)
            influence, area = np.empty(len(self.true)), won.mean()
            influence[self.true == code] = (won - area) / len(positives)
            influence[self.true != code] = (1 - lost - area) / len(negatives)
            influences.append(influence)
        return np.mean(influences, axis=0) if influences else np.zeros(len(self.true))

    def _curves(self) -> Iterator[tuple[int, Floats, Floats]]:
        """Each class that has a ROC curve, with its scores on its own rows and on the others."""
        present = np.flatnonzero(np.bincount(self.true)).tolist()
        if self.scores is not None and len(present) > 1:
            for code in present if self.positive is None else [self.positive]:
                yield code, self.scores[self.true == code, code], self.scores[self.true != code, code]

    def why_no_roc_auc(self) -> str:
        return self.no_scores or "the test rows are all of one class"

    @cached_property
    def losses(self) -> Floats | None:
        """Each row's log loss, and below those each row's Brier score, which scikit-learn halves for two classes."""
        if self.probabilities is None:
            return None
        n_classes, of_true = self.probabilities.shape[1], self.probabilities[np.arange(len(self.true)), self.true]
        squares = ((self.probabilities - (self.true[:, None] == np.arange(n_classes))) ** 2).sum(axis=1)
        log_losses = -np.log(of_true.clip(LEAST_PROBABILITY, 1 - LEAST_PROBABILITY))
        return np.array([log_losses, squares / 2 if n_classes == 2 else squares])

    @property
    def reliability(self) -> list[list[float]] | None:
        """[bin, rows, the sum of their probabilities, how many came true] for each bin of probability that has rows.

        A row's probability is that of its likeliest class, or of the ``positive`` one if there is one.
        """
        if self.probabilities is None:
            return None
        claimed = self.probabilities.argmax(axis=1) if self.positive is None else self.positive
        chances = self.probabilities[np.arange(len(self.true)), claimed]
        bins = np.minimum(chances * RELIABILITY_BINS, RELIABILITY_BINS - 1).astype(int)
        rows, sums, hits = (np.bincount(bins, weights).tolist() for weights in (None, chances, self.true == claimed))
        return [[at, count, round(sums[at], 6), int(hits[at])] for at, count in enumerate(rows) if count]

    def to_bytes(self) -> bytes:
        """An NPZ file. Users keep these, so no array may change its name or meaning."""
        file = io.BytesIO()
        np.savez(file, **{name: array for name in _ARRAYS if (array := getattr(self, name)) is not None})
        return file.getvalue()

    @classmethod
    def from_bytes(cls, content: bytes) -> Self:
        with np.load(io.BytesIO(content)) as arrays:
            return cls(**{name: array if array.ndim else array.item() for name, array in arrays.items()})


def _share_below(scores: Floats, others: Floats) -> Floats:
    """For each score, the share of the others that are below it. A tie counts as half.

    NaN sorts equal to NaN, so a class that the model never saw gets 0.5. ``roc_auc_score`` is not called, because it
    spends longer checking its input than a small solve takes.
    """
    others = np.sort(others)
    return (others.searchsorted(scores, "left") + others.searchsorted(scores, "right")) / (2 * len(others))
