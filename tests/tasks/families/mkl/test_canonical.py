"""Every solver of the MKL family, a user's too, is scored with the same intercepts."""

from dataclasses import replace

import numpy as np
import pytest
from sklearn.svm import SVC

from marginbench import MKLModel, Solution
from marginbench.tasks._families.mkl.certificate import certify

TOL = 1e-6


def test_without_a_free_support_vector_all_solvers_get_libsvms_intercept(random_problem, mean_kernel, solve, as_users):
    problem = mean_kernel(random_problem(0, classes=2, c=0.02))
    svm = SVC(kernel="precomputed", C=2 * problem.c).fit(np.asarray(problem.kernels)[0], problem.labels)
    outcomes = [solve(name, problem, tol=TOL) for name in ("mkl_newton", "qp_compact", "silp_unfolded", "mkl_primal")]
    solution = outcomes[0].solution
    users = replace(solution, model=replace(solution.model, intercept=solution.model.intercept + np.array([3, 3.5])))
    for outcome in [*outcomes, as_users("mkl", problem, users, TOL)]:
        assert outcome.certificate.status == "solved"
        assert np.diff(outcome.solution.model.intercept) == pytest.approx(svm.intercept_, abs=1e-4)


@pytest.mark.parametrize("loss", ["hinge", "squared_hinge", "logistic"])
@pytest.mark.parametrize("seed", range(2))
def test_formulations_agree_and_the_certificate_is_that_of_the_model(random_problem, solve, scores, loss, seed):
    weights = np.random.default_rng(seed).uniform(0.5, 2, 18) if seed else np.ones(18)
    problem = random_problem(seed, c=0.1, loss=loss, sample_weight=weights)
    outcomes = [solve(name, problem, tol=TOL) for name in ("block_norm_primal", "conjugate_dual")]
    for outcome in outcomes:
        again = certify(problem, outcome.solution, TOL)
        assert outcome.certificate.status == again.status == "solved"
        assert outcome.certificate.objective == pytest.approx(again.objective, rel=1e-13)
    first, second = (outcome.solution.model for outcome in outcomes)
    assert first.intercept == pytest.approx(second.intercept, abs=1e-3)
    # A training example's two worst rivals can tie exactly, so which of them wins is not compared.
    correct = [(scores(problem, model).argmax(axis=1) == problem.labels).tolist() for model in (first, second)]
    assert correct[0] == correct[1]


@pytest.mark.parametrize("loss", ["hinge", "squared_hinge", "logistic"])
def test_two_groups_of_classes_that_are_never_rivals_are_centred(make_problem, as_users, loss):
    # With the identity as its kernel the coefficients are the scores. Classes 2 and 3 may rise by 5 and fall by 3.
    coef = np.array([[0, 0, -5, -5], [0, 0, -5, -5], [-3, -3, 0, 0], [-3, -3, 0, 0.0]])
    problem = make_problem([np.eye(4)], np.arange(4), loss=loss)
    for own in (-2.5, 4):
        model = MKLModel(kernel_weights=np.ones(1), dual_coef=coef, intercept=np.array([0, 0, own, own]))
        outcome = as_users("mkl", problem, Solution(model=model), TOL)
        intercept = outcome.solution.model.intercept
        assert intercept - intercept[0] == pytest.approx([0, 0, 1, 1])
        assert outcome.certificate.objective == pytest.approx(certify(problem, Solution(model=model), TOL).objective)


def test_wrong_intercepts_are_not_mended(random_problem, solve, as_users):
    problem = random_problem(0)
    solution = solve("mkl_newton", problem, tol=TOL).solution
    wrong = replace(solution, model=replace(solution.model, intercept=np.array([2.0, 0, 0])))
    outcome = as_users("mkl", problem, wrong, TOL)
    assert outcome.solution.model is wrong.model
    assert (outcome.certificate.status, outcome.certificate.gap) == ("inaccurate", certify(problem, wrong, TOL).gap)
    assert "the solver's own intercepts are scored" in outcome.message
