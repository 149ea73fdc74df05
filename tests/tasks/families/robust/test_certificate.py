from dataclasses import replace

import numpy as np
import pytest

from marginbench.tasks._common.errors import InputError
from marginbench.tasks._families._base.solution import Solution
from marginbench.tasks._families.robust.certificate import certify
from marginbench.tasks._families.robust.problem import RobustModel, RobustMultipliers
from marginbench.tasks._families.robust.tuned import robust_ipm


@pytest.fixture(scope="module")
def solved(blobs):
    problem = blobs(radius=0.3, sample_weight=np.linspace(0.5, 2, 30))
    return problem, robust_ipm(problem, tol=1e-8)


def edited(solution, part, name, change):
    value = getattr(solution, part)
    return replace(solution, **{part: replace(value, **{name: change(getattr(value, name))})})


def test_objective_is_the_papers_sum_term_by_term(solved):
    problem, rng = solved[0], np.random.default_rng(0)
    w, c = rng.normal(size=(3, 3)), rng.normal(size=3)
    expected = problem.nu / 2 * (sum(np.sum((w[i] - w[j]) ** 2) for i in range(3) for j in range(i)) + np.sum(w**2))
    for z, y, rho, weight in zip(problem.features, problem.labels, problem.radii, problem.sample_weight, strict=True):
        for j in {0, 1, 2} - {y}:
            shortfall = 1 - z @ (w[y] - w[j]) - c[y] + c[j] + rho * np.linalg.norm(w[y] - w[j])
            expected += (1 - problem.nu) * weight * max(0, shortfall)
    certificate = certify(problem, Solution(model=RobustModel(weights=w, intercept=c)), 1e-4)
    assert certificate.status == "uncertified"
    assert certificate.objective == pytest.approx(expected, rel=1e-12)


@pytest.mark.parametrize(
    ("part", "name", "change"),
    [
        ("model", "weights", lambda w: 1.1 * w),
        ("model", "weights", np.zeros_like),
        ("model", "intercept", lambda c: c + np.array([0.3, 0, 0])),
        ("multipliers", "alpha", lambda a: 0.9 * a),
        ("multipliers", "alpha", lambda a: a + 0.1),
        ("multipliers", "pair_vectors", np.negative),
        ("multipliers", "pair_vectors", np.zeros_like),
    ],
)
def test_a_spoiled_solution_is_inaccurate(solved, part, name, change):
    problem, solution = solved
    assert certify(problem, solution, 1e-6).status == "solved"
    assert certify(problem, edited(solution, part, name, change), 1e-4).status == "inaccurate"


@pytest.mark.parametrize("nu", [0.05, 0.9, 1])
def test_no_multipliers_give_a_bound_above_the_optimum(blobs, nu):
    problem, rng = blobs(3, spread=6 if nu == 1 else 1, radius=0.2, nu=nu), np.random.default_rng(1)
    solution = robust_ipm(problem, tol=1e-9)
    optimum, best = certify(problem, solution, 1e-9).objective, solution.multipliers
    for size in 10 ** rng.uniform(-7, 0, 200):
        point = RobustMultipliers(
            alpha=best.alpha * (1 + size) + size * rng.normal(size=(30, 3)),
            pair_vectors=best.pair_vectors * (1 + 3 * size * rng.random()),
        )
        assert certify(problem, replace(solution, multipliers=point), 1e-4).bound <= optimum * (1 + 1e-12)


@pytest.mark.parametrize(
    ("part", "name"),
    [("model", "weights"), ("model", "intercept"), ("multipliers", "alpha"), ("multipliers", "pair_vectors")],
)
def test_malformed_arrays_are_named(solved, part, name):
    problem, solution = solved
    for value in (np.nan, np.inf):
        certificate = certify(problem, edited(solution, part, name, lambda a, value=value: a + value), 1e-4)
        assert certificate.status == "error"
        assert name in certificate.message
    with pytest.raises(InputError, match=rf"{name} has shape .* needs \("):
        certify(problem, edited(solution, part, name, lambda a: a[1:]), 1e-4)
    for wrong in (None, "text", [[1.0], [1.0, 2.0]]):
        with pytest.raises(InputError, match=f"{name} must be an array of real numbers"):
            certify(problem, edited(solution, part, name, lambda a, wrong=wrong: wrong), 1e-4)


def test_an_objective_that_overflows_is_an_error(solved):
    problem, solution = solved
    assert certify(problem, edited(solution, "model", "weights", lambda w: w * 1e300), 1e-4).status == "error"


def test_a_model_of_another_type_is_refused(solved):
    with pytest.raises(InputError, match=r"ndarray in place of a marginbench\.RobustModel"):
        certify(solved[0], Solution(model=np.zeros((3, 3))), 1e-4)


def test_a_hard_margin_model_is_rescaled_to_feasibility(make_problem):
    problem = make_problem([[1.0], [-1.0]], [0, 1], nu=1, radius=0.5)
    for size in (1e-200, 1e-3, 1.0, 50.0, 1e200):
        model = RobustModel(weights=np.array([[size], [-size]]), intercept=np.zeros(2))
        assert certify(problem, Solution(model=model), 1e-4).objective == pytest.approx(3)
    backwards = replace(model, weights=-model.weights)
    assert certify(problem, Solution(model=backwards), 1e-4).status == "inaccurate"


@pytest.mark.parametrize("size", [1e-200, 1.0, 1e200])
def test_infeasible_needs_a_true_ray(make_problem, size):
    alpha = size * np.array([[0.0, 1.0], [1.0, 0.0]])
    claim = Solution(model=None, multipliers=RobustMultipliers(alpha=alpha, pair_vectors=np.array([[-2.0 * size]])))

    def status(solution, **settings):
        return certify(make_problem([[1.0], [-1.0]], [0, 1], **settings), solution, 1e-4).status

    assert status(claim, nu=1, radius=1.01) == "infeasible"
    assert status(claim, nu=1, radius=0.99) == "inaccurate"
    assert status(claim, nu=0.5, radius=1.01) == "error"
    assert status(Solution(model=None), nu=1, radius=1.01) == "inaccurate"
    for empty in (np.zeros_like, np.triu, np.negative):
        assert status(edited(claim, "multipliers", "alpha", empty), nu=1, radius=0.99) == "inaccurate"


def test_a_diverged_hard_margin_model_does_not_pass_for_an_objective_of_zero(make_problem):
    problem = make_problem([[1e5], [-1e5]], [0, 1], nu=1)
    model = RobustModel(weights=np.array([[1e150], [-1e150]]), intercept=np.zeros(2))
    nothing = RobustMultipliers(alpha=np.zeros((2, 2)), pair_vectors=np.zeros((1, 1)))
    assert certify(problem, Solution(model=model, multipliers=nothing), 1e-4).status == "inaccurate"
