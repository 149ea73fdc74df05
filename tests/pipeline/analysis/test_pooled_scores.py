"""Scores, intervals and tests from predictions, against scikit-learn's and the textbook's."""

import warnings
from functools import partial

import numpy as np
import pytest
from scipy import stats
from sklearn import metrics

from marginbench import InputError
from marginbench._analysis.changes import find_changes, match_configurations, pair_rows
from marginbench._analysis.summary import summarize, summarize_for
from marginbench._outputs.caveats import caveats
from marginbench._outputs.two_methods import compare_methods
from marginbench._store.migration import upgraded_record
from marginbench.tasks._declarations.confusion import Confusion
from marginbench.tasks._families.registry import FAMILIES
from marginbench.tasks._worker.predictions import Predictions
from marginbench.tasks._worker.records import METRICS, compute_measures
from marginbench.tasks._worker.row_outcomes import RowOutcomes

REFERENCES = {
    "balanced_accuracy": metrics.balanced_accuracy_score,
    "f1_macro": partial(metrics.f1_score, average="macro"),
    "matthews_corrcoef": metrics.matthews_corrcoef,
}
RARE = np.repeat([0, 1, 2], [24, 3, 3])


def fold(true, predicted, scores=None, *, groups=None, fixed=False, **labels):
    said = Predictions(rows=np.arange(len(true)), true=true, predicted=predicted, scores=scores, groups=groups)
    outcomes = RowOutcomes.of(said) if fixed else None
    measures = compute_measures(
        FAMILIES["classifier"], predictions=said, confusion=Confusion.of_labels(true, predicted), row_outcomes=outcomes
    )
    return {**measures, "n_test": len(true), "split": "fixed test" if fixed else "folds", **labels}


def folds(true, predicted, fold_of, scores=None, **labels):
    return [
        fold(true[rows], predicted[rows], None if scores is None else scores[rows], fold=at, **labels)
        | {"n_train": int((~rows).sum())}
        for at in np.unique(fold_of).tolist()
        for rows in [fold_of == at]
    ]


def noisy(true, share, rng):
    return np.where(rng.random(len(true)) < share, rng.integers(true.max() + 1, size=len(true)), true)


def compared(results, **criteria):
    (line,) = compare_methods(results.judged_by(**criteria), "a", "b").to_dict("records")
    return line


@pytest.mark.parametrize("count", [3, 10, 30])
def test_rare_classes_score_the_same_in_any_folds(results_of, count):
    fold_of = np.arange(30) % count
    results = results_of(
        [*folds(RARE, 0 * RARE, fold_of, formulation="a"), *folds(RARE, RARE, fold_of, formulation="b")]
    )
    first, perfect = summarize(results)[[*REFERENCES, "largest_class_share"]].to_numpy()
    assert first == pytest.approx([1 / 3, 8 / 27, 0, 0.8])
    assert perfect == pytest.approx([1, 1, 1, 0.8])
    for name, score in zip(REFERENCES, first, strict=False):
        assert summarize_for(results, METRICS[name])["largest_class_score"].tolist() == pytest.approx([score] * 2)


@pytest.mark.parametrize("seed", range(10))
def test_pooled_scores_and_their_differences_are_those_of_all_the_predictions(results_of, seed):
    rng = np.random.default_rng(seed)
    true = rng.choice(5, 60, p=rng.dirichlet(np.full(5, 0.5)))
    said, fold_of = {name: noisy(true, 0.3, rng) for name in "ab"}, rng.integers(8, size=60)
    results = results_of([row for name in said for row in folds(true, said[name], fold_of, formulation=name)])
    for name, reference in REFERENCES.items():
        with warnings.catch_warnings(action="ignore"):
            expected = [reference(true, predicted) for predicted in said.values()]
        assert summarize(results)[name].tolist() == pytest.approx(expected)
        assert compared(results, metric=name)["difference"] == pytest.approx(expected[0] - expected[1])


def test_on_equal_folds_balanced_accuracy_has_the_mean_spread_and_test_of_its_folds(results_of):
    rng, true = np.random.default_rng(0), np.repeat([0, 1, 2], [200, 50, 100])
    rows = {name: folds(true, noisy(true, 0.4, rng), np.arange(350) % 10, formulation=name) for name in "ab"}
    a, b = (np.array([row["balanced_accuracy"] for row in rows[name]]) for name in "ab")
    results = results_of([*rows["a"], *rows["b"]])
    first = summarize(results).iloc[0]
    assert (first["balanced_accuracy"], first["balanced_accuracy_std"]) == pytest.approx((a.mean(), a.std(ddof=1)))
    statistic = abs((a - b).mean()) / (a - b).std(ddof=1) / np.sqrt(1 / 10 + 1 / 9)
    assert compared(results, metric="balanced_accuracy")["p"] == pytest.approx(2 * stats.t.sf(statistic, 9))


