"""What a model did with each row of a fixed test set. Such a set has no folds, so models are paired by its rows."""

import base64
import zlib
from dataclasses import dataclass, fields, replace
from typing import Self

import numpy as np

from marginbench.tasks._common.types import Ints
from marginbench.tasks._worker.predictions import Predictions
from marginbench.tasks._worst_case.bracket import Bracket

# Influences are stored as whole numbers, which compress well, in units of one row's share divided by this.
INFLUENCE_STEPS = 1000
_STORED = "<i4"


@dataclass(frozen=True, kw_only=True, eq=False)
class RowOutcomes:
    """One whole number for each test row. Ledgers hold the fields in this order.

    Attributes:
        group: -1 in a dataset without groups.
        area_influence: ``Predictions.area_influences``, in ``INFLUENCE_STEPS``.
        certified, survived: As in ``Bracket``, or zeros where that has None.
    """

    true: Ints
    predicted: Ints
    group: Ints
    area_influence: Ints
    certified: Ints
    survived: Ints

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
        )

    def with_worst_case(self, bracket: Bracket) -> Self:
        found = {"certified": bracket.certified, "survived": bracket.survived}
        return replace(self, **{name: rows.astype(int) for name, rows in found.items() if rows is not None})

    def to_text(self) -> str:
        columns = np.array([getattr(self, field.name) for field in fields(self)], dtype=_STORED)
        return base64.b64encode(zlib.compress(columns.tobytes())).decode("ascii")

    @classmethod
    def from_text(cls, text: str) -> Self:
        names = [field.name for field in fields(cls)]
        columns = np.frombuffer(zlib.decompress(base64.b64decode(text)), _STORED).reshape(len(names), -1)
        return cls(**dict(zip(names, columns, strict=True)))
