"""What a model did with each row of a fixed test set. Such a set has no folds, so models are paired by its rows."""

import base64
import zlib
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from marginbench.tasks._common.types import Floats, Ints
from marginbench.tasks._worker.predictions import Predictions
from marginbench.tasks._worst_case.bracket import Bracket

# Influences are stored as whole numbers, which compress well, in units of one row's share divided by this.
INFLUENCE_STEPS = 1000
_WHOLE = ("true", "predicted", "group", "area_influence", "certified", "survived")  # in the order that ledgers hold


@dataclass(frozen=True, kw_only=True, eq=False)
class RowOutcomes:
    """Each field has a value for each test row.

    Attributes:
        group: -1 in a dataset without groups.
        area_influence: ``Predictions.area_influences``, in ``INFLUENCE_STEPS``.
        certified, survived: As in ``Bracket``, or zeros where that has None.
        losses: As in ``Predictions``.
    """

    true: Ints
    predicted: Ints
    group: Ints
    area_influence: Ints
    certified: Ints
    survived: Ints
    losses: Floats | None = None

    @classmethod
    def of(cls, predictions: Predictions) -> Self:
        zeros = np.zeros_like(predictions.true)
        return cls(
            true=predictions.true,
            predicted=predictions.predicted,
            group=zeros - 1 if predictions.groups is None else predictions.groups,
            area_influence=np.rint(predictions.area_influences() * len(zeros) * INFLUENCE_STEPS).astype(int),
            certified=zeros,
            survived=zeros,
            losses=predictions.losses,
        )

    def with_worst_case(self, bracket: Bracket) -> Self:
        found = {"certified": bracket.certified, "survived": bracket.survived}
        return replace(self, **{name: rows.astype(int) for name, rows in found.items() if rows is not None})

    def to_text(self) -> str:
        arrays = [np.array([getattr(self, name) for name in _WHOLE], dtype="<i4")]
        arrays += [] if self.losses is None else [self.losses.astype("<f4")]
        return " ".join(base64.b64encode(zlib.compress(array.tobytes())).decode("ascii") for array in arrays)

    @classmethod
    def from_text(cls, text: str) -> Self:
        whole, *real = (zlib.decompress(base64.b64decode(part)) for part in text.split())
        columns = np.frombuffer(whole, "<i4").reshape(len(_WHOLE), -1)
        losses = np.frombuffer(real[0], "<f4").reshape(-1, columns.shape[1]).astype(float) if real else None
        return cls(**dict(zip(_WHOLE, columns, strict=True)), losses=losses)
