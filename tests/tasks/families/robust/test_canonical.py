"""Every solver of the robust family, a user's too, is scored with the same intercepts."""

from dataclasses import replace

import numpy as np
import pytest
from sklearn.datasets import load_iris
from sklearn.preprocessing import minmax_scale

from marginbench import RobustModel, RobustSVC, Solution
from marginbench.tasks._families._base.formulation import shipped_formulation
from marginbench.tasks._families.registry import solve_certified
from marginbench.tasks._families.robust import ties
from marginbench.tasks._families.robust.certificate import certify
from marginbench.tasks._families.robust.tuned import robust_ipm

TOL = 1e-7
WAYS = [("robust_ipm", {}), ("socp_compact", {"solver": "scs"}), ("socp_dual", {"solver": "clarabel"})]


def shifted(solution, shift):
    return replace(solution, model=replace(solution.model, intercept=solution.model.intercept + shift))


@pytest.mark.parametrize("formulation", ["robust_ipm", "msvm_primal", "msvm_dual", "socp_primal"])
def test_scaled_iris_has_one_accuracy_whatever_the_formulation(formulation):
    X, y = load_iris(return_X_y=True)
    X = minmax_scale(X, (-1, 1))
    model = RobustSVC(nu=0.999, formulation=formulation).fit(X, y)
    assert (model.status_, model.score(X, y)) == ("solved", 142 / 150)


@pytest.mark.parametrize(("seed", "classes", "radius"), [(0, 2, 0), (1, 2, 0.3), (2, 3, 0), (3, 3, 0.3), (4, 5, 0.1)])
def test_all_solvers_get_the_same_model(blobs, as_users, seed, classes, radius):
    rng = np.random.default_rng(seed)
    problem = blobs(seed, classes=classes, nu=0.999, radius=radius)
    weights = rng.uniform(0.5, 2, len(problem.labels))
    problem = replace(problem, sample_weight=5 * weights / np.bincount(problem.labels, weights)[problem.labels])
    outcomes = [solve_certified(shipped_formulation(name), problem, tol=TOL, **options) for name, options in WAYS]
    first = outcomes[0].solution.model
    users = shifted(outcomes[0].solution, 7 + rng.uniform(-0.2, 0.2, classes))
    own = certify(problem, users, TOL)
    assert own.status == "solved"
    outcomes.append(as_users("robust", problem, users, TOL))
    assert outcomes[-1].certificate.objective <= own.objective * (1 + 1e-14)
    predictions = ties.predict(problem.features @ first.weights.T + first.intercept)
    assert len(set(predictions)) == classes
    for outcome in outcomes:
        model = outcome.solution.model
        assert outcome.certificate == certify(problem, outcome.solution, TOL)
        assert outcome.certificate.status == "solved"
        assert model.intercept == pytest.approx(first.intercept, abs=1e-3)
        assert (ties.predict(problem.features @ model.weights.T + model.intercept) == predictions).all()


def test_a_hard_margin_centres_the_class_that_no_margin_holds(make_problem, as_users):
    # Classes 0 and 1 are close. Class 2 is far away, and these weights leave its intercept between -8 and -0.5.
    problem = make_problem([[-1, 0], [1, 0], [0, 9]], [0, 1, 2], nu=1)
    weights = np.array([[-0.5, 0], [0.5, 0], [0, 1.0]])
    for own in (-7.5, -1.0):
        users = Solution(model=RobustModel(weights=weights, intercept=np.array([0, 0, own])))
        outcome = as_users("robust", problem, users, TOL)
        intercept = outcome.solution.model.intercept
        assert intercept - intercept[0] == pytest.approx([0, 0, -4.25])
        assert outcome.certificate.objective == pytest.approx(certify(problem, users, TOL).objective)


@pytest.mark.parametrize("nu", [0.05, 1])
@pytest.mark.parametrize("status", ["inaccurate", "uncertified"])
def test_wrong_intercepts_are_not_mended(blobs, as_users, nu, status):
    problem = blobs(spread=1.5 if nu < 1 else 20, nu=nu)
    wrong = shifted(robust_ipm(problem, tol=TOL), np.array([0.5, 0, -0.2]))
    wrong = replace(wrong, multipliers=None) if status == "uncertified" else wrong
    outcome = as_users("robust", problem, wrong, TOL)
    assert outcome.solution.model is wrong.model
    assert outcome.certificate.status == status
    assert outcome.certificate.objective == certify(problem, wrong, TOL).objective
    assert "the solver's own intercepts are scored" in outcome.message


def test_better_intercepts_do_not_bring_a_gap_within_tol(blobs, as_users):
    problem = blobs()
    optimum = robust_ipm(problem, tol=TOL)
    loose = replace(optimum, multipliers=replace(optimum.multipliers, alpha=0.999 * optimum.multipliers.alpha))
    tol = certify(problem, loose, TOL).gap + 1e-6
    wrong = shifted(loose, np.array([1e-4, 0, 0]))
    assert tol < certify(problem, wrong, tol).gap < 1.5 * tol
    assert as_users("robust", problem, wrong, tol).certificate.status == "inaccurate"
