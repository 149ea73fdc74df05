from dataclasses import replace

import numpy as np
import pytest

from marginbench.tasks._common.errors import InputError
from marginbench.tasks._declarations.axes import LOSSES
from marginbench.tasks._families._base.solution import Solution
from marginbench.tasks._families.mkl.certificate import certify
from marginbench.tasks._families.mkl.problem import MKLModel, MKLMultipliers
from marginbench.tasks._families.mkl.scoring import pair_distances
from marginbench.tasks._kernels.stack import DenseStack


@pytest.fixture(scope="module", params=[(loss, norm) for loss in LOSSES for norm in (1, 1.5)], ids=str)
def solved(request, random_problem, solve):
    loss, norm = request.param
    problem = random_problem(3, classes=4, loss=loss, norm=norm, sample_weight=np.linspace(0.5, 2, 18))
    outcome = solve("block_norm_primal", problem, tol=1e-5)
    assert outcome.certificate.status == "solved"
    return problem, outcome.solution, outcome.certificate


@pytest.fixture(scope="module")
def hinge(random_problem, solve):
    problem = random_problem(0)
    return problem, solve("qcqp_unfolded", problem).solution


def spoil(solution, **arrays):
    if "alpha" in arrays:
        return replace(solution, multipliers=MKLMultipliers(**arrays))
    return replace(solution, model=replace(solution.model, **arrays))


@pytest.mark.parametrize(
    ("loss", "total_loss", "gain"),
    [
        ("hinge", 2 * 0.25, 0.5),
        ("squared_hinge", 2 * 0.25**2, 0.5 - 2 * 0.25**2 / 4),
        ("logistic", 2 * np.log1p(np.exp(-0.75)), -2 * (0.25 * np.log(0.25) + 0.75 * np.log(0.75))),
    ],
)
@pytest.mark.parametrize(
    ("norm", "regulariser", "dual_regulariser"),
    [(1, 0.5**2 / 2, 4 * 0.25 / 2), (3, (2 * 0.25**1.5) ** (4 / 3) / 2, (0.25**1.5 + 1) ** (2 / 3) / 2)],
)
def test_worked_example(loss, total_loss, gain, norm, regulariser, dual_regulariser, make_problem):
    # |w_k|^2 = (1/4, 1), both |v_k| = 1/4, and both margins are (1/2 + 4 * 1/4) / 2.
    problem = make_problem([np.eye(2), 4 * np.eye(2)], np.arange(2), loss=loss, norm=norm)
    alpha = np.array([[0.25, -0.25], [-0.25, 0.25]])
    model = MKLModel(kernel_weights=np.array([0.5, 0.25]), dual_coef=alpha, intercept=np.zeros(2))
    certificate = certify(problem, Solution(model=model, multipliers=MKLMultipliers(alpha=alpha)), 1e-3)
    assert certificate.objective == pytest.approx(regulariser + total_loss)
    assert certificate.bound == pytest.approx(gain - dual_regulariser)


def test_spoiled_solutions_are_inaccurate(solved):
    problem, solution, _ = solved
    model, alpha = solution.model, solution.multipliers.alpha
    for arrays in (
        {"dual_coef": 1.3 * model.dual_coef},
        {"dual_coef": 0 * model.dual_coef},
        {"intercept": model.intercept + np.array([0.5, 0, 0, 0])},
        {"kernel_weights": np.array([1.0, 0, 0])},
        {"alpha": 0.7 * alpha},
        {"alpha": -alpha},
    ):
        assert certify(problem, spoil(solution, **arrays), 1e-3).status == "inaccurate", arrays


def test_no_multipliers_give_a_bound_above_the_optimum_nor_any_model_an_objective_below(solved):
    problem, solution, optimum = solved
    alpha, rng = solution.multipliers.alpha, np.random.default_rng(0)
    for _ in range(60):
        size = 10 ** rng.uniform(-3, 0.5)
        # Scaling whole classes leaves the box and breaks the balance, which an unrepaired bound would gain from.
        stretch = 1 + size * rng.normal(size=4)[problem.labels, None]
        moved = stretch * alpha + size / 10 * rng.normal(size=alpha.shape)
        assert certify(problem, spoil(solution, alpha=moved), 1e-3).bound <= optimum.objective
        assert certify(problem, spoil(solution, dual_coef=moved), 1e-3).objective >= optimum.bound


