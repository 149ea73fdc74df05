from itertools import combinations

import numpy as np
import pandas as pd
import pytest

from marginbench._analysis.comparisons import paired_comparisons, shares_kernels, with_conditions
from marginbench._analysis.ranks import rank_comparisons, shared_scores
from marginbench._analysis.summary import summarize


def folds(formulation, accuracies, **labels):
    return [
        {"formulation": formulation, "fold": fold, "accuracy": value, **labels} for fold, value in enumerate(accuracies)
    ]


def comparisons_of(results, **options):
    return list(paired_comparisons(with_conditions(summarize(results), **options), results.rows))


def test_folds_are_paired_whatever_their_order(results_of):
    base = np.linspace(0.5, 0.9, 10)
    worse = base - np.tile([0.02, 0.025], 5)
    sizes = {"n_train": 1800, "n_test": 200}
    (comparison,) = comparisons_of(results_of([*folds("a", worse, **sizes)[::-1], *folds("b", base, **sizes)]))
    assert (comparison.leader["formulation"], comparison.others[0].significantly_worse) == ("b", True)
    assert comparison.others[0].difference.value == pytest.approx(-0.0225)


def test_only_like_is_compared_with_like(results_of):
    rows = []
    for noise in (0, 0.3):
        rows += folds("forest", [0.7, 0.6], noise=noise)
        for kernel in ("rbf", "linear"):
            rows += [
                *folds("a", [0.9, 0.8], noise=noise, kernel=kernel),
                *folds("b", [0.8, 0.8], noise=noise, kernel=kernel),
            ]
    results = results_of(rows)
    assert [(own.leader["condition"], len(own.others)) for own in comparisons_of(results)] == [
        ("noise=0", 4),
        ("noise=0.3", 4),
    ]
    assert shares_kernels(summarize(results))
    found = comparisons_of(results, by_kernel=True)
    assert len({comparison.leader["condition"] for comparison in found}) == 4
    for comparison in found:
        assert [other.summary["method"] for other in comparison.others] == ["b", "forest"]
        assert {other.summary["noise"] for other in comparison.others} == {comparison.leader["noise"]}


def test_methods_on_kernels_of_their_own_are_compared_and_say_so(results_of):
    (comparison,) = comparisons_of(
        results_of([*folds("a", [0.9, 0.8], kernel="bank"), *folds("b", [0.7, 0.7], kernel="rbf")])
    )
    assert (comparison.leader["method"], comparison.others[0].summary["method"]) == ("a kernel=bank", "b kernel=rbf")


def test_a_partial_mean_does_not_lead(results_of):
    rows = [*folds("a", [1, 1, 1]), *folds("b", [0.9, 0.8, 0.7])]
    rows[0]["status"] = "timeout"
    (comparison,) = comparisons_of(results_of(rows))
    assert (comparison.leader["formulation"], comparison.others[0].n_folds) == ("b", 2)
    assert comparison.others[0].difference.value == pytest.approx(0.25)


def test_the_correction_covers_the_leaders_rivals(results_of):
    rows = [*folds("a", [0.9, 0.8, 0.85]), *folds("b", [0.5, 0.45, 0.4]), *folds("c", [0.9, 0.7, 0.8])]
    last = comparisons_of(results_of(rows))[0].others[-1]
    assert last.p_value == pytest.approx(2 * last.difference.p_value())


def test_rankings_count_failures_against_a_method_and_skip_unfinished_data(results_of):
    rows = [
        row for name in "wxyz" for row in (*folds("a", [0.9, 0.9], dataset=name), *folds("b", [0.8, 0.8], dataset=name))
    ]
    rows[0]["status"], rows[-1]["status"] = "crashed", None
    (ranked,) = rank_comparisons(with_conditions(summarize(results_of(rows))))
    assert (ranked.methods, ranked.n_datasets) == (["a", "b"], 3)
    assert ranked.ranks == pytest.approx([4 / 3, 5 / 3])


@pytest.mark.parametrize(
    ("ran", "datasets_left_out", "methods_left_out"),
    [
        ({"iris": "abcd", "wine": "abcd", "glass": "c"}, ["glass"], []),
        ({"iris": "abcd", "wine": "abc", "glass": "abc"}, [], ["d"]),
        ({"iris": "abc", "wine": "abd", "glass": "e"}, ["glass"], ["c", "d", "e"]),
    ],
)
def test_a_ranking_keeps_what_is_shared_and_names_the_rest(results_of, ran, datasets_left_out, methods_left_out):
    rows = [row for data, names in ran.items() for name in names for row in folds(name, [0.9, 0.8], dataset=data)]
    (ranked,) = rank_comparisons(with_conditions(summarize(results_of(rows))))
    assert ranked.left_out == [*datasets_left_out, *methods_left_out]


def test_the_shared_scores_have_no_gap_and_are_found_whenever_two_methods_share_two_datasets():
    rng = np.random.default_rng(0)
    for _ in range(200):
        known = rng.random(rng.integers(2, 7, size=2)) < rng.random()
        shared = shared_scores(pd.DataFrame(np.where(known, 1.0, np.nan)))
        assert shared.notna().all(axis=None)
        assert (min(shared.shape) > 1) == any((first & second).sum() > 1 for first, second in combinations(known, 2))


@pytest.mark.parametrize(("count", "significant"), [(2, False), (10, True)])
def test_folds_that_differ_alike_by_one_row_are_no_certainty(results_of, count, significant):
    sizes = {"n_test": 150 // count, "n_train": 150 - 150 // count}
    rows = [*folds("a", [1.0] * count, **sizes), *folds("b", [1 - count / 150] * count, **sizes)]
    (comparison,) = comparisons_of(results_of(rows))
    assert comparison.others[0].significantly_worse == significant
    assert comparison.others[0].difference.error == pytest.approx(
        count / 150 * np.sqrt((1 / count + 1 / (count - 1)) / 12)
    )
