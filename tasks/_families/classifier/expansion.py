"""Giving our gradient attack and our bound to ``RobustSVC`` and ``MKLClassifier`` where a ``_target_`` makes them."""

from dataclasses import replace
from typing import Any

import numpy as np

from marginbench.tasks._families.classifier.predictor import ClassifierPredictor
from marginbench.tasks._worst_case.bracket import AttackTarget


def our_estimator(classifier: Any) -> Any:
    """The estimator of ours whose predictions, from the same rows, are the classifier's. None if there is none.

    Only scikit-learn's own searches and Pipeline are looked into, since any other wrapper may change rows or answers.
    """
    module = type(classifier).__module__
    if module.startswith("sklearn.model_selection") and type(classifier).__name__.endswith("SearchCV"):
        return our_estimator(getattr(classifier, "best_estimator_", classifier.estimator))
    if module == "sklearn.pipeline" and all(step in (None, "passthrough") for _, step in classifier.steps[:-1]):
        return our_estimator(classifier.steps[-1][1])
    is_ours = hasattr(type(classifier), "_predicts_by_expansion") and classifier._predicts_by_expansion()
    return classifier if is_ours else None


def with_expansion(target: AttackTarget, predictor: ClassifierPredictor) -> AttackTarget:
    """The target with its model as sums of kernel values, if it is an estimator of ours on smooth kernels."""
    if (estimator := our_estimator(predictor.classifier)) is None:
        return target
    classes = predictor.numbers_of(estimator.classes_)
    model = estimator._expansion(estimator._needed_leads(), np.argsort(classes))
    if not model.smooth:
        return target
    position = np.sort(classes).searchsorted  # the model lacks any class whose weight is 0
    return replace(
        target,
        labels=position(target.labels),
        classify=lambda examples, _: position(predictor(examples)),
        expansion=model,
    )
