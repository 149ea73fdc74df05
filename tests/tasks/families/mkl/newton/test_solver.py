from dataclasses import replace

import numpy as np
import pytest
from scipy.spatial.distance import cdist
from sklearn.linear_model import LogisticRegression
from sklearn.svm import SVC

from marginbench.tasks._common.errors import InputError, TooLargeError
from marginbench.tasks._families.mkl.certificate import certify
from marginbench.tasks._families.mkl.conic.conjugate import conjugate_dual
from marginbench.tasks._families.mkl.newton import minimise, sampling
from marginbench.tasks._families.mkl.newton.solver import mkl_newton
from marginbench.tasks._families.mkl.newton.svm import WeightedSVM
from marginbench.tasks._kernels.stack import DenseStack


def scores(problem, model):
    return problem.kernels.weighted_product(model.kernel_weights, model.dual_coef) + model.intercept


@pytest.mark.parametrize(
    ("name", "one", "four"), [("iris", 21.9534, 15.4195), ("wine", 13.5179, 12.8236), ("glass", 145.683, 111.097)]
)
def test_reference_objectives(data, problem, solve, name, one, four):
    features, labels = data(name)
    distances = cdist(features, features, "sqeuclidean")
    kernels = [np.exp(-distances / kappa) for kappa in (2, 0.5, 8)] + [features @ features.T / features.shape[1]]
    assert solve(problem(kernels[:1], labels), 1e-6)[1] == pytest.approx(one, rel=6e-6)
    assert solve(problem(kernels, labels), 1e-6)[1] == pytest.approx(four, rel=6e-6)


def test_two_classes_give_libsvm_scores_on_an_uncentred_kernel(data, problem, solve):
    features, labels = data("wine")
    labels, kernel = (labels == 1).astype(np.intp), (features + 3) @ (features + 3).T
    posed = problem([kernel], labels, c=0.1)
    ours = scores(posed, solve(posed, 1e-8)[0].model)
    # Each of the two weight vectors is half of LIBSVM's, which halves the regulariser.
    theirs = SVC(kernel="precomputed", C=0.2, tol=1e-8).fit(kernel, labels).decision_function(kernel)
    np.testing.assert_allclose(ours[:, 1] - ours[:, 0], theirs, atol=2e-3)


@pytest.mark.parametrize("norm", [1.0, 1.001, 4 / 3, 2.0, 10.0, 1e4, np.inf])
def test_weights_have_unit_norm(data, bank, problem, solve, norm):
    features, labels = data("glass", 120)
    weights = solve(problem(bank(features, 6), labels, norm=norm), 1e-6)[0].model.kernel_weights
    assert weights.max() * np.linalg.norm(weights / weights.max(), norm) == pytest.approx(1)
    assert weights.min() > 0 if norm > 1.1 else weights.min() < 1e-6


@pytest.mark.parametrize("factor", [1e-12, 1e-4, 1e4, 1e12])
def test_scaling_the_kernels_against_c_scales_the_objective(data, bank, problem, solve, factor):
    features, labels = data("ecoli", 100)
    kernels = bank(features, 4)
    scaled = solve(problem(factor * kernels, labels, c=1 / factor), 1e-6)[1]
    assert factor * scaled == pytest.approx(solve(problem(kernels, labels), 1e-6)[1], rel=2e-6)


def test_a_constant_added_to_the_kernels_changes_nothing(data, bank, problem, solve):
    features, labels = data("wine")
    kernels = bank(features, 4)
    shifted = solve(problem(kernels + np.array([1e5, 0, 1e3, 10])[:, None, None], labels), 1e-6)[1]
    assert shifted == pytest.approx(solve(problem(kernels, labels), 1e-6)[1], rel=2e-6)


def test_a_sample_weight_counts_as_copies(data, bank, problem, solve):
    features, labels = data("glass", 80)
    kernels, counts = bank(features, 3), np.random.default_rng(0).integers(1, 4, 80)
    copies = np.repeat(np.arange(80), counts)
    weighted = solve(problem(kernels, labels, sample_weight=counts.astype(float)), 1e-6)[1]
    assert weighted == pytest.approx(
        solve(problem(kernels[:, copies][:, :, copies], labels[copies]), 1e-6)[1], rel=2e-6
    )


