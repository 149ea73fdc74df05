import numpy as np
import pytest

from marginbench._analysis.profiles import performance_profiles
from marginbench._outputs.html.speed import _fastest_finding, _means_table


def solve(formulation, problem, seconds, status="solved", **more):
    row = {"formulation": formulation, "problem": problem, "solve_seconds": seconds, "status": status}
    return {**row, "limit_seconds": 600, **more}


def test_profiles_hold_only_equal_problems_and_measured_times(results_of):
    rows = [
        *(solve("a", "p", 1), solve("b", "p", 3)),
        *(solve("a", "q", 0.5, "inaccurate"), solve("b", "q", 2)),
        *(solve("a", "r", 1), solve("b", "r", None, "timeout")),
        *(solve("a", "alone", 9), solve("c", "other", 0.1), solve("d", "p", 0.1, tol=0.5)),
    ]
    (profile,) = performance_profiles(results_of(rows).rows)
    assert [profile.solved_shares, profile.fastest_shares] == [
        pytest.approx(np.array(counts) / 3) for counts in ([2, 2], [2, 1])
    ]
    assert (profile.methods, profile.unsolved.tolist()) == (["a", "b"], [1, 1])
    assert profile.ratios.tolist() == [[1, 3], [np.inf, 1], [1, np.inf]]
    assert profile.means == pytest.approx([(1.01 * 0.51 * 1.01) ** (1 / 3) - 0.01, (3.01 * 2.01) ** 0.5 - 0.01])


def test_a_near_miss_shows_its_time_and_is_not_the_fastest(results_of):
    methods = [("near", 0.87, "inaccurate"), ("broken", None, "error"), ("sound", 2, "solved")]
    results = results_of([solve(name, problem, *outcome) for name, *outcome in methods for problem in "pq"])
    (profile,) = performance_profiles(results.rows)
    finding = _fastest_finding(profile, [])
    assert "the fastest to solve all is sound, at 2 s." in finding
    shown = [
        (row["method"], row["unsolved"], row["mean time"], row["relative"]) for row in _means_table([profile], "").rows
    ]
    assert shown == [("sound", "", "2 s", "1.00"), ("near", "2", "870 ms", ""), ("broken", "2", "", "")]


def test_a_problem_that_no_method_solved_has_no_fastest(results_of):
    (profile,) = performance_profiles(results_of([solve(name, "p", None, "timeout") for name in "ab"]).rows)
    assert (profile.ratios.tolist(), np.isnan(profile.means).all()) == ([[np.inf, np.inf]], True)


@pytest.mark.parametrize("seed", range(10))
def test_means_lie_among_the_measured_times_and_failing_never_wins(results_of, seed):
    random = np.random.default_rng(seed)
    statuses = random.choice(["solved", "inaccurate", "timeout"], (3, 3), p=[0.7, 0.2, 0.1])
    seconds = np.where(statuses == "timeout", np.nan, random.uniform(1, 2, (3, 3)) / (1 + 99 * (statuses != "solved")))
    results = results_of([solve("abc"[m], "pqr"[p], seconds[m, p], statuses[m, p]) for m, p in np.ndindex(3, 3)])
    (profile,) = performance_profiles(results.rows)
    assert (profile.means <= np.nanmax(seconds, axis=1) + 1e-9).all()
    unsolved = (statuses != "solved").sum(axis=1)
    assert unsolved[profile.order[0]] == unsolved.min()
    assert ("the fastest" in _fastest_finding(profile, [])) == (unsolved.min() == 0)
