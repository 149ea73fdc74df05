"""A user's solver as ``formulation``."""

import pickle
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import GridSearchCV

from marginbench import InputError, MKLClassifier, RobustProblem, RobustSVC
from marginbench.tasks._families._base.monitor import IterationMonitor
from marginbench.tasks._families.mkl.conic.conjugate import conjugate_dual
from marginbench.tasks._families.mkl.newton.solver import mkl_newton
from marginbench.tasks._families.robust.conic.primal import socp_compact
from marginbench.tasks._families.robust.tuned import robust_ipm

pytestmark = pytest.mark.filterwarnings("error::sklearn.exceptions.ConvergenceWarning")


def tuned(problem, tol, max_iter=None):
    # Writable copies, so that Numba need not compile its loops again for read-only arrays.
    solve = robust_ipm if isinstance(problem, RobustProblem) else mkl_newton
    return solve(pickle.loads(pickle.dumps(problem, 4)), tol=tol, monitor=IterationMonitor(max_iter=max_iter))


class Tuned:
    def __call__(self, problem):
        return tuned(problem, 1e-7)


@pytest.mark.parametrize(
    ("solver", "name"),
    [
        (tuned, "tuned"),
        (partial(tuned, max_iter=99), "tuned"),
        (Tuned(), "Tuned"),
        (lambda problem, **options: tuned(problem, **options), "<lambda>"),
    ],
)
def test_any_callable_is_cloned_fitted_and_certified(solver, name, make, iris):
    model = clone(make("rbf", formulation=solver)).fit(*iris)
    assert (model.formulation_, model.status_) == (name, "solved")
    assert model.objective_ == pytest.approx(make("rbf").fit(*iris).objective_, rel=2 * model.tol)


def test_it_survives_a_search_and_a_pickle(make, iris):
    # From the package, since a pickle cannot name a test's module.
    solver = partial(socp_compact if isinstance(make(), RobustSVC) else conjugate_dual, solver="clarabel")
    search = GridSearchCV(make("rbf"), {"formulation": [tuned, "auto"]}, cv=2, error_score="raise").fit(*iris)
    assert np.ptp(search.cv_results_["mean_test_score"]) == 0
    model = search.best_estimator_.set_params(formulation=solver)
    loaded = pickle.loads(pickle.dumps(model))
    assert loaded.formulation.func is solver.func
    np.testing.assert_array_equal(loaded.predict(iris[0]), model.predict(iris[0]))
    assert loaded.fit(iris[0][::3], iris[1][::3]).status_ == "solved"


def test_the_problem_holds_the_radii(iris):
    seen = []
    model = RobustSVC(kernel="linear", radius=0.1, formulation=lambda p: seen.append(p.radii) or tuned(p, 1e-7))
    radii = np.linspace(0, 0.1, len(iris[1]))
    model.fit(*iris).fit(*iris, sample_radius=radii)
    np.testing.assert_allclose(seen, [np.full(len(radii), 0.1), radii])


def test_the_problem_holds_the_loss_and_the_norm(iris):
    model = MKLClassifier(kernels=["linear", "poly"], loss="squared_hinge", norm=2)
    own = clone(model).set_params(formulation=partial(conjugate_dual, solver="clarabel"))
    assert own.fit(*iris).objective_ == pytest.approx(model.fit(*iris).objective_, rel=model.tol)


def test_the_certificate_judges_it(make, iris):
    with pytest.warns(ConvergenceWarning, match="uncertified.*Return multipliers"):
        model = make(formulation=lambda problem, tol: replace(tuned(problem, tol), multipliers=None)).fit(*iris)
    assert (model.status_, model.gap_) == ("uncertified", None)
    assert model.score(*iris) > 0.9
    with pytest.warns(ConvergenceWarning, match="inaccurate.*max_iter=1"):
        assert make(formulation=tuned, max_iter=1, verbose=True).fit(*iris).n_iter_ == 1


def test_it_cannot_change_the_problem(make, iris):
    with pytest.raises(ValueError, match="read-only"):
        make(formulation=lambda problem: problem.sample_weight.fill(0)).fit(*iris)


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"formulation": None}, "formulation must be"),
        ({"formulation": ["auto"]}, "formulation must be"),
        ({"formulation": lambda X, y: None}, "cannot be called as solve"),
        ({"formulation": lambda problem: 3}, "not a marginbench.Solution"),
        ({"formulation": Tuned(), "max_iter": 5}, "Tuned has no parameter max_iter"),
    ],
)
def test_a_bad_solver_is_named(params, message, make, iris):
    with pytest.raises(InputError, match=message):
        make(**params).fit(*iris)