def test_it_is_deterministic_and_leaves_the_kernels_alone(data, bank, problem, solve):
    features, labels = data("vowel", 120)
    kernels = bank(features, 5)
    posed = problem(kernels, labels, c=100.0)
    first, second = solve(posed)[0].model, solve(posed)[0].model
    for name in ("kernel_weights", "dual_coef", "intercept"):
        np.testing.assert_array_equal(getattr(first, name), getattr(second, name))
    np.testing.assert_array_equal(np.asarray(posed.kernels), kernels)


def test_the_trace_falls_to_the_certified_gap(data, bank, problem, solve):
    features, labels = data("glass")
    posed = problem(bank(features, 10), labels)
    solution, _ = solve(posed, 1e-5)
    seconds, gaps = np.array(solution.trace).T
    assert 1 < len(gaps) == solution.iterations < 15
    assert (np.diff(seconds) >= 0).all() and (np.diff(gaps) <= 0).all()
    assert gaps[-1] == pytest.approx(certify(posed, solution, 1e-5).gap, abs=1e-8)


@pytest.mark.parametrize("loss", ["hinge", "squared_hinge"])
@pytest.mark.parametrize(("exact", "slack"), [(True, 1e-3), (False, 0.3)])
def test_the_hessian_matches_finite_differences(data, bank, problem, exact, slack, loss):
    features, labels = data("wine", 60)
    svm, weights = WeightedSVM(problem(bank(features, 3), labels, loss=loss)), np.array([0.5, 0.3, 0.2])
    iterate = svm.solve(weights, 1e-12)
    found = svm.hessian(np.arange(3), exact=exact)
    differences = [(iterate.squares - svm.solve(weights + step, 1e-12).squares) / 2e-6 for step in 1e-6 * np.eye(3)]
    np.testing.assert_allclose(found, differences, rtol=slack)


@pytest.mark.parametrize("seed", [1, 4, 5, 6])
def test_descent_does_not_cycle_on_small_classes(data, bank, problem, solve, monkeypatch, seed):
    features, labels = data("yeast", 300, seed=seed)
    monkeypatch.setattr(minimise, "ActiveSet", lambda *_: pytest.fail("descent did not converge"))
    solve(problem(bank(features, 10), labels))


@pytest.mark.parametrize("loss", ["hinge", "squared_hinge", "logistic"])
def test_a_start_from_a_sample_reaches_the_same_optimum(data, bank, problem, solve, monkeypatch, loss):
    features, labels = data("vehicle", 600)
    labels[0] = 4  # a class of one, which the sample must keep
    posed = problem(bank(features, 5), labels, loss=loss)
    sampled, objective = solve(posed)
    monkeypatch.setattr(sampling, "_MIN_EXAMPLES", 601)
    cold, expected = solve(posed)
    assert objective == pytest.approx(expected, rel=1e-3)
    assert sampled.trace[0][1] != cold.trace[0][1]


def test_the_sample_does_not_follow_a_pattern_in_the_rows(problem):
    posed, seen = problem([np.diag(np.arange(800.0) % 8)] * 2, np.arange(800) % 2), []
    sampling.start_from_sample(posed, lambda sample: seen.append(sample) or mkl_newton(sample, tol=0.1))
    assert np.bincount(seen[0].kernels.diagonals()[0].astype(int), minlength=8).min() > 12


@pytest.mark.parametrize("loss", ["squared_hinge", "logistic"])
@pytest.mark.parametrize(("c", "norm"), [(0.05, 1.0), (1.0, 2.0), (50.0, 1.0)])
def test_smooth_losses_agree_with_the_conic_dual(data, bank, problem, solve, loss, c, norm):
    features, labels = data("wine", 40)
    posed = problem(bank(features, 3), labels, c, np.random.default_rng(0).uniform(0.2, 3, 40), loss=loss, norm=norm)
    reference = certify(posed, conjugate_dual(posed, tol=1e-5, solver="clarabel"), 1e-5)
    assert reference.status == "solved"
    assert solve(posed, 1e-6)[1] == pytest.approx(reference.objective, rel=2e-5)


def test_the_logistic_loss_on_two_classes_is_logistic_regression(data, problem, solve):
    features, labels = data("wine")
    labels = (labels == 1).astype(np.intp)
    posed = problem([features @ features.T], labels, c=0.5, loss="logistic")
    ours = scores(posed, solve(posed, 1e-9)[0].model)
    theirs = LogisticRegression(C=1, tol=1e-10, max_iter=1000).fit(features, labels).decision_function(features)
    np.testing.assert_allclose(ours[:, 1] - ours[:, 0], theirs, atol=2e-3)


