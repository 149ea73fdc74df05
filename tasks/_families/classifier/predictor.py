"""A fitted classifier as a predictor."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from marginbench.tasks._common.errors import InputError
from marginbench.tasks._common.types import Floats, Ints
from marginbench.tasks._data.examples import Examples

SCORING_METHODS = ("decision_function", "predict_proba")


@dataclass(frozen=True, kw_only=True, eq=False)
class ClassifierPredictor:
    """Checks what the classifier returns, and puts it in the training set's numbers for the classes.

    Attributes:
        inputs: Turns examples into the matrix that the classifier takes.
        labels: What the classifier calls each class. None means those same numbers.
        by_pairs: Whether its scores were found to belong to pairs of classes. If that is None, each call checks.
    """

    classifier: Any
    inputs: Callable[[Examples], Floats]
    n_classes: int
    labels: Ints | None = None
    by_pairs: bool | None = None

    def __call__(self, examples: Examples) -> Ints:
        predicted = np.ravel(self.classifier.predict(self.inputs(examples).copy()))
        if len(predicted) != len(examples):
            raise InputError(f"predict returned {len(predicted)} values for {len(examples)} examples")
        return self.numbers_of(predicted)

    @property
    def has_probabilities(self) -> bool:
        return hasattr(self.classifier, "predict_proba")

    @property
    def scores_are_probabilities(self) -> bool:
        return self._scoring_method() == "predict_proba"

    def probabilities(self, examples: Examples) -> Floats:
        """Each class's probability, shape (m, K). One value for two classes is that of the classifier's second."""
        return self._by_class("predict_proba", self.inputs(examples), lambda second: [1 - second, second])

    def numbers_of(self, labels: np.ndarray) -> Ints:
        """The training set's number for each of the classifier's labels."""
        numbers = {label: number for number, label in enumerate(self._labels)}
        try:
            return np.array([numbers[label] for label in labels.tolist()], dtype=np.intp)
        except KeyError as error:
            raise InputError(f"predict returned {error.args[0]}, which is not a label that fit was given") from None

    def scores(self, examples: Examples) -> Floats:
        """Each class's score, shape (m, K). One value for two classes is split evenly between them."""
        name, inputs = self._scoring_method(), self.inputs(examples)
        if self.scores_pairs(inputs) if self.by_pairs is None else self.by_pairs:
            raise InputError("decision_function scores pairs of classes, as with decision_function_shape=ovo")
        return self._by_class(name, inputs, lambda lead: [-lead / 2, lead / 2])

    def _by_class(self, name: str, inputs: Floats, split: Callable[[Floats], list[Floats]]) -> Floats:
        """What the classifier's method of that name returns, with a column for each class in their order."""
        scores = np.asarray(getattr(self.classifier, name)(inputs.copy()), dtype=float)
        if self.n_classes == 2 and scores.shape in ((inputs.shape[0],), (inputs.shape[0], 1)):
            scores = np.column_stack(split(scores))
        if scores.shape != (inputs.shape[0], self.n_classes):
            raise InputError(f"{name} returned shape {scores.shape}, not {(inputs.shape[0], self.n_classes)}")
        if np.isnan(scores).any():
            raise InputError(f"{name} returned NaN")
        order = np.ravel(getattr(self.classifier, "classes_", ()))
        scores = scores[:, np.argsort(order)] if len(order) == self.n_classes else scores
        return scores[:, np.argsort(np.argsort(self._labels))]

    def scores_pairs(self, inputs: Floats) -> bool:
        """Whether the scores belong to pairs of classes, judged by these rows, whatever wraps the model behind them.

        Three classes make three pairs, so the shape does not show it. But the predictions then follow the pairs' votes,
        and not the highest score. Where both readings fit, the classifier's parameters decide.
        """
        if self.n_classes != 3 or self._scoring_method() != "decision_function":
            return False
        scores = np.asarray(self.classifier.decision_function(inputs.copy()), dtype=float)
        if scores.shape != (inputs.shape[0], 3):
            return False
        predicted = np.ravel(self.classifier.predict(inputs.copy()))
        order = np.ravel(getattr(self.classifier, "classes_", sorted(self._labels)))
        winners = np.where(scores > 0, *np.triu_indices(3, 1))
        votes = (winners[:, :, None] == np.arange(3)).sum(axis=1)
        by_votes, by_highest = ((order[reading.argmax(axis=1)] == predicted).sum() for reading in (votes, scores))
        return by_votes > by_highest or (by_votes == by_highest and names_ovo(self.classifier))

    @property
    def _labels(self) -> list[int]:
        return list(range(self.n_classes)) if self.labels is None else self.labels.tolist()

    def _scoring_method(self) -> str:
        """The one that scikit-learn's scorer takes: ``roc_auc`` for two classes, and ``roc_auc_ovr`` for more."""
        preferred = SCORING_METHODS if self.n_classes == 2 else SCORING_METHODS[::-1]
        name = next((name for name in preferred if hasattr(self.classifier, name)), None)
        if name is None:
            raise InputError("the classifier has neither decision_function nor predict_proba")
        return name


def names_ovo(classifier: Any) -> bool:
    """Whether ``ovo`` is among the classifier's parameters, at any depth."""
    try:
        return "'ovo'" in repr(classifier.get_params())
    except Exception:  # it has no such method, or keeps its arguments under other names
        return False
