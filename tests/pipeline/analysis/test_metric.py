"""Tables, tests, ranks and ``compare`` go by the sweep's metric, and say what could mislead."""

import io
from dataclasses import replace

import numpy as np
import pytest
from rich.console import Console

from marginbench._analysis.comparisons import paired_comparisons, with_conditions
from marginbench._analysis.edges import grid_edges
from marginbench._analysis.ranks import rank_comparisons
from marginbench._analysis.summary import summarize
from marginbench._outputs.caveats import Topic, caveats
from marginbench._outputs.compare import compare
from marginbench._outputs.console import print_results
from marginbench._outputs.html.build import write_report
from marginbench.tasks._worker.records import METRICS

# 90 and 10 test rows. The first is the more accurate, and the second is better by every other measure.
MAJORITY, EVEN = [[0, 0, 90], [1, 0, 10]], [[0, 0, 75], [0, 1, 15], [1, 1, 10]]
INF = float("inf")
DATASETS = {name: {"class_counts": [900, 100]} for name in "ab"}


def rows_of(confusions, **extra):
    return [
        {"dataset": dataset, "formulation": name, "fold": fold, "confusion": cells, "n_test": 100, "n_train": 900}
        | {"accuracy": sum(n for true, said, n in cells if true == said) / 100, **extra.get(name, {})}
        for dataset in DATASETS
        for name, cells in confusions.items()
        for fold in range(5)
    ]


def printed(show):
    console = Console(file=io.StringIO(), width=200)
    return show(console), console.file.getvalue()


@pytest.mark.parametrize(
    ("metric", "leader", "cell"),
    [
        ("accuracy", "majority", "90.0 (0.0)"),
        ("balanced_accuracy", "even", "91.7"),
        ("matthews_corrcoef", "even", "0.577"),
    ],
)
def test_the_leader_ranks_and_table_follow_the_metric(results_of, metric, leader, cell):
    results = results_of(rows_of({"majority": MAJORITY, "even": EVEN}), config={"metric": metric}, datasets=DATASETS)
    summary = with_conditions(summarize(results))
    assert {own.leader["method"] for own in paired_comparisons(summary, results.rows, results.metric)} == {leader}
    (ranked,) = rank_comparisons(summary, results.metric)
    assert ranked.methods[0] == leader
    _, text = printed(lambda console: print_results(results, console))
    assert cell in text
    assert ("Accuracy can mislead on a" in text) == (metric == "accuracy")


def test_the_reports_findings_follow_the_metric_and_name_a_method_without_it(results_of):
    extra = {"majority": {"roc_auc": 0.6}, "even": {"roc_auc": 0.9}, "blind": {"why_empty": "roc_auc: no scores"}}
    rows = rows_of({"majority": MAJORITY, "even": EVEN, "blind": EVEN}, **extra)
    results = results_of(rows, config={"metric": "roc_auc"})
    page = write_report(results).read_text(encoding="utf-8")
    assert "by ROC AUC, of 2 comparisons: even in 2." in page
    assert "is real in 2 of them: even in 2" in page
    assert "ROC AUC is empty in folds of blind, on a, b: no scores." in page
    assert "blind" not in (results.folder / "tables/ranks.md").read_text()


def test_a_fold_without_a_model_ranks_below_a_negative_correlation(results_of):
    wrong = [[0, 1, 80], [0, 0, 10], [1, 0, 10]]
    rows = rows_of({"wrong": wrong, "failing": EVEN}, failing={"status": "error", "confusion": None})
    (ranked,) = rank_comparisons(with_conditions(summarize(results_of(rows))), METRICS["matthews_corrcoef"])
    assert dict(zip(ranked.methods, ranked.ranks, strict=True)) == {"wrong": 1, "failing": 2}


@pytest.mark.parametrize(
    ("metric", "status", "change"), [("accuracy", 0, "85.0% -> 90.0%"), ("f1_macro", 1, "-> 47.4%")]
)
def test_compare_goes_by_the_metric(results_of, metric, status, change):
    before, after = (results_of(rows_of({"own": cells}), config={"metric": metric}) for cells in (EVEN, MAJORITY))
    returned, text = printed(lambda console: compare(before, after, console))
    assert (returned, change in text) == (status, True)


def test_results_without_the_time_of_a_whole_fit_are_named(results_of):
    times = {"old": {"solve_seconds": 1}, "new": {"solve_seconds": 1, "fit_seconds": 2}}
    results = results_of(rows_of({"old": EVEN, "new": EVEN}, **times))
    (caveat,) = caveats(results)
    assert caveat.text.startswith("No time is shown for old,")


def test_a_choice_by_another_metric_is_named(results_of):
    chosen = {"own": {"select": "c=1|2", "selected_by": "accuracy"}}
    results = results_of(rows_of({"own": EVEN}, **chosen), config={"metric": "f1_macro"})
    assert [caveat.text for caveat in caveats(results)] == [
        "The settings of own were selected by accuracy, not by f1_macro."
    ]


