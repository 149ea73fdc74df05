import numpy as np
import pytest

from marginbench._analysis.summary import summarize
from marginbench._outputs.annotations import annotated_summary


def test_means_counts_and_marks(results_of):
    rows = [
        {"c": 1, "fold": 0, "accuracy": 0.8, "solve_seconds": 1, "gap": 1e-5},
        {"c": 1, "fold": 1, "accuracy": 0.6, "solve_seconds": 3, "gap": -0.1, "status": "inaccurate"},
        {"c": 1, "fold": 2, "status": "timeout", "solve_seconds": 600},
        {"c": 1, "fold": 3, "status": None},
        {"c": 2, "status": None},
        {"c": 3},
    ]
    partial, waiting, whole = annotated_summary(results_of(rows)).to_dict("records")
    assert [partial[name] for name in ("planned", "recorded", "models", "failed", "inaccurate")] == [4, 3, 2, 1, 1]
    measures = [partial[name] for name in ("accuracy", "accuracy_std", "solve_seconds", "gap")]
    assert measures == pytest.approx([0.7, np.sqrt(0.02), 2, 0.1])
    assert (partial["complete"], partial["note"]) == (False, "only 2 of 4 folds gave a model")
    assert (waiting["recorded"], waiting["complete"]) == (0, False)
    assert np.isnan(waiting["accuracy"])
    assert (whole["complete"], whole["note"]) == (True, None)


def test_the_interval_allows_for_overlapping_folds(results_of):
    rows = [{"fold": fold, "accuracy": 0.51 + fold / 100, "n_train": 800, "n_test": 200} for fold in range(5)]
    (row,) = summarize(results_of(rows)).to_dict("records")
    assert (row["accuracy_low"], row["accuracy_high"]) == pytest.approx((0.53 - 0.02945, 0.53 + 0.02945), abs=1e-5)


def test_folds_that_score_alike_still_have_an_interval(results_of):
    (row,) = summarize(results_of([{"fold": fold, "n_train": 75, "n_test": 75} for fold in range(2)])).to_dict(
        "records"
    )
    assert (row["accuracy_std"], row["accuracy_low"]) == pytest.approx((0, 0.9 - 12.706 / 75 / np.sqrt(8)), abs=1e-5)
