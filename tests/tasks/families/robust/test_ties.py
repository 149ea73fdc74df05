from dataclasses import replace

import numpy as np
import pytest

from marginbench.tasks._families._base.formulation import shipped_formulation
from marginbench.tasks._families.registry import solve_certified
from marginbench.tasks._families.robust import ties
from marginbench.tasks._families.robust.certificate import certify
from marginbench.tasks._families.robust.tuned import robust_ipm

TOL = 1e-4
WAYS = [("robust_ipm", {}), ("socp_compact", {"solver": "scs"}), ("socp_dual", {"solver": "clarabel"})]


def winners(problem, model):
    return ties.tied(problem.features @ model.weights.T + model.intercept)


@pytest.mark.parametrize(("radius", "tying"), [(50, 3), (0.3, 1)])
def test_formulations_agree_on_which_fused_classes_win(shipped, radius, tying):
    # At 0.3 two classes fuse too, but the third makes one of them the strictly better choice.
    problem = shipped("iris", count=2, radius=radius)
    outcomes = [solve_certified(shipped_formulation(name), problem, tol=TOL, **options) for name, options in WAYS]
    for outcome in outcomes:
        model = outcome.solution.model
        assert outcome.certificate == certify(problem, outcome.solution, TOL)
        assert outcome.certificate.status == "solved"
        assert ties.fused_pairs(model)
        assert (winners(problem, model).sum(axis=1) == tying).all()
        assert (winners(problem, model) == winners(problem, outcomes[0].solution.model)).all()


@pytest.mark.parametrize("unit", [1, 1000])
def test_a_fused_pair_beside_another_class_is_tied_from_anywhere_on_the_flat(make_problem, as_users, unit):
    features, labels = unit * np.array([[-3.0]] * 4 + [[1.0], [2.0]] * 4), [0] * 4 + [1, 1, 2, 2] * 2
    problem = make_problem(features, labels, nu=0.999, radius=0.1 * unit, sample_weight=unit**-2.0)
    optimum = robust_ipm(problem, tol=1e-8)
    for shift in (-0.1, 0.1):
        model = replace(optimum.model, intercept=optimum.model.intercept + np.array([0, shift, -shift]))
        solution = replace(optimum, model=model)
        certificate = certify(problem, solution, TOL)
        assert certificate.status == "solved"
        tied = as_users("robust", problem, solution, TOL)
        assert tied.solution.model.intercept[1] == tied.solution.model.intercept[2]
        assert tied.certificate.objective == pytest.approx(certificate.objective, rel=1e-7)


def test_the_larger_of_two_fused_classes_still_wins(blobs):
    problem = blobs(examples=31, radius=50)
    model = solve_certified(shipped_formulation("robust_ipm"), problem, tol=TOL).solution.model
    assert (winners(problem, model) == [True, False, False]).all()