@pytest.mark.parametrize(
    ("family", "name", "offered", "chosen", "edge"),
    [
        ("mkl", "c", [0.1, 1, 10], [10.0, 10.0, 1.0], "c=10, the largest"),
        ("mkl", "c", [1e-05, 1, 10], [1e-5] * 3, "c=1e-05, the smallest"),
        ("mkl", "c", [0.1, 1, 10], [1.0] * 3, None),
        ("mkl", "c", [0.1, 1, 10], [0.1, 10.0, 1.0, 10.0], None),
        ("mkl", "c", [1, 10], [10.0, 10.0, 1.0], None),
        ("mkl", "c", [0.1, 1, 10], [10.0], None),
        ("mkl", "norm", [1, 2, 4], [1.0] * 3, None),
        ("mkl", "norm", [1, 2, INF], [2.0] * 3, None),
        ("mkl", "norm", [1, 2, INF], [INF] * 3, None),
        ("robust", "radius", [0, 0.1, 0.3], [0.0] * 3, None),
        ("robust", "kappa", ["scale", 1, 2], [2.0, None, 2.0], "kappa=2, the largest"),
        ("classifier", "max_depth", [3, 10, None], [10] * 3, None),
        ("classifier", "max_depth", [10, 3, None], [3] * 3, "max_depth=3, the smallest"),
        ("classifier", "nu", [0.1, 0.5, 1], [1] * 3, "nu=1, the largest"),
        ("classifier", "solver", ["a", "b"], ["a"] * 3, None),
    ],
)
def test_a_value_that_keeps_landing_on_the_edge_is_named(results_of, family, name, offered, chosen, edge):
    rows = [
        {"family": family, "select": "a grid", "selected": {name: value}, "fold": at} for at, value in enumerate(chosen)
    ]
    found = caveats(results_of(rows, candidates={name: offered}), Topic.GRID_EDGES)
    assert [edge in caveat.text for caveat in found] == [True] * bool(edge)


def test_an_edge_is_not_named_if_another_grid_goes_beyond_it(results_of):
    rows = [{"select": grid, "selected": {"c": 10.0}, "fold": at} for grid in ("short", "long") for at in range(3)]
    for longest, count in (([1, 10, 100], 0), ([0.1, 10, 100], 1)):
        results = replace(results_of(rows), candidates={"c0": {"c": [1, 10]}, "c1": {"c": longest}})
        assert len(caveats(results, Topic.GRID_EDGES)) == count


def test_a_choice_counts_once_however_many_attacks_its_model_meets(results_of):
    chosen = {"select": "c=0.1|1|10", "selected": {"c": 10.0}, "selected_by": "accuracy", "score_seconds": 0.1}
    results = results_of(
        [{**chosen, "fold": at, "attack_radius": radius} for radius in (0.1, 0.3) for at in range(3)],
        candidates={"c": [0.1, 1, 10]},
    )
    (caveat,) = caveats(results)
    assert "(3 of 3 folds)" in caveat.text


def test_one_row_of_a_rare_class_in_each_fold_is_no_certainty(results_of):
    both, one = [[0, 0, 98], [1, 1, 2]], [[0, 0, 98], [1, 1, 1], [1, 0, 1]]
    results = results_of([row for row in rows_of({"both": both, "one": one}) if row["fold"] < 3])
    summary = with_conditions(summarize(results))
    (other,) = next(paired_comparisons(summary, results.rows, METRICS["balanced_accuracy"])).others
    # A fold has two of its rows and one more for Wilson's allowance: a step of 1/6, over the root of 12.
    assert other.difference.error == pytest.approx((1 / 3 + 1 / 9) ** 0.5 / 6 / 12**0.5)


def test_a_mean_over_the_few_folds_that_have_the_metric_is_marked_and_does_not_lead(results_of):
    rows = rows_of({"whole": EVEN, "part": EVEN}, whole={"roc_auc": 0.8})
    rows[5]["roc_auc"] = 1.0  # the others of `part` predate the measure
    results = results_of(rows, config={"metric": "roc_auc"})
    _, text = printed(lambda console: print_results(results, console))
    assert "1.000 [1/5]" in text
    assert "empty in folds of part, on a, b: no value is recorded, so a run with metric=roc_auc" in text
    write_report(results)
    assert "**whole**" in (results.folder / "tables/best.md").read_text(encoding="utf-8")


@pytest.mark.slow
@pytest.mark.parametrize(("effect", "least", "most"), [(0, 0, 2), (1, 38, 40)])
def test_in_a_search_a_listed_value_is_an_edge_only_if_it_has_an_effect(results_of, effect, least, most):
    rng, named = np.random.default_rng(0), 0
    for _ in range(40):
        rows = []
        for fold in range(5):
            drawn = [{"degree": int(rng.integers(2, 5)), "C": rng.random()} for _ in range(12)]
            trials = [{"candidate": each, "score": rng.random() - effect * each["degree"]} for each in drawn]
            best = max(trials, key=lambda trial: trial["score"])["candidate"]
            labels = {"family": "classifier", "select": "a space", "sampler": "random", "selected_by": "accuracy"}
            rows.append({**labels, "fold": fold, "selected": best, "trials": trials})
        named += len(list(grid_edges(results_of(rows, candidates={"degree": [2, 3, 4]}))))
    assert least <= named <= most