def test_warm_starts_reach_the_same_optima_with_less_work(data, bank, problem, solve):
    features, labels = data("glass", 150)
    kernels, previous, iterations = bank(features, 7), None, np.zeros(2)
    for c in [*np.logspace(-1, 1, 6), 3.0, 1.0]:
        cold, expected = solve(problem(kernels, labels, c))
        previous, objective = solve(problem(kernels, labels, c), warm_start=previous)
        assert objective == pytest.approx(expected, rel=1e-3)
        iterations += previous.iterations, cold.iterations
    assert iterations[0] < iterations[1]


def test_a_poor_warm_start_does_no_harm(data, bank, problem, solve):
    features, labels = data("wine", 90)
    posed = problem(bank(features, 4), labels, norm=2.0)
    cold, expected = solve(posed)
    other = solve(problem(bank(features, 4, 3, 8), np.roll(labels, 20), c=1e3))[0]
    blank = replace(cold.model, kernel_weights=np.zeros(4), dual_coef=np.zeros((90, 3)))
    for start in (other, replace(other, model=None), replace(cold, model=blank, multipliers=None)):
        assert solve(posed, warm_start=start)[1] == pytest.approx(expected, rel=1e-3)


@pytest.mark.parametrize("factor", [1e-8, 1e8])
def test_a_warm_start_from_kernels_of_another_scale_does_no_harm(data, bank, problem, solve, factor):
    features, labels = data("glass", 60)
    kernels = bank(features, 3)
    start, expected = solve(problem(kernels, labels))
    _, objective = solve(problem(factor * kernels, labels, c=1 / factor), warm_start=start)
    assert factor * objective == pytest.approx(expected, rel=1e-3)


def test_the_maximum_norm_keeps_equal_weights_whatever_the_start(data, bank, problem, solve):
    features, labels = data("glass", 60)
    posed = problem(bank(features, 5), labels)
    solution, _ = solve(replace(posed, norm=np.inf), warm_start=solve(posed)[0])
    np.testing.assert_array_equal(solution.model.kernel_weights, 1)


@pytest.mark.parametrize("density", [0.0, 0.1, 0.5, 1.0])
@pytest.mark.parametrize("count", [1, 4, 7])
def test_stored_kernels_multiply_and_sum_as_numpy_does(data, bank, count, density):
    random = np.random.default_rng(count)
    kernels = bank(data("iris", 37)[0], count)
    coef = random.normal(size=(37, 3)) * (random.random((37, 3)) < density)
    np.testing.assert_allclose(DenseStack(kernels).products(coef), kernels @ coef, atol=1e-12)
    weights = random.random(count) * (random.random(count) < density)
    total, stack = np.tensordot(weights, kernels, axes=1), DenseStack(kernels)
    np.testing.assert_allclose(stack.weighted_product(weights, coef), total @ coef, atol=1e-12)
    for rows in (np.arange(0, 37, 2), np.arange(0, 37, 9)):
        np.testing.assert_allclose(stack.block(weights, rows, rows), total[np.ix_(rows, rows)], atol=1e-12)


def test_bad_input_is_named(data, bank, problem, solve, memory_limit):
    features, labels = data("iris", 40)
    kernels = bank(features, 2)
    posed = problem(kernels, labels)
    with pytest.raises(InputError, match="did you mean 'logistic'"):
        mkl_newton(replace(posed, loss="logisitc"), tol=1e-3)
    with pytest.raises(InputError, match="warm_start"):
        mkl_newton(problem(kernels[:1], labels), tol=1e-3, warm_start=solve(posed)[0])
    with pytest.raises(InputError, match="NaN or infinity"):
        mkl_newton(replace(posed, kernels=DenseStack(kernels * np.nan)), tol=1e-3)
    memory_limit(1000)
    with pytest.raises(TooLargeError):
        mkl_newton(posed, tol=1e-3)


def test_a_tolerance_below_rounding_ends_with_a_message(data, bank, problem):
    features, labels = data("iris", 60)
    posed = problem(bank(features, 3), labels)
    solution = mkl_newton(posed, tol=1e-18)
    assert "stopped making progress" in solution.message
    assert certify(posed, solution, 1e-7).status == "solved"
