"""Each tuned solver against the fastest of the CVXPY formulations that solve the same problem, on any conic solver."""

from collections.abc import Callable, Sequence
from functools import partial
from statistics import geometric_mean

import speed_cases as cases
from page import seconds, table
from speed_cases import Measured
from speed_runs import BenchmarkSection, cell, measure

from marginbench.tasks._declarations.conic_solvers import installed_solvers

FIRST_BUDGET = 150  # CPU seconds in the solver, until some baseline has been certified
# After that, a baseline is stopped at this many times the best time so far, which leaves room for the timer's noise.
BUDGET_FACTOR = 1.3
# Every formulation that solves the tuned solver's problem. The usual winner is first, so that the rest stop early.
ROBUST_BASELINES = ("socp_compact", "socp_dual", "socp_primal")
MKL_BASELINES = (
    *("silp_unfolded", "silp_compact", "qcqp_unfolded", "qcqp_compact"),
    *("mkl_primal", "block_norm_primal", "conjugate_dual"),
)
METHOD = (
    "Every CVXPY formulation of the problem runs once on every conic solver, and is stopped when its time in the "
    f"solver passes {BUDGET_FACTOR} times the best so far. The fastest is then timed again like the tuned solver. The "
    "target is the geometric mean of the ratios. The whole calls of those two add CVXPY's building and the "
    "certificate; a baseline that was stopped may have the shorter whole call."
)

Problem = tuple[str, int, int]  # the dataset, its rows, and the number of components or kernels
MKL_PROBLEMS = [("wine", 178, 10), ("glass", 214, 10), ("digits", 300, 10)]


def robust() -> BenchmarkSection:
    problems = [("digits", 1797, 50), ("segment", 2310, 50), ("satimage", 4435, 50)]
    about = "One RBF kernel, S = 50, nu = 0.05, radius 0.1, gap 1e-4."
    return _section(cases.robust, "robust_ipm", ROBUST_BASELINES, problems, about, target=400)


def mkl() -> BenchmarkSection:
    return _section(
        cases.mkl, "mkl_newton", MKL_BASELINES, MKL_PROBLEMS, "Ten RBF kernels, C = 1, gap 1e-3.", target=500
    )


def smooth_losses() -> BenchmarkSection:
    targets, rows = [], []
    for loss in ("squared_hinge", "logistic"):
        case, ratios = partial(cases.mkl, loss=loss), []
        for problem in MKL_PROBLEMS:
            fastest = _fastest(_try_each(case, ["conjugate_dual"], problem), problem)
            ours, theirs = measure(case, *problem, "mkl_newton"), measure(case, *problem, *fastest)
            ratios.append(_ratio(ours, theirs))
            rows.append(
                [f"`{loss}`", _title(problem), cell(ours), f"`{fastest[1]}`", cell(theirs), f"{ratios[-1]:,.0f}x"]
            )
        ratio = geometric_mean(ratios)
        targets.append((f"`mkl_newton` with `{loss}` against `conjugate_dual`", "50x", f"{ratio:,.0f}x", ratio >= 50))
    header = ["loss", "data", "`mkl_newton`", "fastest solver", "`conjugate_dual`", "ratio"]
    return BenchmarkSection(targets, f"## The other losses\n\nThe same problems and method.\n\n{table(header, rows)}")


def _section(
    case: Callable[..., Measured],
    tuned: str,
    formulations: Sequence[str],
    problems: Sequence[Problem],
    about: str,
    *,
    target: int,
) -> BenchmarkSection:
    rows, ratios, winners, trials = [], [], [], {}
    for problem in problems:
        data = _title(problem)
        trials[data] = _try_each(case, formulations, problem)
        fastest = _fastest(trials[data], problem)
        ours, theirs = measure(case, *problem, tuned), measure(case, *problem, *fastest)
        ratios.append(_ratio(ours, theirs))
        winners.append(_name(fastest))
        wholes = f"{seconds(ours.extra['whole'])} and {seconds(theirs.extra['whole'])}"
        rows.append([data, cell(ours), winners[-1], cell(theirs), f"{ratios[-1]:,.0f}x", wholes])
    ratio = geometric_mean(ratios)
    work = f"`{tuned}` against {' or '.join(dict.fromkeys(winners))}"
    every = [[_name(baseline), *(cell(tried[baseline]) for tried in trials.values())] for baseline in trials[data]]
    parts = [
        f"## {tuned} against the fastest CVXPY formulation",
        f"{about} {METHOD}",
        table(["data", f"`{tuned}`", "fastest baseline", "its time", "ratio", "whole calls"], rows),
        table(["baseline", *trials], every),
    ]
    return BenchmarkSection([(work, f"{target}x", f"{ratio:,.0f}x", ratio >= target)], "\n\n".join(parts))


def _try_each(
    case: Callable[..., Measured], formulations: Sequence[str], problem: Problem
) -> dict[tuple[str, str], Measured]:
    """One run of each (formulation, solver)."""
    results: dict[tuple[str, str], Measured] = {}
    budget = float(FIRST_BUDGET)
    for formulation in formulations:
        for solver in installed_solvers():
            result = results[formulation, solver] = measure(case, *problem, formulation, solver, budget)
            if result.status == "solved":
                budget = min(budget, BUDGET_FACTOR * result.seconds)
    return results


def _fastest(trials: dict[tuple[str, str], Measured], problem: Problem) -> tuple[str, str]:
    certified = {baseline: result for baseline, result in trials.items() if result.status == "solved"}
    if not certified:
        raise SystemExit(f"no baseline was certified on {_title(problem)} within {FIRST_BUDGET} s")
    return min(certified, key=lambda baseline: certified[baseline].seconds)


def _ratio(ours: Measured, theirs: Measured) -> float:
    return theirs.seconds / ours.seconds if ours.status == "solved" else float("nan")


def _title(problem: Problem) -> str:
    return f"{problem[0]}, {problem[1]:,} rows"


def _name(baseline: tuple[str, str]) -> str:
    return "`{}` on `{}`".format(*baseline)
