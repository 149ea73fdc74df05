"""``max_iter`` and ``verbose``."""

import pytest
from sklearn.exceptions import ConvergenceWarning

from marginbench import InputError, MarginbenchError, MKLClassifier, RobustSVC
from marginbench.tasks._common.catalog import catalog
from marginbench.tasks._families._base.cvxpy_runner import CompiledModel
from marginbench.tasks._families.mkl.newton import solver as newton

ESTIMATORS = {"robust": RobustSVC, "mkl": MKLClassifier}
FORMULATIONS = {name: entry["family"] for name, entry in catalog("formulations").items() if name != "svc"}


@pytest.fixture
def small(iris):
    return iris[0][::3], iris[1][::3]


@pytest.fixture
def counts(monkeypatch):
    """A conic model's iterations so far, after each run of its solver."""
    solve, counts = CompiledModel.solve, []
    monkeypatch.setattr(CompiledModel, "solve", lambda self, tol: solve(self, tol) or counts.append(self.iterations))
    return counts


def estimator(name, **params):
    return ESTIMATORS[FORMULATIONS[name]](formulation=name, **params)


@pytest.mark.parametrize(
    ("name", "solver", "max_iter"), [*((name, "clarabel", 2) for name in FORMULATIONS), ("socp_compact", "scs", 30)]
)
def test_max_iter_stops_with_a_warning_and_a_model(name, solver, max_iter, small):
    with pytest.warns(ConvergenceWarning, match=f"max_iter={max_iter}") as caught:
        model = estimator(name, solver=solver, max_iter=max_iter, tol=1e-6).fit(*small)
    assert caught[0].filename == __file__
    assert (model.status_, model.n_iter_) == ("inaccurate", max_iter)
    assert model.gap_ > model.tol
    assert model.score(*small) > 0.8


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", ["robust_ipm", "mkl_newton", "socp_compact", "silp_compact"])
def test_a_limit_that_suffices_changes_nothing(name, small, capfd):
    free = estimator(name).fit(*small)
    for max_iter in (free.n_iter_, 10**12):
        model = estimator(name, max_iter=max_iter).fit(*small)
        assert (model.objective_, model.n_iter_) == (free.objective_, free.n_iter_)
    assert capfd.readouterr().out == ""


def test_max_iter_covers_all_attempts(small, counts, monkeypatch):
    monkeypatch.setattr("marginbench.tasks._families._base.cvxpy_runner.tolerances", lambda tol: [0.1, 1e-9])
    with pytest.warns(ConvergenceWarning, match="max_iter=8"):
        model = estimator("socp_compact", max_iter=8).fit(*small)
    assert 0 < counts[0] < counts[1] == model.n_iter_ == 8


def test_max_iter_replaces_the_solvers_own_limit(small, monkeypatch):
    monkeypatch.setattr(newton, "_MAX_ITERATIONS", 1)
    assert MKLClassifier(max_iter=100).fit(*small).status_ == "solved"


def test_a_stop_without_a_model_names_max_iter(small, counts):
    """The solver finds that the classes cannot be separated, and has no iterations left for the proof."""
    model = RobustSVC(formulation="socp_compact", nu=1, radius=1)
    with pytest.raises(InputError, match="infeasible"):
        model.fit(*small)
    with pytest.raises(MarginbenchError, match=f"no model within max_iter={counts[0]} "):
        model.set_params(max_iter=counts[0]).fit(*small)


@pytest.mark.parametrize("name", ["robust_ipm", "mkl_newton", "silp_compact"])
def test_verbose_prints_a_line_for_each_iteration(name, small, capsys):
    model = estimator(name, verbose=True).fit(*small)
    lines = capsys.readouterr().out.splitlines()[-model.n_iter_ :]
    assert [line.partition(",")[0] for line in lines] == [f"{name}: iteration {i + 1}" for i in range(model.n_iter_)]
    assert float(lines[-1].split()[-1]) <= model.tol


@pytest.mark.parametrize("solver", ["clarabel", "scs"])
def test_verbose_turns_on_a_conic_solvers_log(solver, small, capfd):
    estimator("qp_compact", solver=solver, verbose=1).fit(*small)
    assert solver in capfd.readouterr().out.lower()


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *((name, value) for name in ("max_iter", "n_components") for value in (0, 2.5, True, "3")),
        *(("verbose", value) for value in (-1, "yes", None)),
    ],
)
def test_bad_values_are_named(name, value, make, small):
    with pytest.raises(InputError, match=f"{name} must be"):
        make(**{name: value}).fit(*small)
