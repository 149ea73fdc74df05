"""The top of the report: the best method, its lead, and what to distrust."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

from marginbench._analysis.comparisons import comparable, paired_comparisons, with_conditions
from marginbench._analysis.doubts import loose_exponents
from marginbench._analysis.exponents import fit_exponents
from marginbench._analysis.statistics import Estimate
from marginbench._analysis.summary import summarize
from marginbench._outputs.html.overview import best_section, distrust
from marginbench._outputs.html.significance import significance_section
from marginbench._outputs.html.speed import speed_section
from marginbench._outputs.html.style import Palette, plotting
from marginbench._outputs.studies.paired import format_difference
from marginbench._store.row_table import RowTable

WOBBLE = np.tile([0.0, 0.01], 5)


def compared_and_paired(results):
    compared = with_conditions(comparable(summarize(results), results.metric))
    return compared, list(paired_comparisons(compared, results.table, results.metric))


def answer(results):
    section = best_section(results, *compared_and_paired(results))
    return " ".join(section.findings), section.blocks[0].rows


def significance(results):
    compared, paired = compared_and_paired(results)
    with plotting():
        return significance_section(compared, paired, results.table, Palette(compared["formulation"]), results.metric)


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
        "Most often best or tied for best by accuracy: a, b, each in 2 of 3 comparisons. "
        "The lead over the runner-up is real in 1 of them: b in 1. "
        "Not compared, since no other method has a score under the same condition: a on glass noise=0.3. "
        "No method has a score on wine noise=0."
    )


def test_the_first_and_second_are_compared_although_their_kernels_differ(sweep, tmp_path):
    results = sweep(tmp_path)
    for frame in (results.configurations, results.rows):
        frame["kernel"] = frame["configuration"].map({"c0": "wide", "c1": "narrow", "c2": "wide", "c3": "narrow"})
    (row,) = answer(results)[1]
    assert (row["best"], row["runner-up"]) == ("mkl_newton kernel=wide", "robust_ipm r_a=0.99 kernel=narrow")
    assert [block.name for block in significance(results).blocks] == ["paired", "paired_by_kernel"]


@pytest.mark.parametrize(("methods", "verdict"), [(2, "real"), (50, "unclear")])
def test_the_same_lead_counts_for_less_when_the_best_was_picked_from_many(scored, tmp_path, methods, verdict):
    lead = 0.015 + 4 * WOBBLE
    accuracies = {("iris", f"m{number}"): [0.8 - number / 1000] * 10 for number in range(methods - 1)}
    findings, (row,) = answer(scored(tmp_path, accuracies | {("iris", "top"): 0.8 + lead}))
    alone = 2 * stats.t.sf(lead.mean() / lead.std(ddof=1) / np.sqrt(1 / 10 + 1 / 9), 9)
    assert (row["best"], row["runner-up"], row["verdict"]) == ("top", "m0", verdict)
    # Holm's last step for the best's pairs still counts the pairs among the others.
    assert float(row["p"]) == pytest.approx(min(alone * (1 + (methods - 1) * (methods - 2) / 2), 1), abs=6e-4)
    assert findings.startswith("On iris, the highest mean accuracy is 83.5%, by top. Its lead of 3.5 points over m0")


def test_among_equal_methods_a_lead_is_seldom_called_real(scored, tmp_path):
    rng = np.random.default_rng(0)
    accuracies = {(f"d{d}", f"m{m}"): rng.normal(0.8, 0.03, 5) for d in range(60) for m in range(8)}
    assert sum(row["close rivals"] != "7 of 7" for row in answer(scored(tmp_path, accuracies))[1]) <= 3


@pytest.mark.parametrize(
    ("first", "second", "lead", "verdict"),
    [([0.9], [0.8], "10.0", "untested"), ([0.6] * 10, [None, *(0.9 + WOBBLE[1:])], "-30.6", "reversed")],
)
def test_a_lead_on_one_fold_or_over_a_partial_mean_says_so(scored, tmp_path, first, second, lead, verdict):
    results = scored(tmp_path, {("iris", "a"): first, ("iris", "b"): second})
    results.rows["n_train"] = 1800
    (row,) = answer(results)[1]
    assert (row["best"], row["lead"], row["verdict"]) == ("a", lead, verdict)


def test_a_strong_method_that_lacks_a_fold_is_the_runner_up_and_no_lead_is_real(scored, tmp_path):
    accuracies = {"whole": 0.85 + WOBBLE, "dummy": [0.4] * 10, "partial": [None, *[0.95] * 9]}
    findings, (row,) = answer(scored(tmp_path, {("iris", name): own for name, own in accuracies.items()}))
    assert (row["best"], row["runner-up"], row["verdict"]) == ("whole", "partial [9/10]", "reversed")
    assert findings == (
        "On iris, the highest mean accuracy among the methods with every fold is 85.5%, by whole. "
        "But partial is significantly ahead by 9.4 points on the 9 folds that both have."
    )


def test_a_lead_too_small_to_print_is_no_tie(scored, tmp_path):
    (row,) = answer(scored(tmp_path, {("iris", "a"): 0.9 + WOBBLE / 20, ("iris", "b"): [0.9] * 10}))[1]
    assert (row["lead"], row["verdict"]) == ("<0.1", "unclear")


def test_an_attack_on_one_method_does_not_keep_it_out_of_a_comparison_of_accuracy(scored, tmp_path):
    results = scored(tmp_path, {("iris", "attacked"): [0.9] * 3, ("iris", "plain"): [0.8] * 3})
    for frame in (results.configurations, results.rows):
        frame["attack_radius"] = (frame["formulation"] == "attacked") * 0.3
    assert [(row["data"], row["best"], row["runner-up"]) for row in answer(results)[1]] == [
        ("iris", "attacked", "plain")
    ]


def test_noise_that_was_set_for_one_dataset_is_named(scored, tmp_path):
    accuracies = {(data, name, noise): [0.9] * 3 for data, noise in (("iris", 0), ("wine", 0.3)) for name in "ab"}
    assert [row["data"] for row in answer(scored(tmp_path, accuracies))[1]] == ["iris noise=0", "wine noise=0.3"]


def test_methods_that_share_the_best_mean_rank_are_all_named(scored, tmp_path):
    means = {"a": 0.9, "b": 0.9, "c": 0.5}
    results = scored(tmp_path, {(data, name): [mean] * 3 for data in "uvwxyz" for name, mean in means.items()})
    assert significance(results).findings[0].endswith("The best mean rank: a, b.")


def test_a_setting_that_fails_on_every_fold_is_named(scored, tmp_path):
    results = scored(tmp_path, {("iris", "k=1"): [0.9] * 3, ("iris", "k=500"): [None] * 3})
    for frame in (results.configurations, results.rows):
        frame["arguments"], frame["formulation"] = frame["formulation"], "knn"
    (sentence,) = distrust(results, summarize(results))
    assert sentence.startswith("knn failed in 3 of 6 fold-solves")
    assert "No fold gave a model for knn k=500." in sentence


def test_an_interval_holds_only_differences_that_are_possible(scored, tmp_path):
    results = scored(tmp_path, {("iris", "a"): [1.0, 0.9, 0.5], ("iris", "b"): [0.1, 0.2, 0.9]})
    (row,) = significance(results).blocks[0].rows
    assert row["95% interval"] == "-100.0 to 100.0"
    assert format_difference(Estimate(value=-0.25, error=0.23, freedom=2)) == "-25.0 (-100.0 to +74.0)"


def test_the_ranking_says_what_it_leaves_out_or_why_there_is_none(scored, tmp_path):
    shared = {(data, name): [0.9 - at / 10] * 3 for data in ("iris", "wine") for at, name in enumerate("abcd")}
    section = significance(scored(tmp_path, shared | {("glass", "c"): [0.7] * 3}))
    assert "Across 2 datasets" in section.findings[0]
    assert "The ranking leaves out glass" in section.findings[0]
    assert [block.name for block in section.blocks] == ["paired", "critical_difference", "ranks"]
    apart = significance(scored(tmp_path, {("iris", "a"): [0.9] * 3, ("wine", "b"): [0.9] * 3}))
    assert apart.findings[0].startswith("There is no ranking across datasets.")


def test_every_method_that_fails_is_named_the_worst_first(scored, tmp_path):
    accuracies = {("iris", f"shaky{number}"): [0.9, None, 0.8] for number in range(12)}
    results = scored(tmp_path, accuracies | {("iris", "good"): [0.9] * 3, ("iris", "broken"): [None] * 3})
    first, *others = distrust(results, summarize(results))
    assert first == (
        "broken failed in all 3 fold-solves, on iris (3 ended in an error). The cause: ValueError: broken cannot fit"
    )
    assert all(f"shaky{number}" in " ".join(others) for number in range(12))
    assert "good" not in " ".join(others)


def test_a_long_cause_keeps_its_start_and_its_end(scored, tmp_path):
    results = scored(tmp_path, {("iris", "broken"): [None] * 3})
    results.rows["message"] = f"ValueError: {'details ' * 500}contains NaN"
    (sentence,) = distrust(results, summarize(results))
    assert "The cause: ValueError: details" in sentence
    assert sentence.endswith("details contains NaN")
    assert len(sentence) < 300


def test_collapsed_models_are_counted_with_their_remedy(scored, tmp_path):
    accuracies = {(data, name): [0.5] * 3 for data in ("iris", "wine") for name in ("dummy", "good")}
    results = scored(tmp_path, accuracies, collapse=lambda method, _: "one class" if method == "dummy" else None)
    (sentence,) = distrust(results, summarize(results))
    assert sentence.startswith("Some models have collapsed, in 2 of 4 configurations")
    assert "predicts only one class for dummy, on iris, wine" in sentence
    assert "try other settings" in sentence


def test_only_loose_exponents_are_named(sweep, tmp_path):
    results = sweep(tmp_path, datasets=(), sizes=(10, 20, 40, 80, 160, 320))
    assert list(loose_exponents(fit_exponents(results))) == []
    noisy = results.rows.assign(solve_seconds=results.rows["solve_seconds"] * np.tile([1, 9], 6))
    (sentence,) = loose_exponents(fit_exponents(replace(results, table=RowTable([noisy]))))
    assert sentence.startswith("Loose exponents")
    assert "qcqp_unfolded/scs in examples" in sentence


def test_the_finding_on_speed_gives_its_scope(sweep, tmp_path):
    results = sweep(tmp_path)
    for frame in (results.configurations, results.rows):
        frame["formulation"] = frame["formulation"].replace("mkl_newton", "silp_compact")
    summary = summarize(results)
    with plotting():
        (finding,) = speed_section(summary, results.table, Palette(summary["formulation"])).findings
    assert "from iris, with 80 training rows. That is tiny data" in finding
    assert "The tuned solver mkl_newton was not entered" in finding
    assert "does not compare them with robust_ipm" in finding
