"""What a model said of each test row of a fold, as the scores are computed from it and as ``save`` keeps it."""

import io
from dataclasses import dataclass
from typing import Self

import numpy as np

from marginbench.tasks._common.memory import FLOAT_BYTES
from marginbench.tasks._common.types import Floats, Ints

_ARRAYS = ("rows", "true", "predicted", "scores")
_FILE_BYTES = 1000  # the headers of an NPZ file with those arrays


@dataclass(frozen=True, kw_only=True, eq=False)
class Predictions:
    """Classes are numbered as the dataset's ``class_names``.

    Attributes:
        rows: Each test row's position in the dataset.
        scores: Shape (rows, classes), with NaN for a class that the training part lacks. None if the model has none.
        no_scores: Why it has none.
        positive: In a dataset of two classes, the one whose scores alone give the area under the ROC curve.
    """

    rows: Ints
    true: Ints
    predicted: Ints
    scores: Floats | None = None
    no_scores: str | None = None
    positive: int | None = None

    def roc_auc(self) -> float | None:
        """The mean area under the ROC curve of each class that has test rows, against the rest."""
        present = np.flatnonzero(np.bincount(self.true))
        if self.scores is None or len(present) < 2:
            return None
        classes = present if self.positive is None else [self.positive]
        return float(np.mean([_area(self.scores[:, own], self.true == own) for own in classes]))

    def why_no_roc_auc(self) -> str:
        return self.no_scores or "the test rows are all of one class"

    def to_bytes(self) -> bytes:
        """An NPZ file. Users keep these, so its arrays may not change."""
        file = io.BytesIO()
        np.savez(file, **{name: array for name in _ARRAYS if (array := getattr(self, name)) is not None})
        return file.getvalue()

    @classmethod
    def from_bytes(cls, content: bytes) -> Self:
        with np.load(io.BytesIO(content)) as arrays:
            return cls(**arrays)

    @staticmethod
    def file_bytes(rows: int, classes: int) -> int:
        """About how long ``to_bytes`` is."""
        return _FILE_BYTES + FLOAT_BYTES * rows * (len(_ARRAYS) - 1 + classes)


def _area(scores: Floats, positive: np.ndarray) -> float:
    """The share of (positive, negative) pairs in which the positive scores higher. A tie counts as half.

    NaN sorts equal to NaN, so a class that the model never saw gets 0.5. ``roc_auc_score`` is not called, because it
    spends longer checking its input than a small solve takes.
    """
    positives, negatives = scores[positive], np.sort(scores[~positive])
    below, not_above = (negatives.searchsorted(positives, side).sum() for side in ("left", "right"))
    return (below + not_above) / (2 * len(positives) * len(negatives))
