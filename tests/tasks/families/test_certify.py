"""``marginbench.certify`` on problems and solutions as a user writes them."""

from dataclasses import replace

import numpy as np
import pytest

from marginbench import (
    InputError,
    MKLModel,
    MKLMultipliers,
    MKLProblem,
    RobustModel,
    RobustMultipliers,
    RobustProblem,
    Solution,
    certify,
)

# Two examples of each family with their optima, all in lists.
SHARED = {"labels": [0, 1], "n_classes": 2, "sample_weight": [1, 1]}
ALPHA = [[0.5, -0.5], [-0.5, 0.5]]
ROBUST = (
    RobustProblem(features=[[1], [-1]], nu=1, radii=[0.5, 0.5], **SHARED),
    Solution(
        model=RobustModel(weights=[[1], [-1]], intercept=[0, 0]),
        multipliers=RobustMultipliers(alpha=[[0, 3], [3, 0]], pair_vectors=[[-3]]),
    ),
)
MKL = (
    MKLProblem(kernels=[[[1, 0], [0, 1]]], c=1, **SHARED),
    Solution(
        model=MKLModel(kernel_weights=[1], dual_coef=ALPHA, intercept=[0, 0]), multipliers=MKLMultipliers(alpha=ALPHA)
    ),
)
BOTH = pytest.mark.parametrize(("problem", "solution"), [ROBUST, MKL], ids=["robust", "mkl"])


def with_intercept(solution, intercept):
    return replace(solution, model=replace(solution.model, intercept=intercept))


@pytest.mark.parametrize(("case", "objective"), [(ROBUST, 3), (MKL, 0.5)])
def test_an_optimum_is_solved(case, objective):
    certificate = certify(*case)
    assert certificate.status == "solved"
    assert (certificate.objective, certificate.bound, certificate.gap) == pytest.approx((objective, objective, 0))


@pytest.mark.parametrize(("case", "status"), [(ROBUST, "inaccurate"), (MKL, "solved")])
def test_the_default_tol_is_the_familys(case, status):
    problem, near = case[0], with_intercept(case[1], [2e-4, 0])
    assert 1e-4 < certify(problem, near).gap < 1e-3
    assert [certify(problem, near, tol).status for tol in (None, 1e-2, 1e-5)] == [status, "solved", "inaccurate"]


@BOTH
def test_incomplete_solutions_are_not_solved(problem, solution):
    assert certify(problem, replace(solution, multipliers=None)).status == "uncertified"
    assert certify(problem, with_intercept(solution, [np.nan, 0])).status == "error"
    assert certify(problem, replace(solution, model=None)).status in ("error", "inaccurate")


def test_a_ray_proves_that_there_is_no_hard_margin():
    ray = RobustMultipliers(alpha=[[0, 1], [1, 0]], pair_vectors=[[-2]])
    assert certify(replace(ROBUST[0], radii=[2, 2]), Solution(model=None, multipliers=ray)).status == "infeasible"


@BOTH
def test_wrong_arguments_are_named(problem, solution):
    other = (MKL if problem is ROBUST[0] else ROBUST)[1]
    for arguments, message in [
        ((solution, problem), "problem must be"),
        ((problem, solution.model), "solution must be"),
        ((problem, other), "as its model"),
        ((problem, replace(solution, multipliers=other.multipliers)), "as its multipliers"),
        ((problem, with_intercept(solution, [0, 0, 0])), r"intercept has shape \(3,\)"),
        ((problem, with_intercept(solution, [[0], 0])), "intercept must be a dense array"),
        ((problem, solution, 0), "tol must be"),
        ((problem, solution, np.inf), "tol must be"),
    ]:
        with pytest.raises(InputError, match=message):
            certify(*arguments)


@pytest.mark.parametrize(
    ("case", "field", "value"),
    [
        *((case, "labels", labels) for case in (ROBUST, MKL) for labels in ([1, 2], [0, 0], [0, 0.5], ["a", "b"], [0])),
        *((case, "sample_weight", weights) for case in (ROBUST, MKL) for weights in ([1, -1], [1, np.inf], None)),
        *((ROBUST, "features", features) for features in ([1, -1], [[], []], [[1], [np.nan]])),
        *((MKL, "kernels", kernels) for kernels in (np.eye(2), [-np.eye(2)], [np.tri(2)], np.ones((1, 2, 3)))),
        (ROBUST, "n_classes", 1),
        (ROBUST, "radii", [-0.5, 0.5]),
        (ROBUST, "nu", 2),
        (MKL, "c", -1),
        (MKL, "norm", 0.5),
        (MKL, "loss", "huber"),
    ],
)
def test_an_invalid_problem_is_refused(case, field, value):
    with pytest.raises(InputError, match=field):
        certify(replace(case[0], **{field: value}), case[1])
