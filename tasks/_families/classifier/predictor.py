"""A fitted classifier as a predictor."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from marginbench.tasks._common.errors import InputError
from marginbench.tasks._common.types import Floats, Ints
from marginbench.tasks._data.examples import Examples
from marginbench.tasks._families.classifier.arguments import last_step

SCORING_METHODS = ("decision_function", "predict_proba")


@dataclass(frozen=True, kw_only=True, eq=False)
class ClassifierPredictor:
    """Checks what the classifier returns. ``inputs`` turns examples into the matrix that it takes."""

    classifier: Any
    inputs: Callable[[Examples], Floats]
    n_classes: int

    def __call__(self, examples: Examples) -> Ints:
        return self.classes_of(self.inputs(examples))

    def scores(self, examples: Examples) -> Floats:
        return self.scores_of(self.inputs(examples))

    def classes_of(self, inputs: Floats) -> Ints:
        predicted = np.ravel(self.classifier.predict(inputs.copy()))
        if len(predicted) != inputs.shape[0]:
            raise InputError(f"predict returned {len(predicted)} values for {inputs.shape[0]} examples")
        if unknown := [label for label in dict.fromkeys(predicted.tolist()) if label not in range(self.n_classes)]:
            raise InputError(f"predict returned {unknown[0]}, which is not a label that fit was given")
        return predicted.astype(np.intp)

    def scores_of(self, inputs: Floats) -> Floats:
        """Each class's score, shape (m, K). One value for two classes is split evenly between them."""
        name = self._scoring_method()
        scores = np.asarray(getattr(self.classifier, name)(inputs.copy()), dtype=float)
        if self.n_classes == 2 and scores.shape in ((inputs.shape[0],), (inputs.shape[0], 1)):
            scores = np.column_stack([-scores, scores]) / 2
        if scores.shape != (inputs.shape[0], self.n_classes):
            raise InputError(f"{name} returned shape {scores.shape}, not {(inputs.shape[0], self.n_classes)}")
        if np.isnan(scores).any():
            raise InputError(f"{name} returned NaN")
        order = np.ravel(getattr(self.classifier, "classes_", ()))
        return scores[:, np.argsort(order)] if len(order) == self.n_classes else scores

    def _scoring_method(self) -> str:
        """The one that scikit-learn's scorer takes: ``roc_auc`` for two classes, and ``roc_auc_ovr`` for more."""
        preferred = SCORING_METHODS if self.n_classes == 2 else SCORING_METHODS[::-1]
        name = next((name for name in preferred if hasattr(self.classifier, name)), None)
        if name is None:
            raise InputError("the classifier has neither decision_function nor predict_proba")
        # Three classes make three pairs, so the shape would not show it.
        final = last_step(getattr(self.classifier, "best_estimator_", self.classifier))[1]
        by_pairs = getattr(final, "decision_function_shape", None) == "ovo" and self.n_classes > 2
        if by_pairs and name == "decision_function":
            raise InputError("decision_function_shape=ovo scores pairs of classes, not classes")
        return name
