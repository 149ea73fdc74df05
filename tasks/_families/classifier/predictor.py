"""A fitted classifier as a predictor."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from marginbench.tasks._common.errors import InputError
from marginbench.tasks._common.types import Floats, Ints
from marginbench.tasks._data.examples import Examples


@dataclass(frozen=True, kw_only=True, eq=False)
class ClassifierPredictor:
    """Checks what ``classifier.predict`` returns. ``inputs`` turns examples into the matrix that it takes."""

    classifier: Any
    inputs: Callable[[Examples], Floats]
    n_classes: int

    def __call__(self, examples: Examples) -> Ints:
        predicted = np.ravel(self.classifier.predict(self.inputs(examples).copy()))
        if len(predicted) != len(examples):
            raise InputError(f"predict returned {len(predicted)} values for {len(examples)} examples")
        if not (known := np.isin(predicted, np.arange(self.n_classes))).all():
            raise InputError(f"predict returned {predicted[~known][0]}, which is not a label that fit was given")
        return predicted.astype(np.intp)