def test_a_pooled_score_does_not_depend_on_the_other_configurations_to_its_last_digit(results_of):
    rng, names = np.random.default_rng(0), [name + end for name in REFERENCES for end in ("", "_std", "_low")]
    small, large = (rng.integers(classes, size=200) for classes in (7, 40))
    rows = [folds(true, noisy(true, 0.3, rng), np.arange(200) % 5, dataset=str(true.max())) for true in (small, large)]
    alone, beside = (summarize(results_of(some)).loc[0, names].tolist() for some in (rows[0], rows[0] + rows[1]))
    assert alone == beside


def test_three_rows_of_a_rare_class_make_no_real_lead(results_of):
    fold_of, misses = np.arange(30) % 10, np.where(RARE == 2, 0, RARE)
    results = results_of([*folds(RARE, RARE, fold_of, formulation="a"), *folds(RARE, misses, fold_of, formulation="b")])
    line = compared(results, metric="balanced_accuracy")
    assert (line["difference"], line["verdict"]) == (pytest.approx(1 / 3), "unclear")


@pytest.mark.parametrize("rare", [1, 2])
@pytest.mark.parametrize("metric", REFERENCES)
def test_a_tiny_class_hides_no_lead_on_the_large_ones(results_of, metric, rare):
    true = np.repeat([0, 1, 2], [1000, 1000, rare])
    good, fold_of = noisy(true % 2, 0.2, np.random.default_rng(0)), np.arange(len(true)) % 10
    results = results_of(
        [*folds(true, good, fold_of, formulation="a"), *folds(true, 0 * true, fold_of, formulation="b")]
    )
    assert compared(results, metric=metric)["verdict"] == "real"
    low, high = summarize(results).loc[0, [f"{metric}_low", f"{metric}_high"]]
    # The tiny class is a third of a mean over the classes, and hardly moves a correlation.
    assert high - low < (0.15 if metric == "matthews_corrcoef" else 2 / 3)


