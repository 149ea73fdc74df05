"""Noticing that a model cannot tell classes apart, though its problem was solved to optimality."""

from enum import StrEnum

import numpy as np

from marginbench.tasks._common.types import Ints
from marginbench.tasks._families._base.steps import Predictor, TrainingSet

# With fewer test rows of other classes, a sound model can give all the test rows one class by chance.
_LEAST_OTHER_ROWS = 5


class Collapse(StrEnum):
    """The values of the column ``collapse``."""

    ONE_CLASS = "one class"
    FUSED = "fused classes"

    @property
    def symptom(self) -> str:
        """What the model does, to follow "it"."""
        return "predicts only one class" if self is Collapse.ONE_CLASS else "cannot tell some classes apart"


def one_class_on_test(true: Ints, predicted: Ints) -> bool:
    """Whether all the test rows were given one class, though several of them belong to others."""
    return _is_constant(predicted) and int((true != predicted).sum()) >= _LEAST_OTHER_ROWS


def one_class_on_training(predictor: Predictor, training: TrainingSet) -> bool:
    """Whether the model gives all its own training examples one class. One row of each class nearly always tells."""
    _, first_of_each = np.unique(training.labels, return_index=True)
    return _is_constant(predictor(training.examples.take(first_of_each))) and _is_constant(predictor(training.examples))


def _is_constant(classes: Ints) -> bool:
    return bool((classes == classes[0]).all())
