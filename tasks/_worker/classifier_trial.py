"""A fold-solve of a fit/predict classifier: a user's on the features, or the baseline on the mean kernel."""

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from operator import attrgetter
from typing import Any

import numpy as np

from marginbench.tasks._common.catalog import locate
from marginbench.tasks._common.errors import InputError
from marginbench.tasks._common.types import Floats, Ints
from marginbench.tasks._data.examples import Examples
from marginbench.tasks._families._base.solution import Status
from marginbench.tasks._worker.job import Record
from marginbench.tasks._worker.mkl_trial import truncation_columns
from marginbench.tasks._worker.trial import Trial


def instantiate(node: Any) -> Any:
    """Config as objects: a mapping with a ``_target_`` is called with its other keys, at any depth."""
    if isinstance(node, list):
        return [instantiate(item) for item in node]
    if not isinstance(node, Mapping):
        return node
    arguments = {key: instantiate(value) for key, value in node.items() if key != "_target_"}
    return locate(node["_target_"])(**arguments) if "_target_" in node else arguments


@dataclass(frozen=True, kw_only=True, eq=False)
class ClassifierPredictor:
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


class ClassifierTrial(Trial):
    _inputs: Callable[[Examples], Floats]

    def prepare(self) -> Record:
        formulation = self.method.formulation
        self._classifier = instantiate({"_target_": formulation.target, **formulation.arguments})
        # Copied, because a classifier may write to what later solves of the fold share.
        self._train, self._inputs = self.fold.train.features.copy(), attrgetter("features")
        return {}

    def solve(self) -> Record:
        start = time.process_time()
        self._classifier.fit(self._train, self.labels)
        seconds = time.process_time() - start
        n_classes = len(self.classes)
        self.predictor = ClassifierPredictor(classifier=self._classifier, inputs=self._inputs, n_classes=n_classes)
        return {"status": Status.UNCERTIFIED.value, "solve_seconds": seconds}


class BaselineTrial(ClassifierTrial):
    def prepare(self) -> Record:
        method = self.method
        truncated = self.kernels.truncated(method.r_a, method.n_components)
        self._classifier = locate(method.formulation.target)(kernel="precomputed", C=method.c)
        self._train, self._inputs = truncated.mean_train(), truncated.mean_cross
        return truncation_columns(self.job, truncated)
