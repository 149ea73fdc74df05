"""The top of the report: the best method, its lead, and what to distrust."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

from marginbench._analysis.comparisons import competitors, paired_comparisons
from marginbench._analysis.statistics import Estimate
from marginbench._analysis.summary import summarize
from marginbench._outputs.caveats import Topic, caveats
from marginbench._outputs.cells import difference_bounds
from marginbench._outputs.html.figures import Palette, plotting
from marginbench._outputs.html.significance import best_section, significance_section
from marginbench._outputs.html.speed import speed_section
from marginbench._outputs.html.worst_case import worst_case_section
from marginbench._store.row_table import RowTable

WOBBLE = np.tile([0.0, 0.01], 5)


def compared_and_paired(results):
    compared = competitors(results)
    return compared, list(paired_comparisons(compared, results.table, results.metric, results.equivalence))


def answer(results):
    section = best_section(results, *compared_and_paired(results))
    return " ".join(section.findings), section.blocks[0].rows


def distrust(results):
    return [caveat.text for caveat in caveats(results)]


def significance(results):
    compared, paired = compared_and_paired(results)
    with plotting():
        return significance_section(results, compared, paired, Palette(compared["formulation"]))


def test_each_dataset_and_noise_has_one_line_with_the_best_its_lead_and_a_verdict(scored, tmp_path):
    accuracies = {
        ("iris", "a", 0): [0.9] * 10,
        ("iris", "b", 0): [0.9] * 10,
        ("iris", "a", 0.3): 0.7 + WOBBLE,
        ("iris", "b", 0.3): [0.8] * 10,
        ("glass", "a", 0): 0.6 + 10 * WOBBLE,
        ("glass", "b", 0): [0.64] * 10,
        ("glass", "a", 0.3): [0.5] * 10,
        ("wine", "a", 0): [None] * 10,
    }
    findings, rows = answer(scored(tmp_path, accuracies))
    assert [
        [row[name] for name in ("data", "best", "accuracy, %", "lead", "runner-up", "verdict")] for row in rows
    ] == [
        ["iris noise=0", "a", "90.0", "0.0", "b", "tie"],
        ["iris noise=0.3", "b", "80.0", "9.5", "a", "real"],
        ["glass noise=0", "a", "65.0", "1.0", "b", "unclear"],
        ["glass noise=0.3", "a", "50.0", "", "none", ""],
    ]
    assert findings == (
        "Best or tied for best by accuracy, of 3 comparisons: a in 2, b in 2. "
        "The lead is real in 1 of them: b in 1. "
        "No method has a score on wine noise=0."
    )


def test_the_first_and_second_are_compared_although_their_kernels_differ(sweep, edited, tmp_path):
    results = sweep(tmp_path)
    results = edited(
        results,
        kernel=lambda frame: frame["configuration"].map({"c0": "wide", "c1": "narrow", "c2": "wide", "c3": "narrow"}),
    )
    (row,) = answer(results)[1]
    assert (row["best"], row["runner-up"]) == ("mkl_newton kernel=wide", "robust_ipm kernel=narrow r_a=0.99")
    assert [block.name for block in significance(results).blocks] == ["paired", "paired_by_kernel"]


@pytest.mark.parametrize(("methods", "close"), [(2, "0 of 1"), (50, "0 of 49")])
def test_a_lead_over_every_rival_is_real_however_many_there_are(scored, tmp_path, methods, close):
    lead = 0.015 + 4 * WOBBLE
    accuracies = {("iris", f"m{number}"): [0.8 - number / 200] * 10 for number in range(methods - 1)}
    findings, (row,) = answer(scored(tmp_path, accuracies | {("iris", "top"): 0.8 + lead}))
    alone = 2 * stats.t.sf(lead.mean() / lead.std(ddof=1) / np.sqrt(1 / 10 + 1 / 9), 9)
    assert (row["best"], row["runner-up"], row["verdict"], row["close rivals"]) == ("top", "m0", "real", close)
    assert float(row["p"]) == pytest.approx(alone, abs=6e-4)
    assert (row["accuracy, %"], row["lead"], findings) == ("83.5", "3.5", "")


def test_a_lead_is_unclear_if_any_rival_is_not_beaten_and_says_what_could_be_found(scored, tmp_path):
    accuracies = {"top": [0.8] * 10, "steady": 0.77 + WOBBLE, "erratic": 0.65 + 20 * WOBBLE}
    _, (row,) = answer(scored(tmp_path, {("iris", name): folds for name, folds in accuracies.items()}))
    error = np.std(20 * WOBBLE, ddof=1) * np.sqrt(1 / 10 + 1 / 9)
    least = f"{100 * (error * stats.t.ppf([0.975, 0.8], 9).sum() - (0.775 - 0.75)):.1f}"
    assert (row["runner-up"], row["verdict"], row["could find"]) == ("steady", "unclear", least)
    assert float(row["p"]) == pytest.approx(2 * stats.t.sf(0.05 / error, 9), abs=6e-4)


@pytest.mark.parametrize(
    ("behind", "equivalence", "verdict"),
    [
        (0, None, "tie"),
        (0, 0.01, "equivalent"),
        (0.005, None, "real"),
        (0.005, 0.01, "equivalent"),
        (0.02, 0.01, "real"),
    ],
)
def test_methods_within_the_key_equivalence_are_equivalent(scored, tmp_path, behind, equivalence, verdict):
    results = scored(tmp_path, {("iris", "a"): 0.9 + WOBBLE, ("iris", "b"): 0.9 + WOBBLE - behind})
    assert answer(results.judged_by(equivalence=equivalence))[1][0]["verdict"] == verdict


def test_the_winners_score_is_corrected_by_picking_on_the_other_folds(scored, tmp_path):
    sweeps = np.random.default_rng(0).normal(0.8, 0.05, (10, 12, 10))
    accuracies = {(f"d{data}", f"m{at}"): sweeps[data, at] for data in range(10) for at in range(12)}
    _, comparisons = compared_and_paired(scored(tmp_path, accuracies))
    picked = [
        np.mean([folds[np.delete(folds, fold, axis=1).mean(axis=1).argmax(), fold] for fold in range(10)])
        for folds in sweeps
    ]
    assert [comparison.corrected_score for comparison in comparisons] == pytest.approx(picked)
    assert np.mean(picked) < np.mean([comparison.leader["accuracy"] for comparison in comparisons]) - 0.01


def test_attacked_accuracies_are_compared_only_under_one_kind_of_attack(scored, tmp_path):
    means = {"gradient": 0.6, "gradient too": 0.5, "scores": 0.9}
    results = scored(
        tmp_path,
        {(data, name, 0.3): mean + WOBBLE for data in "uv" for name, mean in means.items()},
        attacked_accuracy=lambda _, accuracy: accuracy,
        attack=lambda method, _: method.split()[0],
    ).judged_by(metric="attacked_accuracy")
    assert [(row["data"], row["best"], row["runner-up"], row["safest"]) for row in answer(results)[1][:2]] == [
        ("u attack=gradient", "gradient", "gradient too", "not proved"),
        ("u attack=scores", "scores", "none", "not proved"),
    ]
    assert [row["method"] for row in significance(results).blocks[-1].rows] == ["gradient", "gradient too"]


@pytest.mark.parametrize(
    ("rival", "safest"), [([0.65] * 3, "proved"), ([0.75] * 3, "not proved"), ([0.65, 0.65, None], "not proved")]
)
def test_the_safest_is_proved_only_if_its_bound_reaches_every_rivals_attack(scored, tmp_path, rival, safest):
    results = scored(
        tmp_path,
        {("iris", "bounded", 0.3): [0.8] * 3, ("iris", "unbounded", 0.3): rival},
        certified_accuracy=lambda method, _: 0.7 if method == "bounded" else None,
        attacked_accuracy=lambda _, accuracy: accuracy,
    )
    assert answer(results.judged_by(metric="certified_accuracy"))[1][0]["safest"] == safest
    (finding,) = worst_case_section(summarize(results), Palette(results.configurations["formulation"])).findings
    assert f"It is {safest} the safest" in finding


@pytest.mark.parametrize(
    ("first", "second", "lead", "verdict"),
    [([0.9], [0.8], "10.0", "untested"), ([0.6] * 10, [None, *(0.9 + WOBBLE[1:])], "-30.6", "reversed")],
)
def test_a_lead_on_one_fold_or_over_a_partial_mean_says_so(scored, edited, tmp_path, first, second, lead, verdict):
    results = scored(tmp_path, {("iris", "a"): first, ("iris", "b"): second})
    results = edited(results, n_train=1800)
    (row,) = answer(results)[1]
    assert (row["best"], row["lead"], row["verdict"]) == ("a", lead, verdict)


def test_a_strong_method_that_lacks_a_fold_is_the_runner_up_and_no_lead_is_real(scored, tmp_path):
    accuracies = {"whole": 0.85 + WOBBLE, "dummy": [0.4] * 10, "partial": [None, *[0.95] * 9]}
    _, (row,) = answer(scored(tmp_path, {("iris", name): own for name, own in accuracies.items()}))
    assert (row["best"], row["runner-up"], row["verdict"]) == ("whole", "partial [9/10]", "reversed")
    assert row["lead"] == "-9.4"


def test_a_lead_too_small_to_print_is_no_tie(scored, tmp_path):
    (row,) = answer(scored(tmp_path, {("iris", "a"): 0.9 + WOBBLE / 20, ("iris", "b"): [0.9] * 10}))[1]
    assert (row["lead"], row["verdict"]) == ("<0.1", "unclear")


def test_an_attack_on_one_method_does_not_keep_it_out_of_a_comparison_of_accuracy(scored, edited, tmp_path):
    results = scored(tmp_path, {("iris", "attacked"): [0.9] * 3, ("iris", "plain"): [0.8] * 3})
    results = edited(results, attack_radius=lambda frame: (frame["formulation"] == "attacked") * 0.3)
    assert [(row["data"], row["best"], row["runner-up"]) for row in answer(results)[1]] == [
        ("iris", "attacked", "plain")
    ]


def test_noise_that_was_set_for_one_dataset_is_named(scored, tmp_path):
    accuracies = {(data, name, noise): [0.9] * 3 for data, noise in (("iris", 0), ("wine", 0.3)) for name in "ab"}
    assert [row["data"] for row in answer(scored(tmp_path, accuracies))[1]] == ["iris noise=0", "wine noise=0.3"]


@pytest.mark.parametrize(
    ("means", "finding"),
    [
        ({"a": 0.9, "b": 0.8}, "that a beats every other method."),
        ({"a": 0.9, **dict.fromkeys("bcdefgh", 0.8)}, "that a beats every other method."),
        ({"a": 0.9, "b": 0.9, "c": 0.5}, "that a beats c."),
        ({"a": 0.9, "b": 0.9}, "no method significantly behind the one with the best mean rank."),
    ],
)
def test_across_datasets_a_pair_is_tested_whoever_else_is_ranked(scored, tmp_path, means, finding):
    results = scored(tmp_path, {(data, name): [mean] * 3 for data in "tuvwxyz" for name, mean in means.items()})
    assert significance(results).findings == [f"Across 7 datasets, Wilcoxon's tests on pairs find {finding}"]


def test_settings_without_effect_make_no_finding_across_datasets(scored, tmp_path):
    ahead = {"a": "vwxyz", "b": ""}
    accuracies = {
        (data, f"{name}{setting}"): [0.9 if data in ahead[name] else 0.8] * 3
        for data in "vwxyz"
        for name in ahead
        for setting in range(3)
    }
    assert "no method significantly behind" in significance(scored(tmp_path, accuracies)).findings[0]


@pytest.mark.parametrize("key", ["content", "digest"])
@pytest.mark.parametrize(("tables", "finding"), [("1111111", "There is no ranking"), ("1112222", "Across 2 datasets")])
def test_equal_data_count_once(scored, tmp_path, key, tables, finding):
    results = scored(
        tmp_path, {(data, name): [0.9 - at / 10] * 3 for data in "tuvwxyz" for at, name in enumerate("ab")}
    )
    datasets = {data: {key: table} for data, table in zip("tuvwxyz", tables, strict=True)}
    (found,) = significance(replace(results, datasets=datasets)).findings
    assert found.startswith(finding)
    assert "count" in found


def test_a_setting_that_fails_on_every_fold_is_named(scored, edited, tmp_path):
    results = scored(tmp_path, {("iris", "k=1"): [0.9] * 3, ("iris", "k=500"): [None] * 3})
    results = edited(results, arguments=lambda frame: frame["formulation"], formulation="knn")
    (sentence,) = distrust(results)
    assert sentence.startswith("Of 6 fold-solves of knn, 3 ended in an error")
    assert "No fold gave a model for knn k=500." in sentence


def test_an_interval_holds_only_differences_that_are_possible(scored, tmp_path):
    results = scored(tmp_path, {("iris", "a"): [1.0, 0.9, 0.5], ("iris", "b"): [0.1, 0.2, 0.9]})
    (row,) = significance(results).blocks[0].rows
    assert row["95% interval"] == "-100.0 to 100.0"
    assert difference_bounds(Estimate(value=-0.25, error=0.23, freedom=2)) == pytest.approx((-1, 0.74), abs=1e-3)


def test_the_ranking_says_what_it_leaves_out_or_why_there_is_none(scored, tmp_path):
    shared = {(data, name): [0.9 - at / 10] * 3 for data in ("iris", "wine") for at, name in enumerate("abcd")}
    section = significance(scored(tmp_path, shared | {("glass", "c"): [0.7] * 3}))
    assert "Across 2 datasets" in section.findings[0]
    assert "The mean ranks leave out glass" in section.findings[0]
    assert [block.name for block in section.blocks] == ["paired", "critical_difference", "ranks"]
    apart = significance(scored(tmp_path, {("iris", "a"): [0.9] * 3, ("wine", "b"): [0.9] * 3}))
    assert apart.findings[0].startswith("There is no ranking across datasets.")


def test_every_method_that_fails_is_named_the_worst_first(scored, tmp_path):
    accuracies = {("iris", f"shaky{number}"): [0.9, None, 0.8] for number in range(12)}
    results = scored(tmp_path, accuracies | {("iris", "good"): [0.9] * 3, ("iris", "broken"): [None] * 3})
    first, *others = distrust(results)
    assert first == (
        "Of 3 fold-solves of broken, 3 ended in an error, on iris. The cause: ValueError: broken cannot fit"
    )
    assert all(f"shaky{number}" in " ".join(others) for number in range(12))
    assert "good" not in " ".join(others)


def test_a_long_cause_keeps_its_start_and_its_end(scored, edited, tmp_path):
    results = scored(tmp_path, {("iris", "broken"): [None] * 3})
    results = edited(results, message=f"ValueError: {'details ' * 500}contains NaN")
    (sentence,) = distrust(results)
    assert "The cause: ValueError: details" in sentence
    assert sentence.endswith("details contains NaN")
    assert len(sentence) < 300


def test_collapsed_models_are_counted_with_their_remedy(scored, tmp_path):
    accuracies = {(data, name): [0.5] * 3 for data in ("iris", "wine") for name in ("dummy", "good")}
    results = scored(tmp_path, accuracies, collapse=lambda method, _: "one class" if method == "dummy" else None)
    (sentence,) = distrust(results)
    assert sentence.startswith("Some models have collapsed, in 2 of 4 configurations")
    assert "predicts only one class for dummy, on iris, wine" in sentence
    assert "try other settings" in sentence


def test_caveats_of_one_kind_are_capped_and_the_rest_counted(scored, tmp_path):
    results = scored(tmp_path, {(f"d{number}", "a"): [0.9] * 3 for number in range(11)})
    results = replace(results, datasets={f"d{at}": {"class_counts": [90, 10]} for at in range(11)})
    assert len(caveats(results, most=None)) == 11
    *shown, rest = distrust(results)
    assert [sentence.split(":")[0] for sentence in shown] == [f"Accuracy can mislead on d{at}" for at in range(8)]
    assert rest.endswith("not shown: 3.")


@pytest.mark.parametrize(
    ("failure", "words"), [("timeout", "raise limits.seconds"), (None, "metric=certified_accuracy")]
)
def test_folds_whose_worst_case_was_not_scored_are_named(scored, tmp_path, failure, words):
    results = scored(tmp_path, {("iris", "a", 0.3): [0.9] * 3}, scoring_failure=lambda *_: failure)
    (caveat,) = caveats(results, Topic.WORST_CASE)
    assert "3 folds of a" in caveat.text
    assert words in caveat.text


def test_only_unsettled_exponents_are_named(sweep, tmp_path):
    results = sweep(tmp_path, datasets=(), sizes=(10, 20, 40, 80, 160, 320))
    assert distrust(results) == []
    noisy = results.rows.assign(solve_seconds=results.rows["solve_seconds"] * np.tile([1, 9], 6))
    (sentence,) = distrust(replace(results, table=RowTable([noisy])))
    assert sentence.startswith("1 of 1 exponents have not settled")
    assert "qcqp_unfolded/scs in examples" in sentence


def test_the_finding_on_speed_gives_its_scope(sweep, edited, tmp_path):
    results = sweep(tmp_path)
    results = edited(results, formulation=lambda frame: frame["formulation"].replace("mkl_newton", "silp_compact"))
    summary = summarize(results)
    with plotting():
        (finding,) = speed_section(results, Palette(summary["formulation"])).findings
    assert "from iris, with 80 training rows. That is tiny data" in finding
    assert "does not compare them with mkl_newton, robust_ipm" in finding