@pytest.mark.parametrize("fixed", [False, True])
@pytest.mark.parametrize(("groups", "verdict"), [(10, "tie"), (100, "equivalent")])
def test_agreeing_on_a_few_groups_is_not_equivalence(results_of, fixed, groups, verdict):
    true, parts = np.arange(2000 if fixed else 200) % 2, 1 if fixed else 10
    group = np.arange(len(true)) % (groups // parts)
    rows = [
        fold(true, true, groups=group, fixed=fixed, formulation=name, fold=at, n_train=1800)
        for name in "ab"
        for at in range(parts)
    ]
    assert compared(results_of(rows), equivalence=0.05)["verdict"] == verdict


@pytest.mark.parametrize(("groups", "verdict"), [(1, "untested"), (3, "unclear"), (30, "real")])
def test_a_lead_in_roc_auc_needs_enough_groups(results_of, groups, verdict):
    rng, true = np.random.default_rng(0), np.arange(600) % 2
    rows = [
        fold(true, true, rng.normal(np.eye(2)[true], noise), groups=np.arange(600) // 2 % groups, fixed=True)
        | {"formulation": name}
        for name, noise in (("a", 0.5), ("b", 2))
    ]
    assert compared(results_of(rows), metric="roc_auc")["verdict"] == verdict


def test_two_classes_share_their_area_as_in_earlier_results():
    true, scores = np.array([0, 0, 1, 1]), np.array([[0, 0.1], [0, 0.6], [0, 0.5], [0, 0.9]])
    said = Predictions(rows=true, true=true, predicted=true, scores=scores, positive=1)
    stored = {"roc_auc": said.roc_auc(), "confusion": Confusion.of_labels(true, true).cells}
    assert said.class_areas == upgraded_record(stored)["class_areas"] == [[0, 0.75], [1, 0.75]]


def test_roc_auc_weighs_every_class_alike_whichever_folds_hold_it(results_of):
    true = np.concatenate([np.arange(40) % 2, [2]])
    scores = np.eye(3)[true] * [1, 1, -1]
    results = results_of(folds(true, true, np.arange(41) // 2 % 10, scores))
    assert summarize(results).loc[0, "roc_auc"] == pytest.approx(2 / 3)


def fixed_test(true, said, repeats=1, **labels):
    return [
        fold(true, predicted, fixed=True, formulation=name, repeat=repeat, **labels)
        for name, predicted in said.items()
        for repeat in range(repeats)
    ]


@pytest.mark.parametrize("repeats", [1, 5])
@pytest.mark.parametrize("seed", range(5))
def test_a_fixed_test_set_has_wilsons_interval_and_mcnemars_test_whatever_the_repeats(results_of, seed, repeats):
    rng, true = np.random.default_rng(seed), np.arange(150) % 3
    said = {"a": noisy(true, 0.2, rng), "b": noisy(true, 0.3, rng)}
    results, (a, b) = results_of(fixed_test(true, said, repeats)), (predicted == true for predicted in said.values())
    wilson = stats.binomtest(a.sum(), 150).proportion_ci(method="wilson")
    assert summarize(results).loc[0, ["accuracy_low", "accuracy_high"]].tolist() == pytest.approx(wilson)
    assert compared(results)["p"] == pytest.approx(stats.binomtest((a & ~b).sum(), (a ^ b).sum()).pvalue)


@pytest.mark.parametrize(("wrong", "verdict"), [(9, "unclear"), (30, "real")])
def test_earlier_results_on_a_fixed_test_set_are_tested_without_pairing(results_of, wrong, verdict):
    true = np.arange(36) % 2
    said = {name: np.where(np.arange(36) < count, 1 - true, true) for name, count in (("a", 8), ("b", wrong))}
    results = results_of([row | {"row_outcomes": None} for row in fixed_test(true, said, 5)])
    assert summarize(results).loc[0, ["accuracy_low", "accuracy_high"]].tolist() == pytest.approx(
        [0.619, 0.883], abs=1e-3
    )
    assert compared(results)["verdict"] == verdict


def test_the_rows_of_a_group_are_one_observation_on_a_fixed_test_set(results_of):
    true, groups = np.arange(200) % 2, np.arange(200) // 20
    said = {"a": true, "b": np.where(groups < 2, 1 - true, true)}
    apart, together = (results_of(fixed_test(true, said, groups=given)) for given in (None, groups))
    assert (compared(apart)["verdict"], compared(together)["verdict"]) == ("real", "unclear")
    assert summarize(together).loc[1, "accuracy_low"] < 0.55 < 0.7 < summarize(apart).loc[1, "accuracy_low"]


def test_the_luck_of_a_seed_is_no_lead_on_a_fixed_test_set(results_of):
    true = np.arange(1000) % 2
    wrong = {"a": [100, 100], "b": [200, 300]}
    rows = [
        fold(true, np.where(np.arange(1000) < count, 1 - true, true), fixed=True, formulation=name, repeat=repeat)
        for name, counts in wrong.items()
        for repeat, count in enumerate(counts)
    ]
    assert compared(results_of(rows))["verdict"] == "unclear"


@pytest.mark.parametrize(
    ("family", "repeats", "said"), [("classifier", 1, True), ("classifier", 2, False), ("mkl", 1, False)]
)
def test_one_fit_of_a_method_that_may_be_random_is_named(results_of, family, repeats, said):
    true = np.arange(20) % 2
    results = results_of(fixed_test(true, {"a": true}, repeats, family=family))
    assert any("If another seed would change a" in caveat.text for caveat in caveats(results)) == said


def test_the_influences_of_rows_give_delongs_variance():
    rng, true = np.random.default_rng(0), np.arange(60) % 2
    scores = rng.normal(true, 1)
    wins = scores[true == 1, None] > scores[true == 0]
    said = Predictions(rows=true, true=true, predicted=true, scores=np.column_stack([-scores, scores]), positive=1)
    assert (said.area_influences() ** 2).sum() == pytest.approx((wins.mean(0).var() + wins.mean(1).var()) / 30)


def test_a_change_of_one_row_on_a_fixed_test_set_is_no_change_between_sweeps(results_of):
    true = np.arange(36) % 2

    def changes(wrong):
        said = (np.where(np.arange(36) < count, 1 - true, true) for count in (8, wrong))
        before, after = (results_of(fixed_test(true, {"a": predicted}, 5)) for predicted in said)
        pairs = pair_rows(before, after, match_configurations(before, after), before.metric)
        return [(change.before, change.after) for change in find_changes(pairs, before.metric)]

    assert (changes(9), changes(18)) == ([], [pytest.approx((28 / 36, 18 / 36))])


@pytest.mark.parametrize(
    ("first", "second", "cause"),
    [
        ("a", "b", "'a' fits several methods; name one of 'a c=1', 'a c=2'"),
        ("a c=3", "b", "unknown method 'a c=3'"),
        ("", "b", "unknown method ''"),
        ("b", "b", "name the same method"),
        ("b", "elsewhere", "never ran on the same dataset"),
    ],
)
def test_names_that_are_not_of_two_comparable_methods_are_refused(results_of, first, second, cause):
    rows = [{"formulation": "a", "c": 1}, {"formulation": "a", "c": 2}, {"formulation": "b"}]
    results = results_of([*rows, {"formulation": "elsewhere", "dataset": "wine"}])
    with pytest.raises(InputError, match=cause):
        compare_methods(results, first, second)


def test_two_methods_under_unlike_attacks_are_not_tested(results_of):
    attacks = {"a": ("gradient", 0.5), "b": ("scores", 0.9)}
    rows = [
        {"formulation": name, "fold": at, "attack_radius": 0.3, "attack": attack, "attacked_accuracy": score}
        for name, (attack, score) in attacks.items()
        for at in range(5)
    ]
    line = compared(results_of(rows), metric="attacked_accuracy")
    assert (line["verdict"], line["note"]) == ("untested", "their attacks are unlike: gradient and scores")