def test_the_zero_model_does_not_pass_at_a_small_c(random_problem):
    model = MKLModel(kernel_weights=np.ones(3) / 3, dual_coef=np.zeros((18, 3)), intercept=np.zeros(3))
    solution = Solution(model=model, multipliers=MKLMultipliers(alpha=np.zeros((18, 3))))
    certificate = certify(random_problem(0, c=1e-9), solution, 1e-3)
    assert (certificate.status, certificate.gap) == ("inaccurate", 1)


def test_without_multipliers_there_is_an_objective_and_no_gap(hinge):
    problem, solution = hinge
    certificate = certify(problem, replace(solution, multipliers=None), 1e-3)
    assert (certificate.status, certificate.gap) == ("uncertified", None)
    assert certificate.objective == pytest.approx(certify(problem, solution, 1e-3).objective)


@pytest.mark.parametrize("name", ["kernel_weights", "dual_coef", "intercept", "alpha"])
def test_malformed_arrays_are_named(name, hinge):
    problem, solution = hinge
    good = getattr(solution.multipliers if name == "alpha" else solution.model, name)
    with pytest.raises(InputError, match=rf"{name} has shape \(2,.*should have \({len(good)},"):
        certify(problem, spoil(solution, **{name: good[:2]}), 1e-3)
    for wrong in (None, good.astype(complex), good.astype(str)):
        with pytest.raises(InputError, match=f"{name} is not a NumPy array of real numbers"):
            certify(problem, spoil(solution, **{name: wrong}), 1e-3)
    for value in (np.nan, np.inf):
        certificate = certify(problem, spoil(solution, **{name: np.full_like(good, value)}), 1e-3)
        assert certificate.status == "error"
        assert name in certificate.message


def test_wrong_types_are_named(hinge):
    problem, solution = hinge
    with pytest.raises(InputError, match="not an MKLModel"):
        certify(problem, replace(solution, model=solution.multipliers), 1e-3)
    with pytest.raises(InputError, match="ndarray, not MKLMultipliers"):
        certify(problem, replace(solution, multipliers=solution.multipliers.alpha), 1e-3)


@pytest.mark.filterwarnings("error")
def test_impossible_solutions_are_errors(hinge):
    problem, solution = hinge
    for spoiled, words in (
        (replace(solution, model=None), "no model"),
        (spoil(solution, kernel_weights=np.array([1, 0.5, -0.5])), "negative"),
        (spoil(solution, dual_coef=1e200 * solution.model.dual_coef), "not finite"),
    ):
        certificate = certify(problem, spoiled, 1e-3)
        assert certificate.status == "error"
        assert words in certificate.message


def test_the_kernels_are_passed_over_once_and_never_stored(hinge):
    class Counting(DenseStack):
        calls = 0

        def products(self, coef):
            self.calls += 1
            return super().products(coef)

        def __array__(self, dtype=None, copy=None):
            raise AssertionError("asked for whole kernels")

    problem, solution = hinge
    stack = Counting(problem.kernels.matrices)
    assert certify(replace(problem, kernels=stack), solution, 1e-3).status == "solved"
    assert stack.calls == 1


def test_pair_distances_are_those_of_explicit_weight_vectors(make_problem):
    rng = np.random.default_rng(0)
    views, weights, coef = rng.normal(size=(2, 12, 5)), np.array([0.3, 0.7]), rng.normal(size=(12, 4))
    coef[:, 3] = coef[:, 0]
    problem = make_problem([view @ view.T for view in views], np.arange(12) % 4)
    vectors = coef.T @ np.hstack(views * np.sqrt(weights)[:, None, None])
    distances = pair_distances(problem, MKLModel(kernel_weights=weights, dual_coef=coef, intercept=np.zeros(4)))
    assert distances == pytest.approx(np.linalg.norm(vectors[:, None] - vectors, axis=2))


@pytest.mark.parametrize("size", [1e-170, 1e-10])
def test_a_regulariser_lost_to_rounding_is_no_optimum(make_problem, size):
    problem = make_problem([np.eye(2)], np.arange(2))
    coef = size * np.array([[1.0, -1.0], [-1.0, 1.0]])
    model = MKLModel(kernel_weights=np.array([9 / size]), dual_coef=coef, intercept=np.zeros(2))
    solution = Solution(model=model, multipliers=MKLMultipliers(alpha=np.zeros((2, 2))))
    assert certify(problem, solution, 1e-3).status == ("error" if size**2 == 0 else "inaccurate")
