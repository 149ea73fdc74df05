import pytest

from marginbench._config.defaults import defaults
from marginbench.tasks._common.catalog import catalog

SMALL = ["experiment=baselines", "datasets=[iris,wine]"]


@pytest.mark.slow
def test_every_method_has_as_many_candidates_on_every_real_dataset(plan_of):
    plan = plan_of("experiment=baselines")
    assert set(plan.datasets) == set(catalog("datasets")) - {"synthetic"}
    assert len(plan.configurations) == len(plan.datasets) * len(defaults("baselines")["formulations"])
    for each in plan.configurations:
        assert len({own.method.identity for own in each.sampler(each.folds[0]).propose([])}) == 20
        assert each.label("class_weight") == (None if each.label("formulation") == "knn" else "balanced")


def test_the_page_names_whoever_wins(results_of, page_of):
    def outcome(row):
        score = {"forest": 0.95, "robust_ipm": 0.6}.get(row["formulation"], 0.8)
        right = round(100 * score)
        confusion = [[0, 0, right], [0, 1, 100 - right], [1, 1, right], [1, 0, 100 - right]]
        return {"confusion": confusion, "balanced_accuracy": score, "accuracy": 1 - score}

    page, rows = page_of(results_of(SMALL, outcome))
    assert (rows[0]["dataset"], rows[0]["forest"], rows[0]["robust_ipm kernel=rbf"]) == (
        "iris",
        "95.0 (0.0)",
        "60.0 (0.0)",
    )
    assert "by balanced accuracy on 2 datasets, best first: forest 1.00," in page
    assert "by accuracy on 2 datasets, best first: robust_ipm kernel=rbf 1.00," in page
    assert "of 2 comparisons: forest in 2." in page
