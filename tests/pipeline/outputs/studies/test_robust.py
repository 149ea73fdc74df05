import numpy as np
import pytest
from scipy import stats

TABLE_2 = ["experiment=robust_table2", "datasets=[wine]", "r_a=[0.5,0.8]", "folds=2", "repeats=2"]
MODEL = {"components": 5, "r_t": 0.52, "fused_pairs": 0, "tied": 0, "certified_accuracy": 0.4, "attacked_accuracy": 0.6}
LEADS = np.array([[0.1, 0.2], [0.0, 0.1]])


def leading(row):
    return {**MODEL, "accuracy": 0.7 + (LEADS[row["repeat"], row["fold"]] if row["radius"] else 0)}


def test_our_cells_stand_beside_the_papers(results_of, page_of):
    page, (filled, empty) = page_of(results_of(TABLE_2, leading))
    # The repeats' means are 85 and 75.
    assert filled["robust"] == "80.0 (7.1)"
    assert [filled[name] for name in ("paper S", "paper R_t", "paper I", "paper II")] == [
        "5",
        "0.5179",
        "90.00",
        "88.89",
    ]
    assert (empty["ordinary"], empty["paper II"]) == ("70.0 (0.0)", "-")
    assert "A dash is where the paper ran out of memory" in page
    assert f"{(10 + 18.89) / 2:.1f} points from the paper's" in page
    error = LEADS.std(ddof=1) * np.sqrt(1 / 4 + 10 / 90)
    margin = 100 * stats.t.ppf(0.975, 3) * error
    assert f"+10.0 ({10 - margin:+.1f} to {10 + margin:+.1f})" in page
    assert f"{2 * 2 * stats.t.sf(0.1 / error, 3):.3f}" in page


@pytest.mark.parametrize(
    ("sign", "counts"), [(1, "in 2, and significantly less accurate in 0"), (-1, "accurate in 2.")]
)
def test_the_findings_follow_the_results(results_of, page_of, sign, counts):
    def outcome(row):
        ahead = sign * (1 if row["radius"] else -1)
        return {
            **MODEL,
            "accuracy": 0.7 + ahead / 10,
            "certified_accuracy": 0.4 + ahead / 5,
            "attacked_accuracy": 0.5 + ahead / 5,
        }

    page, _ = page_of(results_of(TABLE_2, outcome))
    assert counts in page
    assert (
        f"the robust model is significantly safer in {1 + sign} of 2 cells and the ordinary one in {1 - sign}" in page
    )


@pytest.mark.parametrize("override", ["kappa=8", "nu=0.5", "noise=0.2", "radius=[0.1,0]", "kernels=[linear]"])
def test_the_papers_figures_are_shown_only_at_its_settings(results_of, page_of, override):
    page, rows = page_of(results_of([*TABLE_2, override], leading))
    assert not any(row["paper I"] for row in rows)
    assert "points from the paper" not in page


def test_a_model_without_its_counterpart_is_left_out_and_counted(results_of, page_of):
    page, rows = page_of(results_of([*TABLE_2, "formulations=[robust_ipm,msvm_dual]"], leading))
    assert [row["R_a"] for row in rows] == ["0.5", "0.8"]
    assert "That leaves out 2 of the sweep's configurations" in page
    page, rows = page_of(results_of([*TABLE_2, "radius=noise"], leading))
    assert rows is None
    assert "both with a radius and with radius 0" in page


def test_table_3_uses_the_components_that_repeat_table_2(results_of, page_of):
    def outcome(row):
        return {**MODEL, "components": row["n_components"]}

    _, rows = page_of(results_of(["experiment=robust_table3", "noise=[0.3,0.5]", "folds=2", "repeats=1"], outcome))
    assert [(row["S"], row["paper I"], row["paper II"]) for row in rows] == [
        *[("2", "89.33", "87.33"), ("2", "90.00", "85.33"), ("5", "90.00", "88.89")],
        *[("5", "84.44", "82.22"), ("4", "66.67", "45.24"), ("4", "66.67", "49.52")],
    ]


def test_a_mean_over_some_folds_is_marked(results_of, page_of):
    def outcome(row):
        if row["r_a"] == 0.8:
            return {"status": "timeout"} if row["radius"] else None
        return None if (row["repeat"], row["fold"]) == (1, 1) and row["radius"] else leading(row)

    page, (partial, missing) = page_of(results_of(TABLE_2, outcome))
    assert (partial["robust"], missing["robust"], missing["ordinary"]) == ("80.0 [3/4]", "timeout", "not run")
    assert "unfinished" in page


@pytest.mark.parametrize(
    ("offset", "verdict"), [(0, "noise_on=test components_from=clean ties=correct."), (0.05, "none.")]
)
def test_a_reading_explains_the_paper_only_if_it_is_near(results_of, page_of, offset, verdict):
    def outcome(row):
        near = (row["noise_on"], row["components_from"], row["ties"]) == ("test", "clean", "correct")
        return {**MODEL, "accuracy": (0.9 if row["radius"] else 0.8889) - (offset if near else 0.2)}

    arguments = ["experiment=robust_readings", "datasets=[wine]", "r_a=0.5", "folds=2"]
    page, rows = page_of(results_of(arguments, outcome))
    assert f"explain the paper's figures: {verdict}" in page
    assert (rows[0]["noise on"], rows[0]["ties"], rows[0]["mean"]) == ("test", "correct", f"{100 * offset:.1f}")
    assert len(rows) == 18
