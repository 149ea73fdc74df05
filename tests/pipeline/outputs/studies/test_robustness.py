import numpy as np
import pytest

GRID = ["experiment=robustness", "datasets=[iris,wine]", "attack_radius=[0,0.2]"]
# Certified, attacked and clean accuracy under attack. MKL's bracket is so wide that it holds the robust model's.
SCORES = {
    "robust_ipm": (0.70, 0.71, 0.80),
    "ordinary": (0.50, 0.52, 0.90),
    "mkl_newton": (0.30, 0.75, 0.80),
    "svc": (0.85, 0.86, 0.80),
}


def outcome(row):
    low, high, clean = SCORES[row["formulation"] if row["dataset"] == "iris" else "robust_ipm"]
    low, high, clean = np.array([low, high, clean] if row["attack_radius"] else [0.9] * 3) + (row["fold"] - 4.5) / 1000
    return {"certified_accuracy": low, "attacked_accuracy": high, "accuracy": clean, "score_seconds": 0.1}


def test_the_page_says_where_the_robust_model_wins_and_loses_and_a_loose_bound_decides_nothing(results_of, page_of):
    page, rows = page_of(results_of(GRID, outcome), render=True)
    assert [row["ordinary"] for row in rows] == ["90.0-90.0", "50.0-52.0", "90.0-90.0", "70.0-71.0"]
    safer = "robust_ipm is significantly safer {}, and significantly less safe {}."
    assert "Against ordinary, " + safer.format("on iris (radius 0.2)", "nowhere") in page
    assert "Against mkl_newton, " + safer.format("nowhere", "nowhere") in page
    assert "Against svc, " + safer.format("nowhere", "on iris (radius 0.2)") in page
    assert "Its mean lead, in points, is +8.5 to +11.0 at radius 0.2." in page
    assert "less that of ordinary, in points, is -5.0 at radius 0.2" in page
    assert page.count("significantly less accurate on iris (radius 0.2)") == 1


def test_without_an_attack_the_page_says_what_it_needs(results_of, page_of):
    page, _ = page_of(results_of([*GRID, "attack_radius=0"], outcome))
    assert "It needs an attack_radius" in page


@pytest.mark.parametrize("alone", ["robust_ipm", "svc"])
def test_a_method_with_no_rival_is_shown_and_not_tested(results_of, page_of, alone):
    page, rows = page_of(results_of(GRID, lambda row: outcome(row) if row["formulation"] == alone else None))
    assert [list(row) for row in rows] == [["dataset", "attack radius", alone]] * 4
    assert "Paired tests" not in page
    assert "Against" not in page
