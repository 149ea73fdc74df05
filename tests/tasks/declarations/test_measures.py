"""The scores equal scikit-learn's, also on folds that lack classes."""

import warnings

import numpy as np
import pytest
from sklearn import metrics
from sklearn.linear_model import LogisticRegression
from sklearn.svm import SVC

from marginbench import InputError
from marginbench.tasks._data.imbalance import imbalance
from marginbench.tasks._declarations import class_totals
from marginbench.tasks._declarations.confusion import Confusion
from marginbench.tasks._families.classifier.predictor import ClassifierPredictor
from marginbench.tasks._worker.predictions import Predictions


def predictions(true, scores):
    return Predictions(rows=np.arange(len(true)), true=np.array(true), predicted=np.array(true), scores=scores)


@pytest.mark.parametrize("seed", range(60))
def test_the_measures_of_confusion_counts_equal_scikit_learns(seed):
    rng = np.random.default_rng(seed)
    true, guessed = (rng.choice(6, 30, p=rng.dirichlet(np.full(6, 0.3)))[: 1 + seed // 2] for _ in range(2))
    predicted = np.where(rng.random(len(true)) < rng.random(), true, guessed)
    totals = Confusion.of_cells(Confusion.of_labels(true, predicted).cells).totals
    with warnings.catch_warnings(action="ignore"):
        assert class_totals.balanced_accuracy(totals) == pytest.approx(metrics.balanced_accuracy_score(true, predicted))
        assert class_totals.f1_macro(totals) == pytest.approx(metrics.f1_score(true, predicted, average="macro"))
        assert class_totals.matthews_corrcoef(totals) == pytest.approx(metrics.matthews_corrcoef(true, predicted))


@pytest.mark.parametrize("seed", range(20))
def test_roc_auc_equals_scikit_learns_with_tied_scores_and_with_a_class_missing(seed):
    rng = np.random.default_rng(seed)
    true = np.concatenate([np.arange(4), rng.integers(4, size=30)])
    scores = rng.multinomial(5, np.full(4, 0.25), size=len(true)) / 5
    assert predictions(true, scores).roc_auc() == pytest.approx(metrics.roc_auc_score(true, scores, multi_class="ovr"))
    kept = true != 3
    expected = metrics.roc_auc_score(np.eye(3)[true[kept]], scores[kept, :3])
    assert predictions(true[kept], scores[kept]).roc_auc() == pytest.approx(expected)


def test_roc_auc_of_a_class_never_trained_on_is_a_half_and_of_one_class_is_empty():
    scores = np.array([[1, 0, np.nan], [0, 1, np.nan], [0, 0, np.nan]])
    assert predictions([0, 1, 2], scores).roc_auc() == pytest.approx((1 + 1 + 0.5) / 3)
    assert predictions([1, 1, 1], scores).roc_auc() is None
    assert "one class" in predictions([1, 1, 1], scores).why_no_roc_auc()


@pytest.mark.parametrize(("classes", "scorer"), [(2, "roc_auc"), (3, "roc_auc_ovr")])
def test_a_classifiers_scores_are_those_that_scikit_learns_scorer_takes(classes, scorer):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(90, 3)), np.arange(90) % classes
    fitted = LogisticRegression().fit(X, y)
    scores = ClassifierPredictor(classifier=fitted, inputs=np.array, n_classes=classes).scores(X)
    assert predictions(y, scores).roc_auc() == pytest.approx(metrics.get_scorer(scorer)(fitted, X, y))


def test_scores_of_pairs_of_classes_are_not_taken_for_scores_of_classes():
    X, y = np.arange(9.0)[:, None], np.arange(9) // 3
    predictor = ClassifierPredictor(
        classifier=SVC(decision_function_shape="ovo").fit(X, y), inputs=np.array, n_classes=3
    )
    with pytest.raises(InputError, match="pairs of classes"):
        predictor.scores(X)


def test_classes_count_as_unequal_from_a_possible_excess_of_20_points():
    assert [bool(imbalance(counts)) for counts in ([50, 50], [69, 31], [70, 30], [45, 45, 10], [59, 71, 48])] == [
        *(False, False, True, True, False)
    ]
